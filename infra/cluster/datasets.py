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
    """A Ray `Dataset` with a read task for each shard. Its operation sees one shard at a time."""

    cluster: Cluster
    progress: Callable[[], AbstractContextManager[Advance]]
    readers: Sequence[Callable[[], pa.Table]]
    load: Callable[[], Transform] = lambda: lambda rows: rows
    on_actors: bool = False
    gpus: int = 0

    def map_batches(self, function: Transform) -> Self:
        return replace(self, load=lambda: function)

    def map_on_actors(self, load: Callable[[], Transform], gpus: int = 0) -> Self:
        """Each actor calls `load` once, for a function that holds a model or a tokenizer."""
        return replace(self, load=load, on_actors=True, gpus=gpus)

    def collect(self) -> dict[int, pa.Table]:
        """The rows of each shard, in the shards' order."""
        return self._run(self._dataset()[0])

    def write(self, sink: Callable[[int, pa.Table], R]) -> dict[int, R]:
        """Give `sink` each shard that has rows, on a worker. Returns what it says of each."""

        def store(block: pa.Table) -> Iterator[pa.Table]:
            for shard, rows in _shards_in(block):
                yield pa.table({SHARD: [shard], "summary": [pickle.dumps(sink(shard, rows))]})

        if not self.readers:
            return {}
        dataset, options = self._dataset()
        written = self._run(dataset.map_batches(store, batch_format="pyarrow", **options))
        return {shard: pickle.loads(row["summary"][0].as_py()) for shard, row in written.items()}

    def _dataset(self) -> tuple[ray.data.Dataset, dict[str, Any]]:
        """Also the options of the tasks that write it."""
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars, context.raise_original_map_exception = False, True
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
        return rows, {"num_cpus": 0, "compute": ray.data.TaskPoolStrategy(size=workers // 2 or 1)}

    def _run(self, dataset: ray.data.Dataset) -> dict[int, pa.Table]:
        done, abandoned = dict[int, pa.Table](), threading.Event()

        def consume() -> None:
            for block in dataset.iter_batches(batch_size=None, batch_format="pyarrow"):
                if abandoned.is_set():
                    return
                done.update(_shards_in(block))

        try:
            with self.progress() as advance:
                self.cluster.run_while_polling(
                    consume, lambda: advance(len(done), len(self.readers), "")
                )
        finally:
            abandoned.set()
        return dict(sorted(done.items()))


class _Source(ray.data.Datasource):
    def __init__(self, readers: Sequence[Callable[[], pa.Table]]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.readers = readers

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, *_: Any, **__: Any) -> list[ray.data.ReadTask]:
        def read(shard: int, reader: Callable[[], pa.Table]) -> list[pa.Table]:
            return [_marked(reader(), shard)]

        unknown = BlockMetadata(num_rows=None, size_bytes=None, exec_stats=None)
        return [
            ray.data.ReadTask(partial(read, *each), unknown) for each in enumerate(self.readers)
        ]


class _Operation:
    """It loads at its first batch: Ray would restart an actor for an error in `__init__`."""

    def __init__(self, load: Callable[[], Transform]) -> None:
        self.load = load
        self.function: Transform | None = None

    def __call__(self, block: pa.Table) -> Iterator[pa.Table]:
        self.function = self.function or self.load()
        for shard, rows in _shards_in(block):
            yield _marked(self.function(rows), shard)


def _marked(rows: pa.Table, shard: int) -> pa.Table:
    return rows.append_column(SHARD, pa.repeat(pa.scalar(shard, pa.int32()), len(rows)))


def _shards_in(block: pa.Table) -> Iterator[tuple[int, pa.Table]]:
    shards = pc.unique(block[SHARD]).to_pylist() if len(block) else []
    for shard in shards:
        rows = block if len(shards) == 1 else block.filter(pc.field(SHARD) == shard)
        yield shard, rows.drop_columns(SHARD)
