"""Whether PyTorch can use the GPUs that Ray counts. Ray asks only the driver."""

import sys

from ... import InputError

TO_THE_CPU = "Or set compute.device=cpu."


def usable_gpus(counted: int = 1) -> list[str]:
    """The names of this machine's GPUs, once each has run a kernel. There must be so many."""
    import torch

    build = f"PyTorch {torch.__version__}"
    if sys.platform == "darwin":
        raise InputError("attnflow does not train on Apple's GPUs. Set compute.device=cpu.")
    if not (torch.version.cuda or torch.version.hip):
        raise InputError(
            f"{build} has no CUDA, which GPUs need. Install a CUDA build. {TO_THE_CPU}"
        )
    try:
        torch.cuda.init()  # type: ignore[no-untyped-call]
        for index in range(torch.cuda.device_count()):
            torch.ones(8, device=f"cuda:{index}").sum().item()
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[0].partition(". ")[0].rstrip(".")
        if "out of memory" not in cause and "busy" not in cause:  # another job's, for now
            raise InputError(
                f"{build} for CUDA {torch.version.cuda} cannot run on GPUs here: {cause}. "
                "Install the build that suits the card and the driver that `nvidia-smi` shows, or "
                f"a newer driver. {TO_THE_CPU}"
            ) from None
    if (found := torch.cuda.device_count()) < counted:
        raise InputError(
            f"{build} finds {found} of them. Start Ray with that --num-gpus, or correct "
            "CUDA_VISIBLE_DEVICES."
        )
    return [torch.cuda.get_device_name(index) for index in range(found)]
