"""Turns what somebody asks for into the record of an attempt, or into one plain refusal."""

import pkgutil
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ... import InputError
from ...data.sources.address import suggestion
from ...infra.cluster.connection import cluster_address
from ...infra.home import Home
from .. import stages
from ..checks.preflight import check_compute, preflight
from ..console.terminal import Terminal
from ..planning.models import may_be_too_large
from ..recipe.layers import parse_override
from ..recipe.loading import Overrides, load_recipe
from ..recipe.schema import Recipe
from ..records.naming import as_typed, label_of
from ..records.record import Record, find_record
from .recovery import end_leftovers, recover

STAGES = [module.name for module in pkgutil.iter_modules(stages.__path__)]  # without importing them


def new_record(
    home: Home,
    recipe: str | Path | Mapping[str, Any],
    overrides: Overrides,
    label: str = "",
    **fields: Any,
) -> Record:
    """Load a recipe with its overrides, and return the unsaved record of a new run or sweep."""
    if isinstance(overrides, str):
        overrides = [overrides]
    typed = as_typed(overrides)
    loaded = load_recipe(recipe, overrides if isinstance(overrides, Mapping) else typed)
    command = [] if isinstance(recipe, Mapping) else [str(recipe), *typed]
    if not label:
        label = "sweep" if loaded.sweep else label_of(typed)
    record = Record.new(home, loaded, label=label, command=command, **fields)
    check_stage_names(STAGES, record.until, record.rerun)
    return record


def new_run(
    recipe: str | Path | Mapping[str, Any],
    overrides: Overrides,
    until: str | None,
    rerun: Iterable[str],
    is_dry: bool = False,
) -> Record:
    """Return the unsaved record of a new single run, once its recipe has passed the checks.

    A dry run may be made on another machine than the run, so this one's size is not held to it.
    """
    rerun = [rerun] if isinstance(rerun, str) else list(rerun)
    record = new_record(Home.find(), recipe, overrides, until=until, rerun=rerun)
    if record.is_sweep:
        name = record.recipe["name"]
        raise InputError(f"{name} has a `sweep` block. Use `attnflow sweep`, or add 'sweep={{}}'.")
    loaded = Recipe.model_validate(record.recipe)
    preflight(loaded, is_dry=is_dry)
    if not is_dry:
        _require_memory(record, loaded)
    return record


def _require_memory(record: Record, recipe: Recipe) -> None:
    """Raise InputError if a run has yet to train, and that cannot fit this machine."""
    if cluster_address() is not None or not may_be_too_large(recipe):
        return
    from ..pipeline import pipeline
    from ..planning.fitting import local_refusal  # This imports PyTorch.
    from ..runner.dry_run import dry_run, may_train

    refusal = local_refusal(recipe, Home(record.home))
    if refusal and may_train(dry_run(pipeline, record)):
        raise InputError(refusal)


def check_stage_names(known: Sequence[str], until: str | None, rerun: Iterable[str]) -> None:
    """Raise InputError if `--until` or `--rerun` names a stage that is not among the `known`."""
    for name in [until, *rerun]:
        if name and name not in known:
            listed = f"The stages are {', '.join(known)}." if known else "A sweep has none."
            raise InputError(f"There is no stage {name}.{suggestion(name, known)} {listed}")


def record_to_retry(reference: str, overrides: list[str]) -> Record:
    """Return the record for another attempt at the named run, with these `compute` overrides."""
    home = Home.find()
    recover(home, Terminal())
    record = find_record(home, reference)
    if record.state == "running" and record.owner.alive():
        raise InputError(f"{record.name} is still running, as process {record.owner.pid}.")
    for key, _ in map(parse_override, overrides):
        if not key.startswith("compute."):
            raise InputError(
                f"A retry can change only compute keys, and {key} would change the result. "
                "`attnflow run` with it reuses every stage that it leaves alone."
            )
    recipe = load_recipe(record.recipe, overrides)
    check_compute(recipe)
    record = next_attempt(record)
    record.recipe["compute"] = recipe.document()["compute"]
    return record


def next_attempt(record: Record, **fields: Any) -> Record:
    """Wait for a run's last attempt to end, tidy up after it, and return the record for the next.

    The last attempt may still be writing its checkpoint.
    """
    record = Record.load(record.folder)
    while record.is_alive:
        time.sleep(0.2)
        record = Record.load(record.folder)
    end_leftovers(record)
    return record.next_attempt(**fields)
