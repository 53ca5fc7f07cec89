"""A training that cannot go on from the stored checkpoints says why, with no false alarm."""

from pathlib import Path

import pytest
import tiny
from test_checkpoints import KEEP, train

from attnflow.infra.storage.folder import Folder
from attnflow.pipelines.training.checkpoints import WEIGHTS, CheckpointManager
from attnflow.pipelines.training.trajectories import why_none_resumes


@pytest.fixture
def paused(tmp_path):
    manager = CheckpointManager(Folder.at(tmp_path))
    train(manager, stop_at=25, steps=30)
    return manager


def reason(manager, **changes):
    settings = tiny.trainer(tiny.model(), **KEEP | changes).settings
    assert manager.newest(settings) is None
    return why_none_resumes(manager, settings)


def test_only_damaged_checkpoints_are_called_damaged(paused):
    assert reason(paused, steps=4).endswith("and this run ends at step 4")
    assert "another way of stopping or averaging" in reason(paused, steps=30, keep_last=100)
    for weights in Path(paused.folder.path).rglob(WEIGHTS):
        weights.write_bytes(b"cut short")
    assert reason(paused, steps=30) == "the stored checkpoints are damaged"
