"""What a stage returns: its value for later stages, and a report for people and for the record."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, TypeVar

from ...infra.tracking.tracker import Point

if TYPE_CHECKING:
    from mlflow import MlflowClient

T = TypeVar("T")
# A call to MLflow, given the client and the id of the run. It must be safe to repeat.
MlflowRequest = Callable[["MlflowClient", str], object]


class DatasetInput(NamedTuple):
    """A set of text, as MLflow lists it among a run's inputs."""

    name: str
    digest: str
    location: str
    rows: int


@dataclass
class Results:
    """The fields of a run's record that a stage sets. A field that is None stays as it was."""

    recipe: dict[str, Any] | None = None  # with the settings that it inherits from a parent
    model: str | None = None  # the cache entry of the model folder
    scores: dict[str, dict[str, Any]] | None = None
    exports: dict[str, dict[str, Any]] | None = None
    samples: list[tuple[str, str]] | None = None
    registered: str | None = None  # the URI of the registered version
    won: str | None = None  # why the model became the champion
    decision: str | None = None  # how the contest came out, as a sentence
    verdict: Literal["promoted"] | None = None


@dataclass
class Report:
    """All that is shown, logged and recorded of a stage."""

    # For the terminal, Prefect and the stage's entry in `--json`:
    summary: str = ""
    path: str | None = None  # of its main output
    facts: dict[str, Any] = field(default_factory=dict)  # further keys of that entry
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # For MLflow:
    metrics: list[Point] = field(default_factory=list)
    tags: dict[str, object] = field(default_factory=dict)
    parameters: dict[str, object] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # the text of each artifact, by its path
    datasets: list[DatasetInput] = field(default_factory=list)
    requests: list[MlflowRequest] = field(default_factory=list)  # whatever else, sent last
    # For the run's folder and its record:
    run_files: dict[str, str] = field(default_factory=dict)  # the text of each file, by its name
    results: Results = field(default_factory=Results)


@dataclass(frozen=True)
class StageResult(Generic[T]):
    """A stage's value, which later stages take, and its report.

    With a `rejection`, the runner records the report and then fails the run with that error.
    """

    value: T
    report: Report
    rejection: Exception | None = None
