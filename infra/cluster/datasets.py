"""Ray Data, on datasets whose blocks are whole shards.

The store's keys hash file content, so a pass must write the same bytes on any cluster. Ray's own
Parquet reader and writer pack, split and name files by the cluster's size, and check no hash.
"""

import logging
import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
import ray.data
from ray.data.block import BlockMetadata

from .connection import Advance, Cluster

R = TypeVar("R")
Transform = Callable[[pa.Table], pa.Table]
SHARD = "shard"  # the column that says which shard a row came from
GPU_BATCH_ROWS = 1024  # Ray insists on a number there


@dataclass(frozen=True)
class ShardDataset:
    """A Ray `Dataset` with a read task for each shard, and a transform of one shard at a time."""

    cluster: Cluster
    progress: Callable[[], AbstractContextManager[Advance]]
    readers: Sequence[Callable[[], pa.Table]]
    load: Callable[[], Transform] = lambda: lambda rows: rows  # makes the transform
    on_actors: bool = False
    gpus: int = 0

    def map_batches(self, function: Transform) -> Self:
        """Return this dataset with `function` as the transform of each shard's rows."""
        return replace(self, load=lambda: function)

    def map_on_actors(self, load: Callable[[], Transform], gpus: int = 0) -> Self:
        """Return this dataset with a transform that each actor makes once, by calling `load`.

        Such a transform can hold a model or a tokenizer.
        """
        return replace(self, load=load, on_actors=True, gpus=gpus)

    def collect(self) -> dict[int, pa.Table]:
        """Run the dataset, and return the transformed rows by shard number, in order."""
        dataset, _ = self._dataset()
        return self._run(dataset)

    def write(self, sink: Callable[[int, pa.Table], R]) -> dict[int, R]:
        """Call `sink` on a worker for each shard that has rows; return its results by shard."""

        def store(block: pa.Table) -> Iterator[pa.Table]:
            for shard, rows in _split_by_shard(block):
                summary = sink(shard, rows)
                yield pa.table({SHARD: [shard], "summary": [pickle.dumps(summary)]})

        if not self.readers:
            return {}
        dataset, options = self._dataset()
        written = self._run(dataset.map_batches(store, batch_format="pyarrow", **options))
        return {shard: pickle.loads(row["summary"][0].as_py()) for shard, row in written.items()}

    def _dataset(self) -> tuple[ray.data.Dataset, dict[str, Any]]:
        """Build the lazy Ray dataset; return it with the Ray options for tasks that write it."""
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = False
        context.raise_original_map_exception = True
        context.target_max_block_size = None  # or Ray would split a large shard
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        rows = ray.data.read_datasource(
            _Source(self.readers), override_num_blocks=len(self.readers)
        )
        options: dict[str, Any] = {"batch_format": "pyarrow"}
        if self.gpus:
            options |= {"num_gpus": self.gpus, "batch_size": GPU_BATCH_ROWS}
        workers = self.cluster.total("GPU" if self.gpus else "CPU")
        # Where no worker gets a second shard, tasks load no more than actors, and start no process.
        if not self.on_actors or len(self.readers) <= workers:
            return rows.map_batches(_Operation(self.load).__call__, **options), {}
        # A shard takes seconds, so one that waits for a busy actor would leave another idle.
        pool = ray.data.ActorPoolStrategy(size=max(1, workers), max_tasks_in_flight_per_actor=1)
        rows = rows.map_batches(
            _Operation, fn_constructor_args=[self.load], compute=pool, **options
        )
        # Ray reads within the actors. They hold every CPU, so a sink that asked for one would hang.
        writers = ray.data.TaskPoolStrategy(size=workers // 2 or 1)
        return rows, {"num_cpus": 0, "compute": writers}

    def _run(self, dataset: ray.data.Dataset) -> dict[int, pa.Table]:
        """Execute a Ray dataset while showing progress, and return its rows by shard, in order."""
        done: dict[int, pa.Table] = {}
        abandoned = threading.Event()

        def consume() -> None:
            for block in dataset.iter_batches(batch_size=None, batch_format="pyarrow"):
                if abandoned.is_set():
                    return
                done.update(_split_by_shard(block))

        try:
            with self.progress() as advance:
                self.cluster.run_while_polling(
                    consume, lambda: advance(len(done), len(self.readers), "")
                )
        finally:
            abandoned.set()
        return dict(sorted(done.items()))


class _Source(ray.data.Datasource):
    """A Ray datasource that reads each shard as one block."""

    def __init__(self, readers: Sequence[Callable[[], pa.Table]]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.readers = readers

    def estimate_inmemory_data_size(self) -> None:
        """Tell Ray that the size of the data is unknown."""

    def get_read_tasks(self, *_: Any, **__: Any) -> list[ray.data.ReadTask]:
        """Return one read task for each shard, whatever parallelism Ray asks for."""

        def read(shard: int, reader: Callable[[], pa.Table]) -> list[pa.Table]:
            return [_with_shard_column(reader(), shard)]

        unknown = BlockMetadata(num_rows=None, size_bytes=None, exec_stats=None)
        return [
            ray.data.ReadTask(partial(read, shard, reader), unknown)
            for shard, reader in enumerate(self.readers)
        ]


class _Operation:
    """The callable that Ray maps over blocks, which applies a transform to each shard in them.

    The transform is loaded at the first batch, as Ray would restart an actor for an error in
    `__init__`.
    """

    def __init__(self, load: Callable[[], Transform]) -> None:
        self.load = load
        self.function: Transform | None = None

    def __call__(self, block: pa.Table) -> Iterator[pa.Table]:
        self.function = self.function or self.load()
        for shard, rows in _split_by_shard(block):
            yield _with_shard_column(self.function(rows), shard)


def _with_shard_column(rows: pa.Table, shard: int) -> pa.Table:
    """Return the rows with an added column that holds their shard's number."""
    return rows.append_column(SHARD, pa.repeat(pa.scalar(shard, pa.int32()), len(rows)))


def _split_by_shard(block: pa.Table) -> Iterator[tuple[int, pa.Table]]:
    """Yield the number and the rows of each shard in a block, without the shard column."""
    shards = pc.unique(block[SHARD]).to_pylist() if len(block) else []
    for shard in shards:
        rows = block if len(shards) == 1 else block.filter(pc.field(SHARD) == shard)
        yield shard, rows.drop_columns(SHARD)
