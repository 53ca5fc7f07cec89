"""Whether PyTorch can use the GPUs that Ray counts. Ray asks only the driver."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ... import InputError

TO_THE_CPU = "To use the CPU, set compute.device=cpu."


class Gpu(NamedTuple):
    """A GPU's model name, its UUID, and its id in Ray."""

    name: str
    uuid: str  # the same in every process, whatever CUDA_VISIBLE_DEVICES is
    ray_id: str  # what Ray calls it on its node


def require_cuda() -> None:
    """Raise InputError unless PyTorch can start CUDA. This takes no memory on any GPU."""
    import torch

    if sys.platform == "darwin":
        raise InputError("attnflow does not train on Apple's GPUs. Set compute.device=cpu.")
    if not (torch.version.cuda or torch.version.hip):
        raise InputError(
            f"PyTorch {torch.__version__} has no CUDA, which GPUs need. Install a CUDA build. "
            f"{TO_THE_CPU}"
        )
    with _explaining_cuda_errors():
        torch.cuda.init()  # type: ignore[no-untyped-call]


def usable_gpus(counted: int) -> list[Gpu]:
    """Run a kernel on each of the `counted` GPUs that Ray sees on this machine, and list them.

    Raise InputError if PyTorch finds fewer, or cannot use one.
    """
    import torch

    require_cuda()
    found = torch.cuda.device_count()
    if found < counted:
        raise InputError(
            f"PyTorch {torch.__version__} finds {found} of them. Start Ray with that --num-gpus, "
            f"or correct CUDA_VISIBLE_DEVICES. {TO_THE_CPU}"
        )
    variable = "HIP_VISIBLE_DEVICES" if torch.version.hip else "CUDA_VISIBLE_DEVICES"
    visible = os.environ.get(variable)
    gpus = []
    for index in range(counted):
        with _explaining_cuda_errors():
            torch.ones(8, device=f"cuda:{index}").sum().item()
        ray_id = visible.split(",")[index] if visible else str(index)
        card = torch.cuda.get_device_properties(index)
        uuid = ray_id if ray_id.startswith("MIG-") else str(card.uuid)  # MIG divides one card
        gpus.append(Gpu(card.name, uuid, ray_id))
    return gpus


@contextmanager
def _explaining_cuda_errors() -> Iterator[None]:
    """Turn a CUDA error in the block into an InputError with advice. A busy GPU is no error."""
    import torch

    try:
        yield
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[0].partition(". ")[0].rstrip(".")
        if "out of memory" not in cause and "busy" not in cause:
            raise InputError(
                f"PyTorch {torch.__version__} for CUDA {torch.version.cuda} cannot run on GPUs "
                f"here: {cause}. Install the build that suits the card and the driver that "
                f"`nvidia-smi` shows, or a newer driver. {TO_THE_CPU}"
            ) from None
