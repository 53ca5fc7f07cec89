"""How a stage runs work outside its own process: tasks, dataset passes and training workers."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, Self, TypeVar

from ...infra.cluster.connection import Cluster
from ...infra.cluster.workers import ComputeSettings, Workers
from ...infra.storage.folder import Folder
from ..console.terminal import Advance

if TYPE_CHECKING:
    import pyarrow as pa
    import torch

    from .queue_slot import QueueSlot

T = TypeVar("T")
R = TypeVar("R")
ShardReader = Callable[[], "pa.Table"]
Transform = Callable[["pa.Table"], "pa.Table"]
OpenProgress = Callable[[], AbstractContextManager[Advance]]


class Dataset(Protocol):
    """Shards of rows, and at most one operation, which sees one shard at a time."""

    def map_batches(self, function: Transform) -> Self:
        """Return the dataset with `function` as its operation."""

    def map_on_actors(self, load: Callable[[], Transform], gpus: int = 0) -> Self:
        """Return the dataset with an operation that each worker makes once, by calling `load`."""

    def collect(self) -> dict[int, "pa.Table"]:
        """Run the pass, and return the rows of each shard that has any, by the shard's number."""

    def write(self, sink: Callable[[int, "pa.Table"], R]) -> dict[int, R]:
        """Run the pass, give `sink` each shard that has rows, and return its answer for each."""


class Executor(Protocol):
    """The machines that do a stage's work. Functions reach them pickled."""

    @property
    def is_local(self) -> bool:
        """Whether all work runs on this machine, and so can read its files."""

    def nodes(self) -> list[dict[str, float]]:
        """Return the resources, such as CPU and GPU, that the run may use on each node."""

    def map(
        self, function: Callable[[T], R], items: Sequence[T], advance: Advance, gpus: float
    ) -> list[R]:
        """Call `function` on each item in a task of its own, and return the results in order."""

    def read_shards(self, readers: Sequence[ShardReader], progress: OpenProgress) -> Dataset:
        """Return a dataset with a shard for each reader."""

    def wait_for_room(self, workers: Workers, note: Callable[[str], None]) -> None:
        """Wait until these training workers have room, and tell `note` what they wait for."""

    def run_workers(
        self,
        function: Callable[["torch.device"], R],
        workers: Workers,
        compute: ComputeSettings,
        scratch: Folder,
        poll: Callable[[], None],
    ) -> R:
        """Run `function` on every training worker, and return the first worker's result.

        `poll` is called in this process while they work, and may raise.
        """


@dataclass(frozen=True)
class RayExecutor:
    """The `Executor` of a real run. Ray starts on first use, so a cached run never imports it."""

    cluster: Cluster
    queue_slot: "QueueSlot"

    @property
    def is_local(self) -> bool:
        """Whether Ray runs inside this run, and not on an existing cluster."""
        return self.cluster.is_local

    def nodes(self) -> list[dict[str, float]]:
        """Return the resources, such as CPU and GPU, that the run may use on each Ray node."""
        return self.cluster.nodes()

    def map(
        self, function: Callable[[T], R], items: Sequence[T], advance: Advance, gpus: float
    ) -> list[R]:
        """Call `function` on each item in a Ray task, and return the results in order."""
        return self.cluster.map(function, items, advance, gpus)

    def read_shards(self, readers: Sequence[ShardReader], progress: OpenProgress) -> Dataset:
        """Return a dataset of Ray Data with a shard for each reader."""
        self.cluster.connect()
        from ...infra.cluster.datasets import ShardDataset

        return ShardDataset(self.cluster, progress, readers)

    def wait_for_room(self, workers: Workers, note: Callable[[str], None]) -> None:
        """Wait until these training workers have room, and tell `note` what they wait for."""
        self.queue_slot.wait_for_room(workers, note)

    def run_workers(
        self,
        function: Callable[["torch.device"], R],
        workers: Workers,
        compute: ComputeSettings,
        scratch: Folder,
        poll: Callable[[], None],
    ) -> R:
        """Run `function` on Ray Train's workers, and return the first worker's result."""
        from ...infra.cluster import training

        return training.fit(self.cluster, function, workers, compute, scratch, poll)
