"""evaluate: a model folder -> its answers to the held-out sets, their scores, and the report."""

import json
from dataclasses import dataclass
from pathlib import Path

from ....infra.storage.artifact import Artifact
from ....infra.tracking.tracker import Point
from ....model.export.formats import ExportSettings
from ....model.metrics import Scores
from ....model.metrics.comet import checkpoint_digests, is_checkpoint_file
from ....model.metrics.names import brief, leading
from ....model.settings import DecodeSettings
from ....model.tasks import Task
from ...console.terminal import plural
from ...models.storage import read_description
from ...recipe.glossary import load_glossary
from ...recipe.metrics import RecipeMetrics
from ...recipe.registry import RegistrySettings
from ...reports.directions import by_direction, with_means
from ...reports.run import REPORT
from ...reports.scored import ScoredSet
from ...runner.report import Report, StageResult
from ...runner.stage import stage
from ...runner.workspace import Workspace
from ..average import Model
from ..clean import Corpus
from ..tokenize import Tokens
from ..train import Checkpoints
from .confidence import Confidence
from .exports import add_exports
from .near_copies import near_copy_scores
from .report import run_report
from .scorer import SCORES, Scorer

VERSION = 7
SAMPLES = 3


@dataclass(frozen=True)
class Evaluation:
    """A model's scores on each held-out set, and the scorer that can measure a rival alike."""

    scores: dict[str, Scores]
    scorer: Scorer
    model: Artifact  # the finished model with its fitted confidence, as users get it


@stage(version=VERSION)
def evaluate(
    workspace: Workspace,
    model: Model,
    corpus: Corpus,
    decode: DecodeSettings,
    metrics: RecipeMetrics,
    export: ExportSettings,
    registry: RegistrySettings,
    tokens: Tokens,
    checkpoints: Checkpoints,
) -> StageResult[Evaluation]:
    """Score a model, its parent and its exports on the held-out sets, and write the run's report.

    The model's confidence is fitted here. Each score that `registry` names is measured. The last
    two arguments only add to the report.
    """
    decode = load_glossary(decode, list(dict.fromkeys(corpus.source_directions)) or [corpus.sides])
    scorer = Scorer(
        corpus,
        model.task,
        decode,
        metrics.settings,
        needs_ter="ter" in registry.named_metrics,  # No other metric is ever left out.
        comet_digests=_comet_digests(workspace, metrics.settings.comet),
        user_metrics=metrics.user_metrics(),
        main_metric=registry.metric,
    ).decoding(decode)
    results = scorer.results(workspace, model.folder)
    stored = results.json(SCORES)
    sets = scorer.read_sets(results)
    near_copies = near_copy_scores(workspace, scorer, sets)
    own = {
        name: scorer.with_main(stored["scores"][name]) | near_copies.get(name, {}) for name in sets
    }

    report = Report(path=str(results.folder), facts={"report": str(workspace.run.folder / REPORT)})
    for name, scored in sets.items():
        for file, text in scored.files(name, corpus.sides_of(name)).items():
            report.files[f"translations/{file}"] = text
    for name, set_scores in by_direction(with_means(own), means=True).items():
        _add_scores(report, name, set_scores)
    measured = sets[corpus.validation_sets[0]].measurements
    if "bleu" in measured and "ter" not in measured:
        report.notes.append(
            "TER is left out, as it would take long. `attnflow score --metrics ter` gives it."
        )
    report.warnings += _warnings(model.task, stored["long"], stored["unknown"])

    before = _add_parent(report, workspace, scorer, model)
    scores = with_means({name: own[name] | before.get(name, {}) for name in sets})
    scores = {name: scores[name] | {"leaks": corpus.leaks[name]} for name in scores}
    report.summary = ", ".join(f"{name} {brief(scores[name])}" for name in scores)
    report.results.scores = scores
    report.results.samples = _samples(model.task, [*sets.values()][-1], checkpoints)
    confidence = Confidence.of(results, sets, corpus.validation_sets)
    fitted = confidence.added_to(workspace, model.finished)
    _add_confidence(report, confidence, fitted)
    add_exports(report, workspace, scorer, model.folder, decode, confidence.fit, export.each())

    data = corpus.report.after_tokenizing(**tokens.shards.json("report.json"))
    page = run_report(
        workspace, scorer, model, checkpoints, sets, scores, stored["by_length"], data, confidence
    )
    report.files[REPORT] = report.run_files[REPORT] = page.html()
    if page.averaging:
        key, gain = page.averaging.gain()
        report.metrics.append(Point(f"averaging/valid_{key}_gain", gain))
    return StageResult(Evaluation(scores, scorer, fitted), report)


def _comet_digests(workspace: Workspace, model: str | None) -> dict[str, str]:
    """Return the digests of a COMET checkpoint's files, or nothing for a model on the hub."""
    if not model or not is_checkpoint_file(model):
        return {}
    # A dry run starts no task.
    if Path(model).is_file() or workspace.executor.is_local or workspace.run.is_dry_run:
        return checkpoint_digests(model)
    (digests,) = workspace.map(checkpoint_digests, [model], workspace.gpus)  # Only workers have it.
    return digests


def _add_scores(report: Report, name: str, scores: Scores) -> None:
    """Add one set's figures to a report: numbers as MLflow's metrics, and signatures as tags."""
    if confusion := scores.get("confusion"):
        report.files[f"confusion/{name}.json"] = json.dumps(confusion, indent=1, ensure_ascii=False)
    for key, value in scores.items():
        if isinstance(value, str):
            report.tags[f"scores.{name}.{key}"] = value
        elif isinstance(value, float) and not key.endswith("_mean"):
            report.metrics.append(Point(f"scores/{name}/{key}", value))
        elif key in ("novel", "lookup"):
            _add_scores(report, f"{name}/{key}", value)


def _add_confidence(report: Report, confidence: Confidence, fitted: Artifact) -> None:
    """Add how well confidence ranks each set to a report, and make the fitted folder the run's."""
    for name, ranking in confidence.rankings.items():
        report.metrics.append(Point(f"confidence/{name}/worst_fifth_found", ranking.found))
    if confidence.fit:
        report.facts["model"] = str(fitted.folder)
        report.results.model = f"evaluate/{fitted.entry.folder.name}"


def _warnings(task: Task, long: int, unknown: int) -> list[str]:
    """Return the warnings for so many texts that were too long, and that had unknown characters."""
    warnings = []
    if long:
        fate = task.fate_of_long_texts
        warnings.append(f"{plural(long, 'text')} exceeded model.max_length, and had to be {fate}.")
    if unknown:
        warnings.append(f"{plural(unknown, 'text')} had characters that the vocabulary lacks.")
    return warnings


def _add_parent(
    report: Report, workspace: Workspace, scorer: Scorer, model: Model
) -> dict[str, Scores]:
    """Score the model that was fine-tuned, add that to a report, and return its main scores.

    They are by set, under keys such as `parent_bleu`. A parent is scored on this run's sets and
    decoded in this run's way, and not at all if it has another task or lacks a direction.
    """
    if model.parent is None:
        return {}
    parent = read_description(model.parent)
    if parent.task != model.task or parent.backend.lacking_languages:
        return {}
    known = set(parent.directions)
    if known and not known.issuperset(map(scorer.corpus.sides_of, scorer.corpus.sizes)):
        return {}
    results = scorer.results(workspace, model.parent)
    before = {}
    for name, scores in results.json(SCORES)["scores"].items():
        keys = leading(scorer.with_main(scores))
        before[name] = {f"parent_{key}": scores[key] for key in keys}
        report.metrics += [Point(f"parent/{name}/{key}", scores[key]) for key in keys]
        file = scorer.file(name)
        report.files[f"parent/{file}.txt"] = results.read(file).decode()
    return before


def _samples(task: Task, scored: ScoredSet, checkpoints: Checkpoints) -> list[tuple[str, str]]:
    """Return a few texts with the model's answers to them, for the terminal."""
    validations = checkpoints.samples()
    sentences = validations[-1]["sentences"] if validations else []
    validated = [(question, answer) for question, _, answer in sentences]
    answered = list(zip(scored.sources[:SAMPLES], scored.translations, strict=False))
    return task.samples(answered, validated[:SAMPLES])
