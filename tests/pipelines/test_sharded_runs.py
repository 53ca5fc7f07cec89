"""Sharded checkpoints: written by every worker, and resumed on any number of them."""

import errno
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cloudpickle
import pytest
import torch
from team import on_workers
from torch.testing import assert_close
from workspaces import InProcessExecutor, LocalRun

from attnflow.infra.storage.artifact import CacheEntry
from attnflow.infra.storage.folder import Folder
from attnflow.pipelines.models.storage import read_model
from attnflow.pipelines.training.checkpoints import Writers

# In so few steps of the paper's warm-up, Adam does not blow up the rounding of a zero gradient.
EXACT = ["model.dropout=0", "train.warmup_steps=4000", "train.schedule=inverse_sqrt"]
EXACT += ["train.clip_norm=1", "train.ema_decay=0.9", "train.optimizer=muon"]


def on_threads(count, function):
    """Call a function with the `Writers` of each of so many threads, and return their futures."""
    values = [None] * count
    barrier = threading.Barrier(count, timeout=20)

    def gather(rank, value):
        values[rank] = value
        barrier.wait()
        gathered = list(values)
        barrier.wait()
        return gathered

    with ThreadPoolExecutor(count) as pool:
        writers = [Writers(partial(gather, rank), rank == 0) for rank in range(count)]
        return [pool.submit(function, rank, writers[rank]) for rank in range(count)]


def publish(entry, failing_rank, rank, writers):
    def write(directory):
        if rank == failing_rank:
            raise OSError(errno.ENOSPC, "No space left on device")
        (directory / f"shard-{rank}").write_text(str(rank))

    writers.publish(entry, write, {})


def test_the_files_of_all_writers_become_one_artifact(tmp_path):
    entry = CacheEntry(Folder.at(tmp_path))
    for outcome in on_threads(3, partial(publish, entry, None)):
        outcome.result()
    artifact = entry.find()
    assert [artifact.read(name) for name in artifact.names()] == [b"0", b"1", b"2"]


@pytest.mark.parametrize("failing_rank", [0, 2])
def test_a_writer_that_fails_fails_them_all_and_nothing_is_left(tmp_path, failing_rank):
    entry = CacheEntry(Folder.at(tmp_path))
    outcomes = on_threads(3, partial(publish, entry, failing_rank))
    assert [outcome.exception().errno for outcome in outcomes] == [errno.ENOSPC] * 3
    assert not entry.folder.children()


def start_pickled(function):
    return cloudpickle.loads(function)(torch.device("cpu"))


@dataclass
class ProcessExecutor(InProcessExecutor):
    """An executor whose training workers are processes of a real Gloo group."""

    def nodes(self):
        return [{"CPU": 4}]

    def run_workers(self, function, workers, compute, scratch, poll):
        return on_workers(workers.most, start_pickled, cloudpickle.dumps(function), seconds=600)[0]


def run_of(folder, workers, sharding, steps, *overrides):
    compute = f"compute.workers={workers}", f"compute.sharding={sharding}"
    run = LocalRun(folder, *EXACT, *compute, f"train.steps={steps}", *overrides)
    run.executor = ProcessExecutor()
    return run


def averaged(run):
    return read_model(run.until("average").folder).weights.mapped()


@pytest.mark.slow
def test_a_training_goes_on_from_any_layout_to_any_other_and_is_averaged(tmp_path):
    unbroken = averaged(run_of(tmp_path / "unbroken", 1, "none", 25, "average.last=5"))
    layouts = [(2, "full"), (1, "full"), (3, "full"), (2, "full"), (2, "none")]
    for leg, (workers, sharding) in enumerate(layouts):
        run = run_of(tmp_path / "legs", workers, sharding, 5 * leg + 5, "average.last=5")
        checkpoints = run.until("train")
        assert leg == 0 or f"carrying on from step {5 * leg}" in run.live.notes
        is_sharded = sharding == "full" and workers > 1
        assert ("sharded over" in run.reports["train"].summary) == is_sharded
        shards = checkpoints.files.names(f"step-{5 * leg + 5:09}.shard-")
        assert len(shards) == (workers if is_sharded else 0)
    assert_close(averaged(run), unbroken, rtol=0, atol=1e-5)
    stored = Path(run.home.store().path).glob("trajectories/*/*/*/*/*")
    assert {path.suffix for path in stored} == {".safetensors", ".json"}


@pytest.mark.slow
def test_a_damaged_shard_falls_back_a_checkpoint_and_every_stage_reads_the_rest(tmp_path):
    ema = "average={last: null, ema: true}"
    unbroken = averaged(run_of(tmp_path / "unbroken", 1, "none", 15, ema))
    first = run_of(tmp_path / "sharded", 2, "full", 10, ema)
    first.until("train")
    (shard,) = Path(first.home.store().path).glob("trajectories/*/states/*10/*/optimizer.*1.safe*")
    shard.write_bytes(shard.read_bytes()[:-4] + b"oops")

    run = run_of(tmp_path / "sharded", 2, "full", 15, ema)
    run.until("evaluate")
    assert "carrying on from step 5" in run.live.notes
    assert_close(averaged(run), unbroken, rtol=0, atol=1e-5)
