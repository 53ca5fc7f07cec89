"""What a run would do, and why: the same stages, on a context that makes nothing."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NoReturn, TypeVar

from ...infra.cluster.connection import Cluster
from ...infra.storage.artifact import MANIFEST, Artifact, Slot, Spec
from ...infra.tracking.tracker import Tracker
from ..stages import all_stages
from ..terminal import Terminal
from .context import Each, Finished, Make, Run, Stage, WouldRun
from .record import Record, StageRecord

R = TypeVar("R")


def dry_run(record: Record, terminal: Terminal) -> dict[str, dict[str, str]]:
    """For each stage a `state`, which is cached, would run or may run, and a `reason`."""
    run = _DryRun(record, record.cluster(Path()), Tracker(), terminal)
    with suppress(WouldRun, Finished):
        all_stages(run)
    stages = record.stage_names
    for name in stages[len(run.plan) : stages.index(record.until or stages[-1]) + 1]:
        forced = {"state": "would run", "reason": "asked for with --rerun"}
        depends = {"state": "may run", "reason": f"if the output of {run.stage.name} is new"}
        run.plan[name] = forced if name in record.rerun else depends
    return run.plan


class _DryRun(Run):
    def __init__(self, record: Record, cluster: Cluster, tracker: Tracker, terminal: Terminal):
        super().__init__(record, cluster, tracker, terminal)
        self.plan: dict[str, dict[str, str]] = {}

    def perform(self, stage: Stage, work: Callable[[], R]) -> R:
        self.stage, self.record.stages[stage.name] = stage, StageRecord()
        if stage.name == "register":
            self.plan[stage.name] = {"state": "may run", "reason": "it always asks the registry"}
            raise Finished
        self.plan[stage.name] = {"state": "cached", "reason": ""}
        result = work()
        if stage.name == self.record.until:
            raise Finished
        return result

    def needs(self, *folders: str) -> None:
        pass

    def _make(self, jobs: dict[str, tuple[Spec, Make]], each: Each, afresh: bool) -> NoReturn:
        name, (spec, _) = next(iter(jobs.items()))
        self.plan[self.stage.name] = {"state": "would run", "reason": self._reason(name, spec)}
        raise WouldRun

    def _reason(self, name: str, spec: Spec) -> str:
        if self.rerunning:
            return "asked for with --rerun"
        if artifact := Slot(self.store / name).published():
            return (
                "it cannot be known to be current" if artifact.intact() else "its files are damaged"
            )
        others = [other for other in self.artifacts() if other.spec.keys() == spec.keys()]
        if not others:
            return "it has not run yet"

        def distance(other: Artifact) -> tuple[int, int]:
            return len(list(_changes(other.spec, spec))), -other.slot.folder.info(MANIFEST).mtime_ns

        return ", ".join(_changes(min(others, key=distance).spec, spec))


def _changes(old: Spec, new: Spec, above: str = "") -> Iterator[str]:
    for key in sorted(old.keys() | new.keys()):
        before, after = old.get(key, "its default"), new.get(key, "its default")
        if isinstance(before, dict) and isinstance(after, dict):
            yield from _changes(before, after, f"{above}{key}.")
        elif before != after and above and len(str(before) + str(after)) < 40:
            yield f"{above}{key} went from {before} to {after}"
        elif before != after:
            yield f"{above}{key} changed"
