"""What a run would do, and why: the same stages, on a cache that makes nothing."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn, cast

from ...infra.cluster.connection import Cluster
from ...infra.storage.artifact import MANIFEST, Artifact, Miss, Spec
from ..checks.preflight import check_servers, check_store_untouched
from ..console.terminal import Terminal
from ..recipe.schema import Recipe
from ..records.record import Record, StageRecord
from .cache import Cache, MakeAll, WouldRun
from .runner import StageRunner
from .stage import CONTEXT, RUNNER, Stage, setting
from .stop import StopRequest

Pipeline = Callable[[Recipe], object]


def stage_names(pipeline: Pipeline, recipe: Recipe) -> list[str]:
    """The stages that a recipe has, in their order. None of them runs."""
    names: list[str] = []
    with setting(RUNNER, lambda stage, *_, **__: names.append(stage.name)):
        pipeline(recipe)
    return names


def dry_run(pipeline: Pipeline, record: Record) -> dict[str, dict[str, str]]:
    """For each stage a `state`, which is cached, would run or may run, and a `reason`.

    It first refuses the servers and the store that a run would refuse at its start.
    """
    check_servers()
    check_store_untouched(record.store())
    recipe, plan = Recipe.model_validate(record.recipe), dict[str, dict[str, str]]()
    cluster = Cluster(Path(), record.store(), recipe.compute)
    runner = StageRunner(record, cluster, Terminal(), StopRequest())

    unknown: list[str] = []  # the stages whose results cannot be known

    def ask(stage: Stage, *arguments: Any, **keywords: Any) -> Any:
        if record.until in plan:
            return None
        state, reason, result = "cached", "", None
        if unknown and stage.name in record.rerun:
            state, reason = "would run", "asked for with --rerun"
        elif unknown:
            state, reason = "may run", f"if the output of {unknown[0]} is new"
        elif stage.always:
            state, reason = "may run", stage.always
        else:
            record.stages[stage.name] = StageRecord()
            context = runner.context(stage, logging.getLogger("run"), _DryCache)
            with setting(CONTEXT, context), suppress(WouldRun):
                result = stage.function(*arguments, **keywords)
            if reason := cast(_DryCache, context.cache).reason:
                state = "would run"
            if result is None:
                unknown.append(stage.name)
        plan[stage.name] = {"state": state, "reason": reason}
        return result

    with setting(RUNNER, ask):
        pipeline(recipe)
    return plan


class _DryCache(Cache):
    reason = ""  # why it would make something

    def keep(self, *folders: str) -> None:
        pass

    def _make(self, key: str, misses: dict[int, Miss], make_all: MakeAll, afresh: bool) -> NoReturn:
        self.reason = self._why(next(iter(misses.values())))
        raise WouldRun

    def _why(self, miss: Miss) -> str:
        if self.rerunning:
            return "asked for with --rerun"
        if artifact := miss.entry.published():
            intact = artifact.intact()
            return "it cannot be known to be current" if intact else "its files are damaged"
        others = [other for other in self.published() if other.spec.keys() == miss.spec.keys()]
        if not others:
            return "it has not run yet"

        def distance(other: Artifact) -> tuple[int, int]:
            age = -other.entry.folder.info(MANIFEST).mtime_ns
            return len(list(_changes(other.spec, miss.spec))), age

        return ", ".join(_changes(min(others, key=distance).spec, miss.spec))


def _changes(old: Spec, new: Spec, above: str = "") -> Iterator[str]:
    for key in sorted(old.keys() | new.keys()):
        before, after = old.get(key, "its default"), new.get(key, "its default")
        if isinstance(before, dict) and isinstance(after, dict):
            yield from _changes(before, after, f"{above}{key}.")
        elif before != after and above and len(str(before) + str(after)) < 40:
            yield f"{above}{key} went from {before} to {after}"
        elif before != after:
            yield f"{above}{key} changed"
