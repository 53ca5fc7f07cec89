"""`attnflow doctor`. A store that one node lacks is in cluster/test_hosts.py."""

import subprocess
import sys

import pretrained
import pytest
import torch
from commands import SMALL, Workplace

from attnflow.infra.home import Home
from attnflow.infra.processes import free_port
from attnflow.model.training import throughput
from attnflow.pipelines.diagnostics.rehearsal import rehearsal_of, rehearse
from attnflow.pipelines.recipe.loading import load_recipe

PHANTOM_GPU = {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}'}
without_a_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")


def verdicts(result):
    return {check["name"]: check["ok"] or check["detail"] for check in result["checks"]}


def test_prefect_is_imported_only_once_its_address_is_known():
    """Or else its client would start a temporary server, and the check would be of that."""
    code = "import sys, attnflow.pipelines.cli.doctor; sys.exit('prefect' in sys.modules)"
    assert subprocess.call([sys.executable, "-P", "-c", code]) == 0


@pytest.mark.slow
def test_a_plain_machine_passes_and_gets_a_speed(tmp_path):
    with Workplace(tmp_path) as place:
        result = place.run("doctor", "compute.workers=2")
        assert not place.processes()
    assert set(verdicts(result).values()) == {True} and len(result["checks"]) == 10
    assert result["tokens_per_second"] > result["target_tokens_per_second"] > 0
    assert "B/s for each worker" in place.errors and len(place.errors.splitlines()) == 10


@pytest.mark.slow
def test_a_recipes_own_model_is_timed_from_its_config_alone(tmp_path):
    parent = pretrained.make("llama", tmp_path / "parent")
    (parent / "model.safetensors").unlink()
    recipe = tmp_path / "tuned.yaml"
    recipe.write_text(
        "data: {source: en, target: de, train: 'synthetic://demo/train.{lang}'}\n"
        f"finetune: {{model: {parent}, lora: {{rank: 2}}}}"
    )
    with Workplace(tmp_path) as place:
        result = place.run("doctor", str(recipe), "compute.workers=2", "compute.sharding=full")
    assert set(verdicts(result).values()) == {True} and result["tokens_per_second"] > 0
    assert "2 sharded workers" in place.errors and "the model of tuned, with 0.0" in place.errors


@pytest.mark.slow
@pytest.mark.parametrize("task", ["language_model", "masked_lm", "classify", "summarize"])
def test_the_model_of_any_task_can_be_timed(task, tmp_path, monkeypatch):
    monkeypatch.setattr(throughput, "SECONDS", 0)
    recipe = load_recipe({"task": task, "data": {"train": "https://example.org/text"}}, SMALL)
    rehearsal = rehearsal_of(recipe, Home(tmp_path))
    assert rehearsal.backend.shape == recipe.model
    assert rehearse(rehearsal, recipe.compute, torch.device("cpu")).target_tokens_per_second > 0


@pytest.mark.slow
@without_a_gpu
def test_a_gpu_that_pytorch_cannot_use_and_servers_that_are_down_are_named(tmp_path):
    nowhere = f"http://127.0.0.1:{free_port()}"
    servers = {"MLFLOW_TRACKING_URI": nowhere, "PREFECT_API_URL": f"{nowhere}/api"}
    with Workplace(tmp_path, **servers, **PHANTOM_GPU) as place:
        result = place.run("doctor", status=1)
    failed = {name: why for name, why in verdicts(result).items() if why is not True}
    assert failed.keys() == {"MLflow", "Prefect", "devices"} and result["tokens_per_second"] > 0
    assert f"MLFLOW_TRACKING_URI: no answer from {nowhere}" in failed["MLflow"]
    assert f"PREFECT_API_URL: no answer from {nowhere}" in failed["Prefect"]
    assert "that PyTorch cannot use" in failed["devices"] and "Install" in failed["devices"]


@pytest.mark.slow
@without_a_gpu
def test_such_a_gpu_ends_a_run_with_the_cause_and_the_cpu_is_the_way_on(tmp_path):
    with Workplace(tmp_path, **PHANTOM_GPU) as place:
        assert "Install" in place.run("run", "demo", "compute.device=cuda", status=2)["error"]
        assert not place.records()
        error = place.run("run", "demo", *SMALL, "--until", "ingest", status=2)["error"]
        assert "Ray counts GPUs on 127.0.0.1" in error and "compute.device=cpu" in error
        place.run("retry", "demo", "compute.device=cpu")
