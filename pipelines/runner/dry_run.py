"""What a run would do, and why: the same stages, on a cache that makes nothing."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, NoReturn

from ...infra.cluster.connection import Cluster
from ...infra.home import Home
from ...infra.storage.artifact import MANIFEST, Artifact, Miss, Spec
from ..checks.preflight import check_servers, check_store_untouched
from ..console.terminal import NAME_WIDTH, Advance, Terminal
from ..recipe.schema import Recipe
from ..records.record import Record
from .cache import Cache, CacheListener, MakeAll, WouldRun
from .executor import RayExecutor
from .queue_slot import QueueSlot
from .report import Report
from .runner import describe_run
from .stage import RunStage, Stage
from .stop import StopRequest
from .workspace import Workspace

Pipeline = Callable[[RunStage, Recipe], object]
RERUN_REASON = "asked for with --rerun"
LONGEST_SHOWN_CHANGE = 40  # characters of a setting's old and new value together


class Forecast(NamedTuple):
    """What a run would do at one stage, and why."""

    state: Literal["cached", "would run", "may run"]
    reason: str = ""


def stage_names(pipeline: Pipeline, recipe: Recipe) -> list[str]:
    """Return the names of the stages that a recipe has, in their order, without running any."""
    names: list[str] = []

    def add_name(stage: Stage[..., Any], /, *_args: Any, **_kwargs: Any) -> Any:
        names.append(stage.name)

    pipeline(add_name, recipe)
    return names


def dry_run(pipeline: Pipeline, record: Record) -> dict[str, dict[str, str]]:
    """Return each stage's `state`, which is cached, would run or may run, and the `reason`.

    The servers and the store that a run would refuse at its start are refused here too.
    """
    check_servers()
    check_store_untouched(record.store())
    runner = _DryRunner(record, Recipe.model_validate(record.recipe))
    pipeline(runner, runner.recipe)
    return {name: forecast._asdict() for name, forecast in runner.plan.items()}


def may_train(stages: dict[str, dict[str, str]]) -> bool:
    """Return whether the stages of a dry run include a training that is not cached."""
    return any(stages[name]["state"] != "cached" for name in stages.keys() & {"pretrain", "train"})


@dataclass
class _DryRunner:
    """Calls each stage for as long as the store has its inputs, and notes what a run would do."""

    record: Record
    recipe: Recipe
    plan: dict[str, Forecast] = field(default_factory=dict)
    first_unknown: str | None = None  # the first stage whose value the store does not have

    def __call__(self, stage: Stage[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Add the stage to the plan, and return its value, or None if that cannot be known."""
        if self.record.until in self.plan:
            return None
        if forecast := self._forecast_without_calling(stage):
            self.plan[stage.name] = forecast
            return None
        rerunning = stage.name in self.record.rerun
        cache = _DryCache(
            self.record.store(),
            stage.name,
            stage.version,
            StopRequest(),
            CacheListener(),
            rerunning,
        )
        workspace = self._workspace(cache)
        result = None
        with suppress(WouldRun):
            result = stage(workspace, *args, **kwargs)
        self.plan[stage.name] = Forecast("would run" if cache.reason else "cached", cache.reason)
        if result is None:
            self.first_unknown = stage.name
            return None
        workspace.live.send(result.report)
        if result.rejection:
            raise result.rejection
        return result.value

    def _forecast_without_calling(self, stage: Stage[..., Any]) -> Forecast | None:
        """Return the forecast for a stage that a dry run cannot call, or None if it can."""
        if self.first_unknown and stage.name in self.record.rerun:
            return Forecast("would run", RERUN_REASON)
        if self.first_unknown:
            return Forecast("may run", f"if the output of {self.first_unknown} is new")
        if stage.always:
            return Forecast("may run", stage.always)
        return None

    def _workspace(self, cache: Cache) -> Workspace:
        """Return a workspace on this cache, in which nothing is logged or recorded."""
        record = self.record
        cluster = Cluster(Path(), cache.store, self.recipe.compute)
        return Workspace(
            home=Home(record.home),
            run=replace(describe_run(record), is_dry_run=True),
            resolved=record,
            compute=self.recipe.compute,
            cache=cache,
            executor=RayExecutor(cluster, QueueSlot(record, cluster, cache.stop)),
            live=_MessagesOnly(cache.stage, Terminal()),
            stop=cache.stop,
        )


@dataclass(frozen=True)
class _MessagesOnly:
    """The `LiveLog` of a dry run, which shows notes and warnings and drops all else."""

    stage: str
    terminal: Terminal

    def note(self, message: str) -> None:
        """Show a remark on the terminal."""
        self.terminal.say((f"  {self.stage:<{NAME_WIDTH}} {message}", "dim"))

    def warn(self, message: str) -> None:
        """Show a warning on the terminal."""
        self.terminal.warn(message)

    def send(self, report: Report) -> None:
        """Show a report's notes and warnings on the terminal."""
        for note in report.notes:
            self.note(note)
        for warning in report.warnings:
            self.warn(warning)

    def progress(self) -> AbstractContextManager[Advance]:
        """Return a progress bar that shows nothing."""
        return nullcontext(lambda _done, _total, _text: None)


class _DryCache(Cache):
    """A cache that finds what the store has, and raises `WouldRun` in place of making anything."""

    reason = ""  # why it would make something

    def _make(self, key: str, misses: dict[int, Miss], make_all: MakeAll, afresh: bool) -> NoReturn:
        """Note why the first missing artifact would be made, and raise `WouldRun`."""
        self.reason = self._explain(next(iter(misses.values())))
        raise WouldRun

    def _explain(self, miss: Miss) -> str:
        """Say why an artifact would be made, such as how it differs from the nearest stored one."""
        if self.rerunning:
            return RERUN_REASON
        if artifact := miss.entry.published():
            intact = artifact.intact()
            return "it cannot be known to be current" if intact else "its files are damaged"
        others = [other for other in self.published() if other.spec.keys() == miss.spec.keys()]
        if not others:
            return "it has not run yet"

        def changes_then_age(other: Artifact) -> tuple[int, int]:
            age = -other.entry.folder.info(MANIFEST).mtime_ns
            return len(list(_describe_changes(other.spec, miss.spec))), age

        nearest = min(others, key=changes_then_age)
        return ", ".join(_describe_changes(nearest.spec, miss.spec))


def _describe_changes(old: Spec, new: Spec, prefix: str = "") -> Iterator[str]:
    """Yield a phrase for each key, at any depth, whose value differs between two specs."""
    for key in sorted(old.keys() | new.keys()):
        before = old.get(key, "its default")
        after = new.get(key, "its default")
        if before == after:
            continue
        if isinstance(before, dict) and isinstance(after, dict):
            yield from _describe_changes(before, after, f"{prefix}{key}.")
        elif prefix and len(str(before) + str(after)) < LONGEST_SHOWN_CHANGE:
            yield f"{prefix}{key} went from {before} to {after}"
        else:
            yield f"{prefix}{key} changed"
