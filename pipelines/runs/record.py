"""What is known of a run, kept in the home so that `status` and `retry` need no engine."""

import secrets
import shlex
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError

from ... import InputError
from ...data.source import ReadOptions, Synthesis
from ...infra.cluster.connection import Cluster
from ...infra.home import Home
from ...infra.processes import Process
from ...infra.storage.artifact import Artifact, Slot, check_format
from ...infra.storage.folder import Folder
from ..recipe.schema import Recipe
from ..sweeps.settings import SweepSettings

FORMAT = 1
STAGES = (
    "download",
    "ingest",
    "clean",
    "vocab",
    "tokenize",
    "train",
    "average",
    "evaluate",
    "register",
)
ALL_STAGES = (*STAGES[:2], "synthesize", *STAGES[2:5], "pretrain", *STAGES[5:])
DONE, FAILED, WRONG_INPUT, STOPPED = 0, 1, 2, 75  # exit statuses


class Origin(BaseModel, frozen=True):
    """One state of one file."""

    location: str
    checksum: str | None = None  # always known for a local file
    version: str | None = None  # the server's token, for an address that is not pinned


class Input(BaseModel, frozen=True):
    """One thing to read."""

    set: str
    origins: tuple[Origin, ...]
    options: ReadOptions
    weight: float
    synthesis: Synthesis | None = None


class Parent(BaseModel, frozen=True):
    """The model that a run fine-tunes."""

    reference: str
    digest: str
    run_id: str | None
    recipe: str  # the name of the recipe that starts from it,
    text: str  # and the digest of its training text


class StageRecord(BaseModel):
    state: Literal["running", "ran", "cached", "failed", "stopped"] = "running"
    seconds: float = 0.0
    path: str | None = None
    summary: str = ""
    facts: dict[str, Any] = {}  # further keys of the `--json` result


class Record(BaseModel):
    format: int = FORMAT
    name: str
    home: Path
    recipe: dict[str, Any]
    command: list[str] = []  # the recipe and the overrides, as they were given
    sweep: str | None = None  # the name of the sweep that it is a run of,
    trial: str | None = None  # and its variant and seed
    until: str | None = None
    rerun: list[str] = []  # stages that have yet to be run again though they are cached
    started: float = Field(default_factory=time.time)
    attempt: int = 1
    owner: Process = Field(default_factory=Process.current)
    state: Literal["running", "finished", "failed", "stopped", "crashed", "abandoned"] = "running"
    cause: str | None = None
    exit_status: int = FAILED
    settled: bool = False  # whether its processes are gone, and MLflow and Prefect know its end
    run_id: str | None = None  # MLflow's
    experiment_id: str | None = None
    flow_run_id: str | None = None  # Prefect's
    inputs: list[Input] | None = None
    parent: Parent | None = None
    teachers: dict[str, tuple[str, str]] = {}  # the lasting name and digest of each source's model
    uses: list[str] = []  # the folders of the store that it needs
    stages: dict[str, StageRecord] = {}
    model: str | None = None  # the slot of its model folder
    scores: dict[str, dict[str, Any]] = {}
    exports: dict[str, dict[str, Any]] = {}
    samples: list[tuple[str, str]] = []
    registered: str | None = None
    variants: list[dict[str, Any]] = []  # the table of a sweep

    @classmethod
    def new(cls, home: Home, recipe: Recipe, *, label: str = "", **fields: Any) -> Self:
        parts = recipe.name, label, time.strftime("%m%d-%H%M"), secrets.token_hex(2)
        name = "-".join(filter(None, parts))
        return cls(name=name, home=home.path, recipe=recipe.document(), **fields)

    @classmethod
    def parse(cls, data: bytes, where: object) -> Self:
        check_format(_Versioned.model_validate_json(data).format, FORMAT, where)
        return cls.model_validate_json(data)

    @classmethod
    def load(cls, folder: Path) -> Self:
        record = cls.parse((folder / "run.json").read_bytes(), folder / "run.json")
        record.home = folder.parents[1]  # which may have been moved
        return record

    @property
    def folder(self) -> Path:
        return Home(self.home).runs / self.name

    @property
    def log(self) -> Path:
        return self.folder / "log.txt"

    @property
    def is_sweep(self) -> bool:
        return bool(SweepSettings(**self.recipe.get("sweep", {})))

    @property
    def stage_names(self) -> tuple[str, ...]:
        wanted = {
            "synthesize": any(source.get("model") for source in self.recipe["data"]["train"]),
            "pretrain": self.recipe.get("pretrain", {}).get("steps"),
        }
        return tuple(name for name in ALL_STAGES if wanted.get(name, True))

    def goes_by(self, recipe: str) -> bool:
        """Whether a recipe's name may stand for it. A sweep's run must first have been chosen."""
        return self.recipe["name"] == recipe and (self.sweep is None or bool(self.registered))

    def repeat(self) -> str:
        """The command that runs this again. MLflow keeps each run's `recipe.yaml`."""
        until = ["--until", self.until] if self.until else []
        verb = "sweep" if self.is_sweep else "run"
        return shlex.join(["attnflow", verb, *(self.command or ["recipe.yaml"]), *until])

    def store(self) -> Folder:
        return Home(self.home).store(self.recipe["compute"]["storage"])

    def cluster(self, scratch: Path) -> Cluster:
        return Cluster(scratch, self.store(), Recipe.model_validate(self.recipe).compute)

    def save(self) -> None:
        Folder.at(self.folder).write("run.json", self.model_dump_json(indent=1).encode())

    def share(self) -> None:
        """Leave a copy in the store, so that another user's `gc` keeps what this run needs."""
        (self.store() / "runs").write(f"{self.name}.json", self.model_dump_json().encode())

    def begin_again(self) -> None:
        self.attempt, self.owner = self.attempt + 1, Process.current()
        self.state, self.cause, self.exit_status, self.settled = "running", None, FAILED, False
        self.stages = {}

    def end(self, state: Literal["failed", "stopped", "crashed"], cause: str, status: int) -> None:
        self.state, self.cause, self.exit_status = state, cause, status
        for stage in self.stages.values():
            if stage.state == "running":
                stage.state = "stopped" if state == "stopped" else "failed"

    def model_artifact(self) -> Artifact:
        artifact = Slot(self.store() / self.model).find() if self.model else None
        if artifact is None:
            raise InputError(
                f"{self.name} has no model now. `attnflow retry {self.name}` makes it."
            )
        return artifact


class _Versioned(BaseModel):
    format: int


def all_records(home: Home) -> list[Record]:
    """Oldest first."""
    records = []
    for path in home.runs.glob("*/run.json"):
        with suppress(ValidationError, FileNotFoundError):  # one damaged record hides no other
            records.append(Record.load(path.parent))
    return sorted(records, key=lambda record: record.started)


def find_record(
    home: Home, reference: str, useful: Callable[[Record], object] = lambda _: True
) -> Record:
    """By its name, by the start of its MLflow id, or by a recipe's name for its newest run.

    Of a recipe's runs, a `useful` one comes before a newer one that is not.
    """
    records = all_records(home)
    for record in sorted(records, key=lambda each: (not useful(each), -each.started)):
        if reference in (record.name, record.flow_run_id) or record.goes_by(reference):
            return record
    matches = [
        record for record in records if reference and (record.run_id or "").startswith(reference)
    ]
    if len(matches) != 1:
        found = "Several runs match" if matches else "There is no run"
        raise InputError(f"{found} {reference} in {home.path}. `attnflow status` lists the runs.")
    return matches[0]
