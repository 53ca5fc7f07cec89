import signal
from pathlib import Path

import pytest
from commands import Workplace, curve, mlflow_client, wait_until
from fault_campaign import SHARDED, Campaign

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def campaign(tmp_path_factory):
    return Campaign(tmp_path_factory.mktemp("campaign"))


def test_a_run_outlives_the_deaths_of_ray_the_command_and_a_worker(campaign):
    kills = [
        ("clean", 0.3, "raylet"),
        ("train", 0.1, "command and flow"),
        ("checkpoint", 0, "worker"),
    ]
    assert campaign.trial("trial", kills)[-1] == "ray::RayTrainWorker in checkpoint: status 0"


def test_a_sharded_run_outlives_the_deaths_of_the_command_and_of_a_worker_that_is_saving(tmp_path):
    campaign = Campaign(tmp_path, *SHARDED)
    assert "sharded over 2 workers" in Workplace(tmp_path / "unbroken").errors
    kills = [("train", 0.7, "command and flow"), ("checkpoint", 0, "worker")]
    assert campaign.trial("trial", kills)[-1] == "ray::RayTrainWorker in checkpoint: status 0"


def test_sigterm_to_every_process_saves_and_two_commands_then_train_only_once(campaign):
    with Workplace(campaign.folder / "unbroken") as place:  # its data stages are cached
        command = place.start(*campaign.command, "--rerun", "train")
        wait_until(lambda: place.processes("ray::RayTrainWorker"))
        wait_until(lambda: list(place.home.glob("store/trajectories/*/curves/*")), every=0.005)
        for process in place.processes():
            process.send_signal(signal.SIGTERM)
        assert command.wait(120) == 75, place.errors
        assert "saved at step" in place.errors and not place.processes()
        stopped = place.run("status")["runs"][-1]
        assert (stopped["state"], stopped["stages"]["train"]["state"]) == ("stopped", "stopped")

        place.run("retry", stopped["name"], "train.steps=5", status=2)
        rival = place.start(*campaign.command, "--json")
        retried = place.run("retry", stopped["run_id"], "compute.restarts=1")
        assert rival.wait(300) == 0 and not place.processes()
        assert sorted(r["stages"]["train"]["state"] for r in place.records()[-2:]) == [
            "cached",
            "ran",
        ]
        assert Path(retried["model"], "model.safetensors").read_bytes() == campaign.bits
        losses = curve(mlflow_client(place.home), stopped["run_id"], "train/loss")
        assert [step for step, _ in losses] == list(range(1, 61))
