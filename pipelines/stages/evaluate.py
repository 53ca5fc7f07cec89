"""evaluate: a model folder -> translations of the held-out sets, their scores, and the report."""

from dataclasses import replace
from functools import partial

from ...infra.storage.artifact import Artifact, Attempt, Spec, digest_of
from ...infra.storage.folder import Folder
from ...infra.tracking.tracker import Point
from ...model.attention_maps import AttentionMaps
from ...model.folder import ModelFolder
from ...model.scoring import Scores, metric_keys, summary, tokenizer_for
from ..evaluation import Part, translate_and_count, with_comet
from ..recipe.schema import chosen
from ..reports.run import REPORT, Averaging, RunReport
from ..reports.scored import (
    ScoredSet,
    bleu_by_length,
    counts_as_json,
    lines,
    measurements_of,
    split_lines,
)
from ..runs.context import Run, stage
from .clean import Corpus
from .train import SAMPLES as SAMPLES_FILE
from .train import weights_at

SAMPLES = 3
ATTENTION = "attention.json"


@stage(version=3)
def evaluate(
    run: Run,
    model: Artifact,
    corpus: Corpus,
    tokens: Artifact | None = None,
    checkpoints: Artifact | None = None,
) -> dict[str, Scores]:
    """The last two only add to the report."""
    names = list(corpus.sizes)
    spec = evaluation_spec(run, model.digest(), corpus, names)
    results = run.build(spec, partial(translate_and_score, run, model, corpus, names))
    found = results.json("scores.json")
    scores: dict[str, Scores] = found["scores"]
    sets = {name: _stored(run, results, corpus, name, scores[name]) for name in names}
    for name, scored in sets.items():
        _log(run, name, scored, scores[name])
        run.record.scores[name] = {**scores[name], "leaks": corpus.leaks[name]}
        run.record.samples = list(zip(scored.sources[:SAMPLES], scored.translations, strict=False))
    if long := found["long"]:
        run.warn(f"{long} sentences exceed model.max_length, and were translated in parts.")

    data = corpus.report.after_tokenizing(**tokens.json("report.json")) if tokens else corpus.report
    report = RunReport(run.record, sets, found["by_length"], data)
    if ATTENTION in results.files:
        report.attention = AttentionMaps.from_json(results.read(ATTENTION))
    if checkpoints:
        report.points = [Point(*point) for point in checkpoints.json("curves.json")]
        report.samples = checkpoints.json(SAMPLES_FILE) if SAMPLES_FILE in checkpoints.files else []
        report.averaging = _averaging(run, model, checkpoints, corpus, sets["valid"])
    page = report.page()
    run.tracker.text(REPORT, page)
    run.report(
        ", ".join(f"{name} BLEU {scores[name]['bleu']:.1f}" for name in names),
        results,
        report=str(run.record.folder / REPORT),
    )
    if run.tracker.run_id:  # a dry run has no folder
        Folder.at(run.record.folder).write(REPORT, page.encode())
    return scores


def evaluation_spec(run: Run, model_digest: str, corpus: Corpus, names: list[str]) -> Spec:
    def text(name: str) -> str:
        further = corpus.further_references.get(name)
        return digest_of([corpus.digest(name), further]) if further else corpus.digest(name)

    return {
        "model": model_digest,
        "text": {name: text(name) for name in names},
        "decode": chosen(run.recipe.decode),
        "evaluate": chosen(run.recipe.evaluate, besides=("last_checkpoint",)),
        "tokenizer": tokenizer_for(run.recipe.data.target),
    }


def translate_and_score(
    run: Run,
    model: Artifact,
    corpus: Corpus,
    names: list[str],
    attempt: Attempt,
    *,
    only_bleu: bool = False,
) -> None:
    settings = run.recipe.evaluate
    metrics = ["bleu"] if only_bleu else metric_keys(settings.paper_bleu, settings.tokenized_bleu)
    parts = [Part(n, *corpus.with_references(n), n == "valid" and not only_bleu) for n in names]
    done = translate_and_count(run, partial(ModelFolder.read, model.read), parts, metrics)
    sets = done.sets
    if settings.comet and not only_bleu:
        sets = with_comet(run, settings.comet, sets)

    for name, scored in sets.items():
        attempt.write(f"{name}.{run.recipe.data.target}", lines(scored.translations).encode())
        attempt.write(f"counts/{name}.json", counts_as_json(scored.measurements).encode())
    if done.attention:
        attempt.write(ATTENTION, done.attention.to_json().encode())
    scores = {name: summary(each.measurements) for name, each in sets.items()}
    by_length = {name: bleu_by_length(each.measurements["bleu"]) for name, each in sets.items()}
    attempt.write_json("scores.json", {"scores": scores, "by_length": by_length, "long": done.long})


def _stored(run: Run, results: Artifact, corpus: Corpus, name: str, scores: Scores) -> ScoredSet:
    translations = split_lines(results.read(f"{name}.{run.recipe.data.target}"))
    measurements = measurements_of(results.json(f"counts/{name}.json"), scores)
    return ScoredSet(*corpus.with_references(name), translations, measurements)


def _log(run: Run, name: str, scored: ScoredSet, scores: Scores) -> None:
    for file, text in scored.files(name, run.recipe.data.languages).items():
        run.tracker.text(f"translations/{file}", text)
    run.tracker.tags({f"scores.{name}.{k}": v for k, v in scores.items() if isinstance(v, str)})
    run.tracker.points(
        Point(f"scores/{name}/{key}", value)
        for key, value in scores.items()
        if isinstance(value, float) and not key.endswith("_mean")
    )


def _averaging(
    run: Run, model: Artifact, checkpoints: Artifact, corpus: Corpus, averaged: ScoredSet
) -> Averaging | None:
    """The model beside its last checkpoint. On validation text, since one may choose by it."""
    step = checkpoints.json("result.json")["steps"]
    name, made = weights_at(step), run.record.stages["average"]
    is_another = name in checkpoints.files and made.facts.get("steps") != [step]
    if not (run.recipe.evaluate.last_checkpoint and is_another):
        return None

    def last() -> ModelFolder:
        return replace(ModelFolder.read(model.read), weights=checkpoints.read(name))

    def make(attempt: Attempt) -> None:
        part = Part("valid", averaged.sources, averaged.references)
        alone = translate_and_count(run, last, [part], ["bleu", "chrf"]).sets["valid"].measurements
        together = {key: averaged.measurements[key] for key in alone}
        attempt.write_json("scores.json", [summary(alone), summary(together, alone)])

    spec = evaluation_spec(run, model.digest(), corpus, ["valid"])
    spec |= {"evaluate": {}, "last checkpoint": checkpoints.files[name].sha256}
    before, after = run.build(spec, make).json("scores.json")
    run.tracker.points([Point("averaging/valid_bleu_gain", after["bleu"] - before["bleu"])])
    return Averaging(step, made.summary, before, after)
