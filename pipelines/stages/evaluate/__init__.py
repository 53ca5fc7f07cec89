"""evaluate: a model folder -> its answers to the held-out sets, their scores, and the report."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from ....infra.tracking.tracker import Point
from ....model.export.formats import ExportSettings
from ....model.folder import config_of
from ....model.metrics import Scores
from ....model.metrics.names import brief, leading
from ....model.settings import DecodeSettings, EvaluateSettings
from ....model.tasks import Task, task_of
from ...console.terminal import plural
from ...recipe.glossary import load_glossary
from ...reports.directions import by_direction, with_means
from ...reports.run import REPORT, RunReport
from ...reports.scored import ScoredSet
from ...runner.stage import current_context, stage
from ..average import Model
from ..clean import Corpus
from ..tokenize import Tokens
from ..train import Checkpoints
from .exports import score_exports
from .report import write_report
from .scorer import Scorer

VERSION = 5
SAMPLES = 3


@dataclass(frozen=True)
class Evaluation:
    valid: Scores
    scorer: Scorer
    decode: DecodeSettings  # with the terms of its glossary


@stage(version=VERSION)
def evaluate(
    model: Model,
    corpus: Corpus,
    decode: DecodeSettings,
    settings: EvaluateSettings,
    export: ExportSettings,
    gates: Mapping[str, float],
    tokens: Tokens,
    checkpoints: Checkpoints,
) -> Evaluation:
    """Each score that `gates` names is measured. The last two arguments only add to the report."""
    # For the paper's BLEU, a test set's lines go to the model as they are, as its did.
    decode = load_glossary(decode, list(dict.fromkeys(corpus.source_directions)) or [corpus.sides])
    scored_decode = decode.unaided() if settings.paper_bleu else decode
    needs_ter = any(key.endswith(".ter") for key in gates)  # the only one that may be left out
    scorer = Scorer(corpus, model.task, scored_decode, settings, needs_ter)
    context, results = current_context(), scorer.results(model.folder)
    found = results.json("scores.json")
    sets = {name: scorer.stored(results, name, each) for name, each in found["scores"].items()}
    for name, scored in sets.items():
        for file, text in scored.files(name, corpus.sides_of(name)).items():
            context.tracker.text(f"translations/{file}", text)
    for name, each in by_direction(with_means(found["scores"]), means=True).items():
        _log(name, each)
    if model.task.translates and "ter" not in sets[corpus.validation_sets[0]].measurements:
        context.log.note(
            "TER is left out, as it would take long. `attnflow score --metrics ter` gives it."
        )
    if long := found["long"]:
        fate = "translated in parts" if model.task.translates else "read only up to it"
        context.log.warn(f"{long} texts exceed model.max_length, and were {fate}.")
    if unknown := found.get("unknown"):
        context.log.warn(f"{plural(unknown, 'text')} had characters that the vocabulary lacks.")
    before = _parents_scores(scorer, model)
    means = with_means(
        {name: each | before.get(name, {}) for name, each in found["scores"].items()}
    )
    scores = {name: each | {"leaks": corpus.leaks[name]} for name, each in means.items()}
    context.log.results |= {
        "scores": scores,
        "samples": _samples(model.task, [*sets.values()][-1], checkpoints),
        "exports": score_exports(scorer, model.folder, decode, export.each()),
    }

    data = corpus.report.after_tokenizing(**tokens.shards.json("report.json"))
    run = context.run.model_copy(update={"scores": scores})
    report = RunReport(sets, found["by_length"], data, record=run)
    write_report(report, scorer, model, checkpoints)
    figures = ", ".join(f"{name} {brief(each)}" for name, each in scores.items())
    context.log.report(figures, results, report=str(run.folder / REPORT))
    return Evaluation(with_means(found["scores"])["valid"], scorer, decode)


def _samples(task: Task, scored: ScoredSet, checkpoints: Checkpoints) -> list[tuple[str, str]]:
    if task.has_targets:
        return list(zip(scored.sources[:SAMPLES], scored.translations, strict=False))
    shown = checkpoints.samples()[-1:]  # its only answers are those of validation
    return [(asked, answer) for each in shown for asked, _, answer in each["sentences"][:SAMPLES]]


def _parents_scores(scorer: Scorer, model: Model) -> dict[str, Scores]:
    """On this run's sets, decoded in this run's way: the scores before fine-tuning."""
    if model.parent is None or task_of(config_of(model.parent.read)) != model.task:
        return {}
    known = {tuple(each) for each in config_of(model.parent.read).get("directions", ())}
    if known and not known.issuperset(map(scorer.corpus.sides_of, scorer.corpus.sizes)):
        return {}
    tracker, results, found = current_context().tracker, scorer.results(model.parent), {}
    for name, scores in results.json("scores.json")["scores"].items():
        found[name] = {f"parent_{key}": scores[key] for key in leading(scores)}
        tracker.points(Point(f"parent/{name}/{key}", scores[key]) for key in leading(scores))
        tracker.text(f"parent/{scorer.file(name)}.txt", results.read(scorer.file(name)).decode())
    return found


def _log(name: str, scores: Scores) -> None:
    tracker = current_context().tracker
    if confusion := scores.get("confusion"):
        tracker.text(f"confusion/{name}.json", json.dumps(confusion, indent=1, ensure_ascii=False))
    tracker.tags({f"scores.{name}.{k}": v for k, v in scores.items() if isinstance(v, str)})
    tracker.points(
        Point(f"scores/{name}/{key}", value)
        for key, value in scores.items()
        if isinstance(value, float) and not key.endswith("_mean")
    )
