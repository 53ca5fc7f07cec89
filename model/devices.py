"""The device for a model when the user names none, and what a device can do."""

import os
import shutil
import subprocess
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from .. import InputError

if TYPE_CHECKING:
    import torch

WAY_TO_THE_CPU = (
    'To use the CPU, put CUDA_VISIBLE_DEVICES= before the command, or in Python pass device="cpu".'
)
# Exit statuses of nvidia-smi: it finds no GPU, or it finds no driver or none of its library.
NO_DEVICES = 6
NO_DRIVER = (9, 12)
PCI_DEVICES = Path("/sys/bus/pci/devices")
NVIDIA_VENDOR = "0x10de"
DISPLAY_CLASS = "0x03"
BF16_INSTRUCTIONS = ("amx_bf16", "avx512_bf16", "bf16")  # The last are ARM's.


def default_device() -> str:
    """Return `cuda` or `cpu`. Raise InputError if the machine has a GPU that PyTorch cannot use."""
    import torch

    if torch.cuda.is_available():
        return "cuda"
    if problem := gpu_problem():
        raise InputError(f"{problem} {WAY_TO_THE_CPU}")
    return "cpu"


def is_fast_in(dtype: "torch.dtype", device: "torch.device") -> bool:
    """Return whether a device has instructions of its own for matrix products in a dtype."""
    import torch

    if device.type == "cuda":
        generation, _ = torch.cuda.get_device_capability(device)
        return generation >= {torch.bfloat16: 8, torch.float16: 7}.get(dtype, 0)
    if device.type == "cpu" and dtype == torch.bfloat16:
        capabilities = torch.cpu.get_capabilities()
        return any(capabilities.get(name) for name in BF16_INSTRUCTIONS)
    return device.type != "cpu" or dtype != torch.float16


def is_out_of_memory(error: RuntimeError) -> bool:
    """Return whether an error says that a GPU or the CPU has run out of memory."""
    import torch

    return isinstance(error, torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error)


def gpu_problem() -> str | None:
    """Say why PyTorch cannot use this machine's NVIDIA GPU; None if it can or there is none."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")
    program = shutil.which("nvidia-smi")
    if is_hidden or program is None:
        return None
    listing = subprocess.run([program, "-L"], capture_output=True, text=True, check=False)
    if listing.returncode == NO_DEVICES:
        return None
    if listing.returncode in NO_DRIVER and not _has_nvidia_card():  # only the program is here
        return None
    first_line = (listing.stdout + listing.stderr).strip().partition("\n")[0]
    if listing.returncode:
        return (
            f"This machine's NVIDIA driver does not work: {first_line.rstrip('.')}. After an "
            "update of the driver, restart the machine."
        )
    if not first_line.startswith("GPU "):
        return None
    cause = _why_cuda_does_not_start()
    if cause is None:
        return None
    card = first_line.partition(" (UUID")[0]
    return f"This machine has {card}, but {cause}"


def _has_nvidia_card() -> bool:
    """Return whether an NVIDIA graphics card is on the PCI bus, with or without a driver."""
    return any(
        vendor.read_text().startswith(NVIDIA_VENDOR)
        and vendor.with_name("class").read_text().startswith(DISPLAY_CLASS)
        for vendor in PCI_DEVICES.glob("*/vendor")
    )


def _why_cuda_does_not_start() -> str | None:
    """Try to start CUDA, and return the cause of its failure with advice, or None if it starts."""
    import torch

    build = f"PyTorch {torch.__version__}"
    if not (torch.version.cuda or torch.version.hip):
        return f"{build} has no CUDA. Install a CUDA build."
    try:
        with warnings.catch_warnings(action="ignore"):  # they repeat the error
            torch.cuda.init()  # type: ignore[no-untyped-call]
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[0].partition(". ")[0].rstrip(".")
        return (
            f"{build} for CUDA {torch.version.cuda} cannot use it: {cause}. Install the build that "
            "suits the card and the driver, or a newer driver."
        )
    return None
