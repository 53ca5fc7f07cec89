"""The time that one worker spends on its share of a batch, as the workers grow in number."""

import time
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
from bench import Bench

from attnflow.data.batches import WINDOW_SHARDS, BatchPlan
from attnflow.data.shards import SHARD_ROWS, from_parquet, to_parquet
from attnflow.model.tasks import TASKS

TOKENS_FOR_A_WORKER, WORKERS, BATCHES, VOCAB_SIZE = 6250, (1, 8, 64), 20, 37_000


def shard(sides: int) -> bytes:
    random, columns = np.random.default_rng(0), {}
    lengths = random.gamma(3, 9, SHARD_ROWS).astype(np.int32) + 3
    for side in ("source", "target")[:sides]:
        tokens = random.integers(3, VOCAB_SIZE, lengths.sum(), dtype=np.int32)
        columns[side] = pa.ListArray.from_arrays(np.r_[0, lengths.cumsum()], tokens)
    return to_parquet(pa.table(columns | {"part": np.zeros(SHARD_ROWS, np.int32)}))


def milliseconds(name: str, stored: bytes, workers: int) -> tuple[float, float]:
    """For a window of shards, which every worker reads whole; and then for each batch."""
    tokenizer = SimpleNamespace(unk_id=0, vocab_size=VOCAB_SIZE)
    size, examples = TOKENS_FOR_A_WORKER * workers, TASKS[name].examples_for(tokenizer, 256)
    plan = BatchPlan(lambda _: from_parquet(stored), WINDOW_SHARDS, size, 1, world_size=workers)
    stream, started = examples.batches(plan.batches(), seed=1), time.process_time()
    next(stream)
    window, started = time.process_time() - started, time.process_time()
    list(islice(stream, BATCHES))
    return 1000 * window, 1000 * (time.process_time() - started) / BATCHES


def batches(bench: Bench) -> None:
    for name in ("translate", "masked_lm"):
        stored, what = shard(len(TASKS[name].text_columns)), f"{name}, ms for a worker's share"
        for order in bench.rounds(WORKERS, usual=3):
            times = {workers: milliseconds(name, stored, workers) for workers in order}
            for workers, (window, batch) in times.items():
                bench.results.add(what, f"among {workers}", batch)
                bench.results.add(f"{name}, ms for a window", f"among {workers}", window)
            bench.results.add(what, "64 workers / 1", times[64][1] / times[1][1])
