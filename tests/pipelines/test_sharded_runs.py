"""Sharded checkpoints: written by every worker, and resumed on any number of them."""

import errno
import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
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
from attnflow.pipelines.models.storage import read_model, read_weights
from attnflow.pipelines.recipe.loading import load_recipe
from attnflow.pipelines.stages.train import weights_at
from attnflow.pipelines.training.checkpoints import Writers
from attnflow.pipelines.training.worker import CheckpointHooks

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


def start_pickled(function, last_step):
    """Run a worker. After `last_step` it is killed, once its checkpoints have been written."""
    before_step = CheckpointHooks.before_step

    def unless_killed(hooks, trainer):
        if trainer.progress.step == last_step:
            hooks.saving.result()
            trainer.group.gather(None)
            os.kill(os.getpid(), signal.SIGKILL)
        return before_step(hooks, trainer)

    CheckpointHooks.before_step = unless_killed
    return cloudpickle.loads(function)(torch.device("cpu"))


@dataclass
class ProcessExecutor(InProcessExecutor):
    """An executor whose training workers are processes of a real Gloo group."""

    killed_after: int | None = None

    def nodes(self):
        return [{"CPU": 4}]

    def run_workers(self, function, workers, compute, scratch, poll):
        arguments = cloudpickle.dumps(function), self.killed_after
        return on_workers(workers.most, start_pickled, *arguments, seconds=600)[0]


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


def t5_small():
    """Return a recipe that tunes all of t5-small."""
    hub = pytest.importorskip("huggingface_hub")
    weights = hub.try_to_load_from_cache("google-t5/t5-small", "model.safetensors")
    if not weights:
        pytest.skip("t5-small is not in the Hugging Face cache; `make weights` fetches it")
    text = "synthetic://demo/valid.{lang}"
    return {
        "finetune": {"model": str(Path(weights).parent)},
        "data": {"source": "en", "target": "de", "train": text, "split_size": 4},
        "train": {"batch_tokens": 64, "clip_norm": 1},
    }


def our_transformer():
    """Return a recipe that trains a small Transformer."""
    text = "synthetic://demo/valid.{lang}"
    return {
        "data": {"source": "en", "target": "de", "train": text, "split_size": 4},
        "vocab": {"size": 500},
        "model": {"d_model": 64, "heads": 4, "d_ff": 96, "encoder_layers": 2, "decoder_layers": 2},
        "train": {"batch_tokens": 256},
    }


def twenty_steps(folder, recipe, workers, killed_after=None):
    """Train a recipe without dropout and with the paper's warm-up, and return the run."""
    train = "train={steps: 20, warmup_steps: 4000, checkpoint_every: 10, log_every: 1}"
    compute = f"compute={{workers: {workers}, sharding: full, threads: 1, precision: fp32}}"
    run = LocalRun(folder)
    run.recipe = load_recipe(recipe, ["name=exact", "model.dropout=0", train, compute])
    run.executor = ProcessExecutor(killed_after=killed_after)
    run.until("train")
    assert ("sharded over" in run.reports["train"].summary) == (workers > 1)
    return run


def sharded_runs(folder, recipe):
    """Yield the runs of two workers: one unbroken, and one killed and resumed on 1 and on 3."""
    yield twenty_steps(folder / "two", recipe, 2)
    with pytest.raises(BrokenProcessPool):
        twenty_steps(folder / "killed", recipe, 2, killed_after=11)
    for workers in (1, 3):
        home = shutil.copytree(folder / "killed", folder / f"on {workers}", copy_function=os.link)
        run = twenty_steps(home, recipe, workers)
        assert "carrying on from step 10" in run.live.notes
        yield run


def losses_of(run):
    return [point.value for point in run.values["train"].points() if point.name == "train/loss"]


def weights_of(run, step):
    """Return a step's weights in one array, less the biases of the keys.

    Those change no output. Their gradient is rounding alone, which Adam scales up to a full step.
    """
    weights = read_weights(run.values["train"].files, weights_at(step))
    names = sorted(name for name in weights if not name.endswith("w_k.bias"))
    return torch.cat([weights[name].flatten() for name in names])


@pytest.mark.slow
@pytest.mark.parametrize("make_recipe", [our_transformer, t5_small])
def test_two_sharded_workers_equal_one_and_so_does_a_resume_on_1_or_3(tmp_path, make_recipe):
    recipe = make_recipe()
    alone = twenty_steps(tmp_path / "one", recipe, 1)
    expected = weights_of(alone, 20)
    learnt = (expected - weights_of(alone, 10)).norm()
    for run in sharded_runs(tmp_path, recipe):
        weights = weights_of(run, 20)
        assert losses_of(run) == pytest.approx(losses_of(alone), abs=1e-5)
        assert_close(weights, expected, rtol=0, atol=1e-5)
        assert (weights - expected).norm() < 0.01 * learnt
    shutil.rmtree(tmp_path)  # The checkpoints of t5-small take gigabytes.
