from types import SimpleNamespace

import pytest

from attnflow import Stopped
from attnflow.infra.cluster.workers import ComputeSettings
from attnflow.infra.storage.folder import Folder
from attnflow.model.settings import TrainSettings
from attnflow.pipelines.runner.stop import StopRequest
from attnflow.pipelines.training import monitor
from attnflow.pipelines.training.checkpoints import CheckpointManager


@pytest.mark.parametrize("have_begun", [True, False])
def test_a_stop_after_a_slow_start_waits_only_for_workers_that_have_begun(
    tmp_path, monkeypatch, have_begun
):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(monitor, "time", SimpleNamespace(monotonic=lambda: clock.now))
    live = SimpleNamespace(send=print, note=print, warn=print)
    stop, checkpoints = StopRequest(), CheckpointManager(Folder.at(tmp_path))
    workspace = SimpleNamespace(stage="train", stop=stop, compute=ComputeSettings(), live=live)
    job = SimpleNamespace(checkpoints=checkpoints, settings=TrainSettings())
    poll = monitor.Monitor(workspace, job, lambda *progress: None)

    clock.now = 90.0
    stop.make("Stopped by SIGTERM.")
    poll()
    assert checkpoints.stop_asked()
    clock.now += 5
    if have_begun:
        checkpoints.set_status(step=1, workers=1)
        poll()
    else:
        with pytest.raises(Stopped):
            poll()
