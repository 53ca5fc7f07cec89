"""Runs side by side: what differs in their recipes, their scores, and their translations."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ... import InputError, RunError
from ...infra.home import Home
from ...model.metrics import summary
from ...model.metrics.names import PER_TOKEN, for_one_text
from ...model.metrics.references import by_line
from ...model.tasks import TRANSLATE
from ..recipe.schema import Recipe
from ..records.record import Record
from .directions import DIRECTIONS, by_direction, part_name, whole_name
from .presentation import TITLES, parameters
from .scored import ScoredSet

Json = dict[str, Any]


def compare(records: Sequence[Record], names: Sequence[str] = (), sentences: int = 5) -> Json:
    """Each run against the first, on the named sets, or else on all that they share."""
    several = any(DIRECTIONS in each for record in records for each in record.scores.values())
    names = _shared_sets(records, names, several)
    scored = [_scored_sets(record, names, several) for record in records]
    sets = {}
    for name in names:
        runs = [(record.name, each[name]) for record, each in zip(records, scored, strict=True)]
        sets[name] = compare_set(name, runs, sentences)
    return {"runs": [r.name for r in records], "differences": differences(records), "sets": sets}


def differences(records: Sequence[Record]) -> dict[str, list[object]]:
    """For each key that is not the same in all recipes, its value in each."""
    flat = [parameters(Recipe.model_validate(record.recipe)) for record in records]
    values = {key: [each.get(key) for each in flat] for recipe in flat for key in recipe}
    return {key: row for key, row in values.items() if any(value != row[0] for value in row)}


def compare_set(name: str, runs: Sequence[tuple[str, ScoredSet]], sentences: int) -> Json:
    (first, baseline), *others = runs
    keys = [key for key in TITLES if all(key in scored.measurements for _, scored in runs)]
    for key in set(keys) & set(PER_TOKEN):  # with other tokens, the other scores still compare
        if len({scored.measurements[key].signature for _, scored in runs}) > 1:
            keys.remove(key)
    for run, scored in others:
        _check(f"{first} and {run} cannot be compared on {name}", baseline, scored, keys)
    shared = [{key: scored.measurements[key] for key in keys} for _, scored in runs]
    systems = [{"run": first, **summary(shared[0])}]
    for (run, scored), measurements in zip(others, shared[1:], strict=True):
        changes = _changes(baseline, scored, sentences)
        systems.append({"run": run, **summary(measurements, shared[0]), **changes})
    return {"sentences": len(baseline.sources), "systems": systems}


def _check(refusal: str, baseline: ScoredSet, other: ScoredSet, keys: list[str]) -> None:
    same = {
        "source sentences": baseline.sources == other.sources,
        "references": _references(baseline) == _references(other),
    }
    for what in same:
        if not same[what]:
            raise InputError(
                f"{refusal}: it was different text, with other {what}. "
                "Choose another set with --set, or run both with the same data.valid and data.test."
            )
    for key in keys:
        signatures = baseline.measurements[key].signature, other.measurements[key].signature
        if signatures[0] != signatures[1]:
            raise InputError(
                f"{refusal}: {TITLES[key]} has different signatures, {' and '.join(signatures)}. "
                + "`attnflow score` scores their translations alike." * ("bleu" in keys)
            )


def _references(scored: ScoredSet) -> list[set[str]]:
    return [set(row) for row in by_line(scored.references)]


def _changes(baseline: ScoredSet, other: ScoredSet, count: int) -> Json:
    change = f"{for_one_text(baseline.measurements)}_change"
    changed: list[Json] = [
        {
            "line": old.line,
            "source": old.source,
            "reference": old.references[0],
            "before": old.translation,
            "after": new.translation,
            change: new.score - old.score,
        }
        for old, new in zip(baseline.sentences(), other.sentences(), strict=True)
        if old.translation != new.translation or (not old.translation and old.score != new.score)
    ]
    ranked = sorted(changed, key=lambda each: -abs(each[change]))
    return {"changed": len(changed), "changed_most": ranked[:count]}


def _shared_sets(records: Sequence[Record], wanted: Sequence[str], several: bool) -> list[str]:
    for record in records:
        if len(tasks := {r.recipe.get("task", TRANSLATE.name) for r in (records[0], record)}) > 1:
            raise InputError(
                f"{records[0].name} and {record.name} cannot be compared: they are of different "
                f"tasks, {' and '.join(sorted(tasks))}."
            )
        if not record.scores:
            raise InputError(f"{record.name} has no scores. Try `attnflow retry {record.name}`.")
        known = record.scores | _parts(record, several)
        if missing := [name for name in wanted if name not in known]:
            raise InputError(f"{record.name} has no set {missing[0]}, only {', '.join(known)}.")
    first, *others = (_parts(record, several) for record in records)
    return [
        n
        for n in first
        if all(n in each for each in others) and (not wanted or {n, whole_name(n)} & set(wanted))
    ]


def _parts(record: Record, several: bool) -> dict[str, str]:
    """The name in this run of each set that may be compared. Beside a multilingual run, a run of
    one direction counts as that direction."""
    recipe, names = Recipe.model_validate(record.recipe), by_direction(record.scores)
    if several and not recipe.data.is_multilingual:
        return {part_name(name, recipe.sides): name for name in names}
    return {name: name for name in names}


def _scored_sets(record: Record, names: Sequence[str], several: bool) -> dict[str, ScoredSet]:
    from mlflow.exceptions import MlflowException

    from ...infra.tracking.client import connect

    recipe, own = Recipe.model_validate(record.recipe), _parts(record, several)
    scores = by_direction(record.scores)
    directions = {each.name: each for each in recipe.directions}
    with TemporaryDirectory() as copy:
        try:
            client = connect(Home(record.home))
            folder = Path(client.download_artifacts(str(record.run_id), "translations", copy))
            return {
                name: ScoredSet.read(
                    lambda file: (folder / file).read_bytes(),
                    own[name],
                    directions.get(name.partition("/")[2], recipe.sides),
                    scores[own[name]],
                )
                for name in names
            }
        except (MlflowException, OSError) as error:
            raise RunError(
                f"MLflow does not give the translations of {record.name}: {error} "
                f"Check MLFLOW_TRACKING_URI, or log them again with `attnflow retry {record.name}`."
            ) from error
