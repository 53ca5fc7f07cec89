"""What the caller of a run is given."""

from dataclasses import dataclass, field
from typing import Any

from ... import InputError, RunError, Stopped
from ..console.terminal import near
from .record import STOPPED, WRONG_INPUT, Record


@dataclass(frozen=True)
class Result:
    """What a run made. The fields are the keys of `attnflow run --json`."""

    name: str
    run_id: str | None
    model: str | None
    registered: str | None
    stages: dict[str, dict[str, Any]]
    scores: dict[str, dict[str, Any]]
    parent: str | None = None
    exports: dict[str, dict[str, Any]] = field(default_factory=dict)


def result_of(record: Record) -> Result:
    """Return what a run has made so far, as its caller and `--json` get it."""
    stages = {
        name: {"state": stage.state, "seconds": stage.seconds, "path": stage.path, **stage.facts}
        for name, stage in record.stages.items()
    }
    fitted = stages.get("evaluate", {}).get("model")  # the same model, with its confidence
    model = fitted or stages.get("average", {}).get("path")
    parent = record.parent.reference if record.parent else None
    return Result(
        name=record.name,
        run_id=record.run_id,
        model=model,
        registered=record.registered,
        stages=stages,
        scores=record.scores,
        parent=parent,
        exports=record.exports,
    )


def failure_of(record: Record) -> BaseException:
    """Return the exception that tells a caller why a run did not finish, and how to carry on."""
    again = f"attnflow retry {record.name}"
    if record.exit_status == WRONG_INPUT:
        return InputError(record.cause)
    if record.exit_status == STOPPED:
        saved = "" if record.saved else " Its work is saved."
        return Stopped(f"{record.cause}{saved} To carry on: {again}")
    if record.verdict == "rejected":  # A retry would be rejected again.
        return RunError(record.cause)
    return RunError(f"{record.cause}\nThe log is {near(record.log)}. To carry on: {again}")
