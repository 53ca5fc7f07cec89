"""Runs side by side: what differs in their recipes, their scores, and their translations."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ... import InputError, RunError
from ...infra.home import Home
from ...model.metrics import METRICS, summary
from ...model.metrics.names import for_one_text, metric_for
from ...model.metrics.references import by_line
from ...model.tasks import TRANSLATE
from ..recipe.schema import Recipe
from ..records.record import Record
from .directions import DIRECTIONS, by_direction, part_name, whole_name
from .presentation import parameters
from .scored import ScoredSet

Json = dict[str, Any]


def compare(records: Sequence[Record], names: Sequence[str] = (), sentences: int = 5) -> Json:
    """Compare each run with the first, on the named sets or else on all that they share.

    The result is what `attnflow compare --json` prints. For each run and set, it shows as many of
    the most changed outputs as `sentences` says.
    """
    multilingual = any(
        DIRECTIONS in scores for record in records for scores in record.scores.values()
    )
    for record in records:
        _check_run(records[0], record, names, multilingual)
    names = _shared_sets(records, names, multilingual)
    downloaded = [(run.name, _download_sets(run, names, multilingual)) for run in records]
    sets = {}
    for name in names:
        runs = [(run, scored_sets[name]) for run, scored_sets in downloaded]
        sets[name] = compare_set(name, runs, sentences)
    run_names = [record.name for record in records]
    return {"runs": run_names, "differences": differences(records), "sets": sets}


def differences(records: Sequence[Record]) -> dict[str, list[object]]:
    """Return each recipe key that is not the same in all these runs, with its value in each."""
    recipes = [parameters(Recipe.model_validate(record.recipe)) for record in records]
    keys = dict.fromkeys(key for recipe in recipes for key in recipe)
    rows = {key: [recipe.get(key) for recipe in recipes] for key in keys}
    return {key: row for key, row in rows.items() if any(value != row[0] for value in row)}


def compare_set(name: str, runs: Sequence[tuple[str, ScoredSet]], sentences: int) -> Json:
    """Return each run's scores on one set, with its p-values and changes against the first run."""
    (first_run, baseline), *others = runs
    keys = _comparable_metrics([scored for _, scored in runs])
    baseline_measurements = {key: baseline.measurements[key] for key in keys}
    systems = [{"run": first_run, **summary(baseline_measurements)}]
    for run, scored in others:
        _check_set(f"{first_run} and {run} cannot be compared on {name}", baseline, scored, keys)
        scores = summary({key: scored.measurements[key] for key in keys}, baseline_measurements)
        systems.append({"run": run, **scores, **_changes(baseline, scored, sentences)})
    return {"sentences": len(baseline.sources), "systems": systems}


def _comparable_metrics(sets: Sequence[ScoredSet]) -> list[str]:
    """Return the keys of the metrics that all these sets have.

    One is left out if it counts other tokens, or is a user's function whose code has changed.
    """
    keys = []
    for key in dict.fromkeys([*METRICS, *sets[0].measurements]):
        if all(key in scored.measurements for scored in sets):
            signatures = {scored.measurements[key].signature for scored in sets}
            may_differ = key not in METRICS or METRICS[key].is_per_token
            if len(signatures) == 1 or not may_differ:
                keys.append(key)
    return keys


def _check_set(refusal: str, baseline: ScoredSet, other: ScoredSet, keys: list[str]) -> None:
    """Raise an error that opens with `refusal` if two sets differ in text or in a signature."""
    is_same = {
        "source sentences": baseline.sources == other.sources,
        "references": _references(baseline) == _references(other),
    }
    for side in is_same:
        if not is_same[side]:
            raise InputError(
                f"{refusal}: it was different text, with other {side}. "
                "Choose another set with --set, or run both with the same data.valid and data.test."
            )
    advice = "`attnflow score` scores their translations alike." if "bleu" in keys else ""
    for key in keys:
        first, second = (scored.measurements[key].signature for scored in (baseline, other))
        if first != second:
            raise InputError(
                f"{refusal}: {metric_for(key).title} has different signatures, "
                f"{first} and {second}. {advice}"
            )


def _references(scored: ScoredSet) -> list[set[str]]:
    """Return each line's references as a set, since their order changes no score."""
    return [set(row) for row in by_line(scored.references)]


def _changes(baseline: ScoredSet, other: ScoredSet, count: int) -> Json:
    """Return how many outputs differ from the baseline's, and the `count` that changed most."""
    change_key = f"{for_one_text(baseline.measurements)}_change"
    changed: list[Json] = []
    for old, new in zip(baseline.sentences(), other.sentences(), strict=True):
        # A model that writes no answer, such as a language model, differs only in its score.
        has_other_score = not old.translation and old.score != new.score
        if old.translation != new.translation or has_other_score:
            changed.append(
                {
                    "line": old.line,
                    "source": old.source,
                    "reference": old.references[0],
                    "before": old.translation,
                    "after": new.translation,
                    change_key: new.score - old.score,
                }
            )
    changed.sort(key=lambda change: -abs(change[change_key]))
    return {"changed": len(changed), "changed_most": changed[:count]}


def _check_run(first: Record, run: Record, wanted: Sequence[str], multilingual: bool) -> None:
    """Refuse a run that is of another task than the first, has no scores, or lacks a wanted set."""
    tasks = {record.recipe.get("task", TRANSLATE.name) for record in (first, run)}
    if len(tasks) > 1:
        raise InputError(
            f"{first.name} and {run.name} cannot be compared: they are of different "
            f"tasks, {' and '.join(sorted(tasks))}."
        )
    if not run.scores:
        raise InputError(f"{run.name} has no scores. Try `attnflow retry {run.name}`.")
    known = run.scores | _set_names(run, multilingual)
    if missing := [name for name in wanted if name not in known]:
        raise InputError(f"{run.name} has no set {missing[0]}, only {', '.join(known)}.")


def _shared_sets(records: Sequence[Record], wanted: Sequence[str], multilingual: bool) -> list[str]:
    """Return the names of the sets that every run has, and only the wanted ones if any is named."""
    first, *others = (_set_names(record, multilingual) for record in records)
    shared = [name for name in first if all(name in names for names in others)]
    if not wanted:
        return shared
    return [name for name in shared if name in wanted or whole_name(name) in wanted]


def _set_names(record: Record, multilingual: bool) -> dict[str, str]:
    """Map the name that each of a run's sets has in a comparison to its name in that run.

    In a `multilingual` comparison, the sets of a run of one direction count as that direction's.
    """
    recipe = Recipe.model_validate(record.recipe)
    names = by_direction(record.scores)
    if multilingual and not recipe.data.is_multilingual:
        return {part_name(name, recipe.sides): name for name in names}
    return {name: name for name in names}


def _download_sets(
    record: Record, names: Sequence[str], multilingual: bool
) -> dict[str, ScoredSet]:
    """Fetch these sets of a run from MLflow, with the run's outputs and their counts."""
    from mlflow.exceptions import MlflowException

    from ...infra.tracking.client import connect

    recipe = Recipe.model_validate(record.recipe)
    names_in_run = _set_names(record, multilingual)
    scores = by_direction(record.scores)
    directions = {direction.name: direction for direction in recipe.directions}
    with TemporaryDirectory() as scratch:
        try:
            client = connect(Home(record.home))
            folder = Path(client.download_artifacts(str(record.run_id), "translations", scratch))
            return {
                name: ScoredSet.read(
                    lambda file: (folder / file).read_bytes(),
                    names_in_run[name],
                    directions.get(name.partition("/")[2], recipe.sides),
                    scores[names_in_run[name]],
                )
                for name in names
            }
        except (MlflowException, OSError) as error:
            raise RunError(
                f"MLflow does not give the translations of {record.name}: {error} "
                f"Check MLFLOW_TRACKING_URI, or log them again with `attnflow retry {record.name}`."
            ) from error
