"""A run's record: what was asked for, how its latest attempt stands, and what came of it."""

import secrets
import shlex
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError, field_validator, model_validator
from pydantic_core import to_json

from ... import InputError
from ...data.sources.address import without_secrets
from ...infra.home import Home
from ...infra.processes import Process
from ...infra.storage.artifact import Artifact, CacheEntry, check_format
from ...infra.storage.folder import Folder
from ..recipe.schema import Recipe
from ..recipe.sweep import SweepSettings
from .resolved_inputs import ResolvedInputs

FORMAT = 1
# The exit statuses of a run:
DONE = 0
FAILED = 1
WRONG_INPUT = 2
STOPPED = 75
# A command or Python; `ui` or `schedule`, at Prefect's request; or a flow engine of Prefect's own.
Starter = Literal["command", "dispatcher", "engine"]
StopKind = Literal["request", "pause", "time-limit"]  # a request is Cancel or a signal


class Request(BaseModel):
    """The part of a record that says what was asked for."""

    name: str
    home: Path
    recipe: dict[str, Any]
    command: list[str] = []  # the recipe and the overrides, as they were given
    alias: str | None = None  # the name that it was given in Prefect's form
    sweep: str | None = None  # the name of the sweep that it is a run of,
    trial: str | None = None  # and its variant and seed
    schedule: str | None = None  # the id of the deployment that it is a run of,
    keep: int | None = None  # and of how many of its last runs that keeps the files
    until: str | None = None
    rerun: list[str] = []  # stages that have yet to be run again though they are cached
    started: float = Field(default_factory=time.time)

    @field_validator("recipe")
    @classmethod
    def _check_recipe(cls, recipe: dict[str, Any]) -> dict[str, Any]:
        """Return the stored recipe, or raise ValueError if it lacks a block that commands read."""
        if missing := {"name", "description", "data", "train", "decode", "compute"} - recipe.keys():
            raise ValueError(f"it lacks {', '.join(sorted(missing))}")
        return recipe

    @property
    def folder(self) -> Path:
        """The run's own folder in the home, which holds its record, log and report."""
        return Home(self.home).runs / self.name

    @property
    def log(self) -> Path:
        """The path of the file that takes the output of the run's process."""
        return self.folder / "log.txt"

    @property
    def is_sweep(self) -> bool:
        """Whether this is a whole sweep, and not a single run."""
        return bool(SweepSettings(**self.recipe.get("sweep", {})))

    def store(self) -> Folder:
        """Return the store that the run's recipe names, or else the home's."""
        return Home(self.home).store(self.recipe["compute"]["storage"])

    def repeat(self) -> str:
        """Return the shell command that runs this again, without its secrets.

        A recipe that was no file is named `recipe.yaml`, as MLflow keeps it for each run.
        """
        until = ["--until", self.until] if self.until else []
        verb = "sweep" if self.is_sweep else "run"
        arguments = without_secrets(self.command) or ["recipe.yaml"]
        return shlex.join(["attnflow", verb, *arguments, *until])


class Attempt(BaseModel):
    """The part of a record that says how the latest attempt at the run stands."""

    attempt: int = 1
    starter: Starter = "command"
    asked: float = Field(default_factory=time.time)  # when, which gives its place in a queue
    callers: list[str] = []  # the flow runs that it is a subflow of, the nearest first
    calling_task: str | None = None
    owner: Process = Field(default_factory=Process.current)  # the launcher
    process: Process | None = None  # the flow's, which leads a session
    scratch: str | None = None  # a folder for it and all that it starts
    state: Literal["running", "finished", "failed", "stopped", "crashed", "abandoned"] = "running"
    cause: str | None = None
    stopped_by: StopKind | None = None
    saved: str = ""  # the sentence of `cause` that says what a stop has saved
    waiting: str | None = None  # why, while it is in the cluster's queue
    verdict: Literal["promoted", "rejected"] | None = None  # of the registry, or of a gate
    exit_status: int = FAILED
    settled: bool = False  # whether its processes are gone, and MLflow and Prefect know its end

    @model_validator(mode="before")
    @classmethod
    def _read_earlier_stop(cls, stored: Any) -> Any:
        """Add `stopped_by` to an earlier release's record, which has only the sentence."""
        if not isinstance(stored, dict) or "stopped_by" in stored:
            return stored
        cause = str(stored.get("cause"))
        openings = {"Stopped at the time limit.": "time-limit", "Paused in Prefect.": "pause"}
        kind = next((kind for start, kind in openings.items() if cause.startswith(start)), None)
        return stored | {"stopped_by": kind}

    @property
    def is_alive(self) -> bool:
        """Whether the attempt is unsettled, and its launcher or its flow's process still runs."""
        processes = (self.owner, self.process)
        return not self.settled and any(process and process.alive() for process in processes)


class StageRecord(BaseModel):
    """One stage's entry in a run's record."""

    state: Literal["running", "ran", "cached", "failed", "stopped"] = "running"
    seconds: float = 0.0
    path: str | None = None
    summary: str = ""
    facts: dict[str, Any] = {}  # further keys of the `--json` result


class Outcome(BaseModel):
    """The part of a record that says what the run has made, and where it is logged."""

    run_id: str | None = None  # MLflow's
    experiment_id: str | None = None
    has_view: bool = False  # whether that experiment has our view of its table of runs
    sweep_view: str | None = None  # the saved view that shows only its sweep's runs
    flow_run_id: str | None = None  # Prefect's
    plan: list[str] = []  # all the stages of its recipe
    stages: dict[str, StageRecord] = {}
    model: str | None = None  # the cache entry of its model folder
    scores: dict[str, dict[str, Any]] = {}
    exports: dict[str, dict[str, Any]] = {}
    samples: list[tuple[str, str]] = []
    registered: str | None = None
    won: str | None = None  # why this run made its model the champion
    decision: str | None = None  # how its latest contest came out, as a sentence
    variants: list[dict[str, Any]] = []  # the table of a sweep


class Record(Outcome, ResolvedInputs, Attempt, Request):
    """All that is kept of a run. Its four parts lie side by side in one `run.json`."""

    format: int = FORMAT

    @classmethod
    def new(cls, home: Home, recipe: Recipe, *, label: str = "", **fields: Any) -> Self:
        """Return the unsaved record of a new run, named after its recipe, `label` and the time."""
        parts = recipe.name, label, time.strftime("%m%d-%H%M"), secrets.token_hex(2)
        name = "-".join(filter(None, parts))
        return cls(
            name=name, home=home.path, recipe=recipe.document(), code=recipe.code(), **fields
        )

    @classmethod
    def parse(cls, data: bytes, where: object) -> Self:
        """Parse a record's JSON, and refuse a newer format in a message that names `where`."""
        check_format(_Versioned.model_validate_json(data).format, FORMAT, where)
        return cls.model_validate_json(data)

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read the record in a run's folder, and correct its paths if the home has moved."""
        record = cls.parse((folder / "run.json").read_bytes(), folder / "run.json")
        home = Home(folder.parents[1])
        if record.home != home.path:
            moved = home.moved(record.model_dump(mode="json"), was=record.home)
            return cls.model_validate_json(to_json(moved))
        return record

    def save(self) -> None:
        """Write the record to `run.json` in the run's folder."""
        Folder.at(self.folder).write("run.json", self.model_dump_json(indent=1).encode())

    def share(self) -> None:
        """Leave a copy in the store, so that another user's `gc` keeps what this run needs."""
        copy = to_json(without_secrets(self.model_dump(mode="json")))
        (self.store() / "runs").write(f"{self.name}.json", copy)

    def next_attempt(self, **fields: Any) -> Self:
        """Return the record for another attempt at this run, with no stage begun.

        A run that has finished goes on past its `--until`.
        """
        attempt = vars(Attempt(attempt=self.attempt + 1, **fields))
        until = None if self.state == "finished" else self.until
        return self.model_copy(update={**attempt, "until": until, "stages": {}}, deep=True)

    def end(self, state: Literal["failed", "stopped", "crashed"], cause: str, status: int) -> None:
        """Mark the attempt, and the stage that it was in, as ended without finishing."""
        self.state = state
        self.cause = cause
        self.exit_status = status
        self.waiting = None
        for stage in self.stages.values():
            if stage.state == "running":
                stage.state = "stopped" if state == "stopped" else "failed"

    @property
    def ending(self) -> str:
        """The sentence on why the run did not finish, or else on what the registry decided."""
        return self.cause or self.stages.get("register", StageRecord()).summary

    def undoes(self, earlier: Self) -> bool:
        """Return whether this attempt has got less far than an earlier one that finished."""
        done = sum(stage.state in ("ran", "cached") for stage in self.stages.values())
        short = self.is_sweep or done < len(earlier.stages)
        return earlier.state == "finished" and self.state != "finished" and short

    def goes_by(self, recipe: str) -> bool:
        """Return whether a recipe's name may stand for this run.

        A sweep's run goes by it only once it has been chosen and registered.
        """
        return self.recipe["name"] == recipe and (self.sweep is None or bool(self.registered))

    def model_artifact(self) -> Artifact:
        """Return the run's model folder in the store, or raise InputError if it has none."""
        artifact = CacheEntry(self.store() / self.model).find() if self.model else None
        if artifact is None:
            raise InputError(
                f"{self.name} has no model now. `attnflow retry {self.name}` makes it."
            )
        return artifact


class _Versioned(BaseModel):
    """A record of which only the format's number is read."""

    format: int


def all_records(home: Home, damaged: Callable[[str], None] = lambda _: None) -> list[Record]:
    """Return the records of a home's runs, oldest first. `damaged` hears of unreadable ones."""
    records, damage = _read_records(home)
    for message in damage.values():
        damaged(message)
    return records


def _read_records(home: Home) -> tuple[list[Record], dict[Path, str]]:
    """Return a home's records, oldest first, and a message for each folder with a damaged one."""
    records = []
    damage = {}
    for path in home.runs.glob("*/run.json"):
        try:
            with suppress(FileNotFoundError):
                records.append(Record.load(path.parent))
        except ValidationError as error:
            cause = error.errors()[0]["msg"].removeprefix("Value error, ")
            damage[path.parent] = (
                f"{path} is damaged: {cause}. `attnflow run` still finds its work in the store."
            )
    return sorted(records, key=lambda record: record.started), damage


def find_record(
    home: Home, reference: str, useful: Callable[[Record], object] = lambda _: True
) -> Record:
    """Find a run by its name, by the start of its MLflow id, or as the newest of a recipe.

    Of a recipe's runs, a `useful` one comes before a newer one that is not.
    """
    records, damage = _read_records(home)
    if home.runs / reference in damage:
        raise InputError(damage[home.runs / reference])
    for record in sorted(records, key=lambda record: (not useful(record), -record.started)):
        names = record.name, record.alias, record.flow_run_id
        if reference in names or record.goes_by(reference):
            return record
    matches = [run for run in records if reference and (run.run_id or "").startswith(reference)]
    if len(matches) != 1:
        problem = "Several runs match" if matches else "There is no run"
        raise InputError(f"{problem} {reference} in {home.path}. `attnflow status` lists the runs.")
    return matches[0]
