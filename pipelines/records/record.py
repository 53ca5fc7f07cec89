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
DONE, FAILED, WRONG_INPUT, STOPPED = 0, 1, 2, 75  # exit statuses
# A command or Python; `ui` or `schedule`, at Prefect's request; or a flow engine of Prefect's own.
Starter = Literal["command", "dispatcher", "engine"]
StopKind = Literal["request", "pause", "time-limit"]  # a request is Cancel or a signal


class Request(BaseModel):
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
        if missing := {"name", "description", "data", "train", "decode", "compute"} - recipe.keys():
            raise ValueError(f"it lacks {', '.join(sorted(missing))}")
        return recipe

    @property
    def folder(self) -> Path:
        return Home(self.home).runs / self.name

    @property
    def log(self) -> Path:
        return self.folder / "log.txt"

    @property
    def is_sweep(self) -> bool:
        return bool(SweepSettings(**self.recipe.get("sweep", {})))

    def store(self) -> Folder:
        return Home(self.home).store(self.recipe["compute"]["storage"])

    def repeat(self) -> str:
        """The command that runs this again. MLflow keeps each run's `recipe.yaml`."""
        until = ["--until", self.until] if self.until else []
        verb, words = "sweep" if self.is_sweep else "run", without_secrets(self.command)
        return shlex.join(["attnflow", verb, *(words or ["recipe.yaml"]), *until])


class Attempt(BaseModel):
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
        """Earlier releases kept the kind of a stop only in its sentence."""
        if not isinstance(stored, dict) or "stopped_by" in stored:
            return stored
        cause = str(stored.get("cause"))
        openings = {"Stopped at the time limit.": "time-limit", "Paused in Prefect.": "pause"}
        kind = next((kind for words, kind in openings.items() if cause.startswith(words)), None)
        return stored | {"stopped_by": kind}

    @property
    def is_alive(self) -> bool:
        return not self.settled and any(p and p.alive() for p in (self.owner, self.process))


class StageRecord(BaseModel):
    state: Literal["running", "ran", "cached", "failed", "stopped"] = "running"
    seconds: float = 0.0
    path: str | None = None
    summary: str = ""
    facts: dict[str, Any] = {}  # further keys of the `--json` result


class Outcome(BaseModel):
    run_id: str | None = None  # MLflow's
    experiment_id: str | None = None
    has_view: bool = False  # whether that experiment has our view of its table of runs
    flow_run_id: str | None = None  # Prefect's
    plan: list[str] = []  # all the stages of its recipe
    stages: dict[str, StageRecord] = {}
    model: str | None = None  # the cache entry of its model folder
    scores: dict[str, dict[str, Any]] = {}
    exports: dict[str, dict[str, Any]] = {}
    samples: list[tuple[str, str]] = []
    registered: str | None = None
    won: str | None = None  # why this run made its model the champion
    variants: list[dict[str, Any]] = []  # the table of a sweep


class Record(Outcome, ResolvedInputs, Attempt, Request):
    """The four parts, stored side by side in one `run.json`."""

    format: int = FORMAT

    @classmethod
    def new(cls, home: Home, recipe: Recipe, *, label: str = "", **fields: Any) -> Self:
        parts = recipe.name, label, time.strftime("%m%d-%H%M"), secrets.token_hex(2)
        name = "-".join(filter(None, parts))
        return cls(
            name=name, home=home.path, recipe=recipe.document(), code=recipe.code(), **fields
        )

    @classmethod
    def parse(cls, data: bytes, where: object) -> Self:
        check_format(_Versioned.model_validate_json(data).format, FORMAT, where)
        return cls.model_validate_json(data)

    @classmethod
    def load(cls, folder: Path) -> Self:
        record = cls.parse((folder / "run.json").read_bytes(), folder / "run.json")
        if record.home != (home := Home(folder.parents[1])).path:
            moved = home.moved(record.model_dump(mode="json"), was=record.home)
            return cls.model_validate_json(to_json(moved))
        return record

    def save(self) -> None:
        Folder.at(self.folder).write("run.json", self.model_dump_json(indent=1).encode())

    def share(self) -> None:
        """Leave a copy in the store, so that another user's `gc` keeps what this run needs."""
        copy = to_json(without_secrets(self.model_dump(mode="json")))
        (self.store() / "runs").write(f"{self.name}.json", copy)

    def next_attempt(self, **fields: Any) -> Self:
        """A run that has finished goes on past its `--until`."""
        attempt = vars(Attempt(attempt=self.attempt + 1, **fields))
        until = None if self.state == "finished" else self.until
        return self.model_copy(update={**attempt, "until": until, "stages": {}}, deep=True)

    def end(self, state: Literal["failed", "stopped", "crashed"], cause: str, status: int) -> None:
        self.state, self.cause, self.exit_status, self.waiting = state, cause, status, None
        for stage in self.stages.values():
            if stage.state == "running":
                stage.state = "stopped" if state == "stopped" else "failed"

    @property
    def ending(self) -> str:
        """Why it did not finish, or else what the registry made of its model."""
        return self.cause or self.stages.get("register", StageRecord()).summary

    def undoes(self, earlier: Self) -> bool:
        """Whether this attempt has got less far than an earlier one that finished."""
        done = sum(stage.state in ("ran", "cached") for stage in self.stages.values())
        short = self.is_sweep or done < len(earlier.stages)
        return earlier.state == "finished" != self.state and short

    def goes_by(self, recipe: str) -> bool:
        """Whether a recipe's name may stand for it. A sweep's run must first have been chosen."""
        return self.recipe["name"] == recipe and (self.sweep is None or bool(self.registered))

    def model_artifact(self) -> Artifact:
        artifact = CacheEntry(self.store() / self.model).find() if self.model else None
        if artifact is None:
            raise InputError(
                f"{self.name} has no model now. `attnflow retry {self.name}` makes it."
            )
        return artifact


class _Versioned(BaseModel):
    format: int


def all_records(home: Home, damaged: Callable[[str], None] = lambda _: None) -> list[Record]:
    """Oldest first. A damaged one hides no other, and `damaged` is told of it."""
    records = []
    for path in home.runs.glob("*/run.json"):
        try:
            with suppress(FileNotFoundError):
                records.append(Record.load(path.parent))
        except ValidationError as error:
            cause = error.errors()[0]["msg"].removeprefix("Value error, ")
            damaged(
                f"{path} is damaged: {cause}. `attnflow run` still finds its work in the store."
            )
    return sorted(records, key=lambda record: record.started)


def find_record(
    home: Home, reference: str, useful: Callable[[Record], object] = lambda _: True
) -> Record:
    """By its name, by the start of its MLflow id, or by a recipe's name for its newest run.

    Of a recipe's runs, a `useful` one comes before a newer one that is not.
    """
    damage: list[str] = []
    records = all_records(home, damage.append)
    for message in (each for each in damage if each.startswith(f"{home.runs / reference}/")):
        raise InputError(message)
    for record in sorted(records, key=lambda each: (not useful(each), -each.started)):
        names = record.name, record.alias, record.flow_run_id
        if reference in names or record.goes_by(reference):
            return record
    matches = [each for each in records if reference and (each.run_id or "").startswith(reference)]
    if len(matches) != 1:
        found = "Several runs match" if matches else "There is no run"
        raise InputError(f"{found} {reference} in {home.path}. `attnflow status` lists the runs.")
    return matches[0]
