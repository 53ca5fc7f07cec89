"""evaluate: a model folder -> its answers to the held-out sets, their scores, and the report."""

import json
from collections.abc import Callable
from functools import partial

from ...infra.storage.artifact import Artifact, Attempt, Spec, digest_of
from ...infra.tracking.tracker import Point
from ...model.folder import ModelFolder
from ...model.scoring import Scores, metric_keys, signature_key, summary, tokenizer_for
from ...model.settings import DecodeSettings
from ...model.tasks.figures import brief, headline
from ..evaluation import Part, score_model, scored_set, translate_and_count, with_comet
from ..recipe.schema import chosen
from ..reports.run import REPORT
from ..reports.scored import ScoredSet, counts_as_json, lines, measurements_of, split_lines
from ..runs.context import Run, stage
from .clean import Corpus
from .exports import score_exports
from .parent import score_parent
from .review import write_report
from .train import SAMPLES as VALIDATED

VERSION = 4
SAMPLES = 3
Translate = Callable[[Artifact, DecodeSettings, str, list[str]], tuple[list[str], int]]


@stage(version=VERSION)
def evaluate(
    run: Run, model: Artifact, corpus: Corpus, tokens: Artifact, checkpoints: Artifact
) -> dict[str, Scores]:
    """The last two only add to the report."""
    names = list(corpus.sizes)
    results = _evaluated(run, corpus, model)
    found = results.json("scores.json")
    scores: dict[str, Scores] = found["scores"]
    sets = {name: _stored(run, results, corpus, name, scores[name]) for name in names}
    for name, scored in sets.items():
        _log(run, name, scored, scores[name])
        run.record.scores[name] = {**scores[name], "leaks": corpus.leaks[name]}
        run.record.samples = list(zip(scored.sources[:SAMPLES], scored.translations, strict=False))
    if run.task.traits.reads == "documents":  # whose only answers are those of validation
        run.record.samples = _last_samples(checkpoints)
    if long := found["long"]:
        fate = "translated in parts" if run.task.name == "translate" else "read only up to it"
        run.warn(f"{long} texts exceed model.max_length, and were {fate}.")
    score_parent(run, partial(_evaluated, run, corpus))
    score_exports(run, model, partial(_evaluated, run, corpus))

    data = corpus.report.after_tokenizing(**tokens.json("report.json"))
    spec: Spec = evaluation_spec(run, model.digest(), corpus, ["valid"]) | {"evaluate": {}}
    valid = Part("valid", *corpus.with_references("valid"))
    write_report(run, model, checkpoints, spec, sets, found["by_length"], data, valid)
    figures = ", ".join(f"{name} {brief(scores[name])}" for name in names)
    run.report(figures, results, report=str(run.record.folder / REPORT))
    return scores


def _last_samples(checkpoints: Artifact) -> list[tuple[str, str]]:
    shown = checkpoints.json(VALIDATED)[-1:]
    return [(asked, answer) for each in shown for asked, _, answer in each["sentences"][:SAMPLES]]


def _evaluated(
    run: Run, corpus: Corpus, model: Artifact, translate: Translate | None = None
) -> Artifact:
    names = list(corpus.sizes)
    make = partial(translate_and_score, run, model, corpus, names, translate=translate)
    return run.build(evaluation_spec(run, model.digest(), corpus, names), make)


def evaluation_spec(run: Run, model_digest: str, corpus: Corpus, names: list[str]) -> Spec:
    def text(name: str) -> str:
        further = corpus.further_references.get(name)
        return digest_of([corpus.digest(name), further]) if further else corpus.digest(name)

    return {
        "model": model_digest,
        "text": {name: text(name) for name in names},
        "decode": chosen(run.recipe.scoring_decode),
        "evaluate": chosen(run.recipe.evaluate, besides=("last_checkpoint",)),
        "tokenizer": tokenizer_for(run.recipe.sides.target),
    }


def translate_and_score(
    run: Run,
    model: Artifact,
    corpus: Corpus,
    names: list[str],
    attempt: Attempt,
    translate: Translate | None = None,
    *,
    only_main: bool = False,
) -> None:
    settings = run.recipe.evaluate
    metrics = ["bleu"] if only_main else metric_keys(settings.paper_bleu, settings.tokenized_bleu)
    parts = [Part(name, *corpus.with_references(name)) for name in names]
    if translate:  # an export's own way
        work = partial(translate, model, run.recipe.scoring_decode)
        sets, long = translate_and_count(run, work, parts, metrics)
    else:
        sets, long = score_model(run, partial(ModelFolder.read, model.read), parts, metrics)
    if settings.comet and not only_main:
        sets = with_comet(run, settings.comet, sets)

    for name, scored in sets.items():
        attempt.write(f"{name}.{run.recipe.sides.target}", lines(scored.translations).encode())
        attempt.write(f"counts/{name}.json", counts_as_json(scored.measurements).encode())
    scores = {name: _summary(each) for name, each in sets.items()}
    by_length = {name: each.by_length() for name, each in sets.items()}
    attempt.write_json("scores.json", {"scores": scores, "by_length": by_length, "long": long})


def _summary(scored: ScoredSet) -> Scores:
    scores = summary(scored.measurements)
    scores["signature"] = scores[signature_key(headline(scores))]
    return scores | ({"confusion": scored.confusion()} if "macro_f1" in scores else {})


def _stored(run: Run, results: Artifact, corpus: Corpus, name: str, scores: Scores) -> ScoredSet:
    translations = split_lines(results.read(f"{name}.{run.recipe.sides.target}"))
    measurements = measurements_of(results.json(f"counts/{name}.json"), scores)
    return scored_set(
        run.task, Part(name, *corpus.with_references(name)), translations, measurements
    )


def _log(run: Run, name: str, scored: ScoredSet, scores: Scores) -> None:
    for file, text in scored.files(name, run.recipe.sides).items():
        run.tracker.text(f"translations/{file}", text)
    if confusion := scores.get("confusion"):
        run.tracker.text(
            f"confusion/{name}.json", json.dumps(confusion, indent=1, ensure_ascii=False)
        )
    run.tracker.tags({f"scores.{name}.{k}": v for k, v in scores.items() if isinstance(v, str)})
    run.tracker.points(
        Point(f"scores/{name}/{key}", value)
        for key, value in scores.items()
        if isinstance(value, float) and not key.endswith("_mean")
    )
