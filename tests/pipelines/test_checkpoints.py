import errno
import os
from pathlib import Path

import pytest
import tiny

from attnflow.infra.storage.folder import Folder
from attnflow.pipelines.training.checkpoints import WEIGHTS, CheckpointManager

pytestmark = pytest.mark.usefixtures("one_thread")

KEEP = {"keep_last": 2, "keep_best": 1}


class Saving(tiny.Hooks):
    def __init__(self, trajectory, earlier, stop_at):
        super().__init__(stop_at)
        self.trajectory, self.earlier = trajectory, earlier

    def log(self, step, kind, values):
        self.trajectory.log(step, kind, values)

    def save(self, trainer):
        self.earlier = self.trajectory.save(trainer.snapshot(), self.earlier, trainer.settings)


def train(trajectory, stop_at=None, **changes):
    """Returns the step that it began at, and the weights that averaging would get."""
    trainer, earlier = tiny.trainer(tiny.model(dropout=0.1), **KEEP | changes), {}
    if checkpoint := trajectory.newest(trainer.settings):
        checkpoint.load_into(trainer)
        earlier = checkpoint.names()
    began = trainer.progress.step
    tiny.fit(
        trainer, Saving(trajectory, earlier, stop_at), lambda t: {"loss": abs(t.progress.step - 6)}
    )
    end = trajectory.newest(trainer.settings)
    return began, {
        step: end.weights[step].read(WEIGHTS) for step in end.progress.kept(trainer.settings)
    }


@pytest.fixture
def trajectory(tmp_path):
    return CheckpointManager(Folder.at(tmp_path / "trajectory"))


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(CheckpointManager(Folder.at(tmp_path_factory.mktemp("unbroken"))), steps=30)[1]


def stored_weights(trajectory):
    return [int(name[:9]) for name in (trajectory.folder / "weights").children()]


def test_two_checkpoints_can_resume_and_only_needed_weights_stay(trajectory):
    assert list(train(trajectory, steps=30)[1]) == [5, 25, 30]  # the best, and the last two
    assert trajectory.steps() == [25, 30]
    assert stored_weights(trajectory) == [5, 20, 25, 30]  # a resume from 25 would need 20


def test_where_earlier_runs_stopped_or_ended_changes_nothing(trajectory, unbroken):
    train(trajectory, steps=6)  # off the grid, and the best of all
    train(trajectory, steps=30, stop_at=17)
    assert train(trajectory, steps=30) == (17, unbroken)
    points = trajectory.points(tiny.trainer(steps=30).settings, 30, set())
    assert [point.step for point in points if point.name == "valid/loss"] == [5, 10, 15, 20, 25, 30]


def test_a_shorter_run_leaves_a_longer_one_whole(trajectory, unbroken):
    train(trajectory, steps=30)
    assert train(trajectory, steps=12)[0] == 0
    assert train(trajectory, steps=30) == (30, unbroken)


@pytest.mark.parametrize("pattern", ["weights/*20-*/*/weights*", "states/*20/*/optimizer*"])
def test_a_damaged_last_checkpoint_falls_back_to_the_one_before(trajectory, unbroken, pattern):
    train(trajectory, steps=20)
    (path,) = Path(trajectory.folder.path).glob(pattern)
    path.write_bytes(path.read_bytes()[:-4] + b"oops")
    assert train(trajectory, steps=30) == (15, unbroken)


@pytest.mark.parametrize("writes", range(6))
def test_a_save_that_fails_halfway_loses_nothing(trajectory, unbroken, writes, monkeypatch):
    train(trajectory, steps=10)
    left = iter(range(writes))

    def sync(descriptor):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", sync)
        train(trajectory, steps=30)
    assert {5, 10} <= set(stored_weights(trajectory))
    assert train(trajectory, steps=30) == (10, unbroken)


@pytest.mark.parametrize("content", [b"", b'{"step": 1', b'{"step": 1}\xbb'])
def test_a_status_a_point_or_samples_that_do_not_parse_count_as_absent(trajectory, content):
    settings = tiny.trainer(tiny.model(), log_every=1, checkpoint_every=1).settings
    for name in ("status", "curves/000000001-train", "samples/000000001"):
        trajectory.folder.write(name, content)
    assert trajectory.status() == {}
    assert not [*trajectory.points(settings, 1, set()), *trajectory.samples(settings, 1)]
