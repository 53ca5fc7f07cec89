"""A machine's GPU is never passed over in silence. A script stands in for `nvidia-smi`."""

import os
from unittest import mock

import pytest
import tiny
import torch

import attnflow
from attnflow import InputError
from attnflow.infra.cluster.gpus import Gpu, usable_gpus
from attnflow.model import devices

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")

CARD = "GPU 0: NVIDIA H100 (UUID: GPU-5d5ba0d6)", 0
MISMATCH = "Failed to initialize NVML: Driver/library version mismatch", 18
NO_DRIVER = "NVIDIA-SMI has failed because it could not communicate with the NVIDIA driver.", 9
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 11040). Please update."


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    def install(output, status):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{output}'\nexit {status}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(devices, "PCI_DEVICES", tmp_path / "pci")
    monkeypatch.setattr(torch.version, "cuda", None)
    return install


@pytest.mark.parametrize(
    ("answer", "cause"),
    [(CARD, "NVIDIA H100, but PyTorch"), (MISMATCH, "Driver/library version mismatch")],
)
def test_a_run_is_refused_with_the_cause_unless_it_asks_for_the_cpu(
    command, nvidia_smi, answer, cause
):
    nvidia_smi(*answer)
    error = command("run", "demo", "--dry-run", status=2).err
    assert cause in error and "compute.device=cpu" in error
    command("run", "demo", "compute.device=cpu", "--dry-run")


@pytest.fixture
def model(tmp_path):
    network = tiny.model(400)
    folder = tiny.folder(network)
    (tmp_path / "model").mkdir()
    folder.save(tmp_path / "model")
    return tmp_path / "model"


def test_a_model_takes_the_cpu_only_when_that_is_asked_for(command, model, nvidia_smi, monkeypatch):
    nvidia_smi(*CARD)
    assert "has no CUDA" in command("translate", model, "The dog.", status=2).err
    with pytest.raises(InputError, match="CUDA_VISIBLE_DEVICES="):
        attnflow.load(model)
    assert attnflow.load(model, device="cpu").model.device.type == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    command("translate", model, "The dog.")


def test_a_driver_that_is_too_old_is_named(nvidia_smi, monkeypatch):
    nvidia_smi(*CARD)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "init", mock.Mock(side_effect=RuntimeError(OLD_DRIVER)))
    with pytest.raises(InputError, match=r"for CUDA 13\.0 cannot use it: .* too old \(found"):
        devices.default_device()


def test_a_missing_driver_is_a_fault_only_where_there_is_a_card(nvidia_smi, tmp_path):
    nvidia_smi(*NO_DRIVER)
    assert devices.default_device() == "cpu"
    (card := tmp_path / "pci/0000:01:00.0").mkdir(parents=True)
    (card / "vendor").write_text("0x10de\n")
    (card / "class").write_text("0x030200\n")
    with pytest.raises(InputError, match="could not communicate"):
        devices.default_device()


@pytest.mark.parametrize("status", [0, 6])
def test_a_job_that_was_given_no_gpu_takes_the_cpu(nvidia_smi, status):
    nvidia_smi("No devices were found", status)
    assert devices.default_device() == "cpu"


def test_a_gpu_is_known_by_its_uuid_whatever_its_number(monkeypatch):
    def properties(index):
        card = mock.Mock(uuid=f"uuid of the visible card {index}")
        card.name = "H100"
        return card

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,1")
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch, "ones", mock.Mock())
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", properties)
    assert usable_gpus(2) == [
        Gpu("H100", "uuid of the visible card 0", "3"),
        Gpu("H100", "uuid of the visible card 1", "1"),
    ]
