"""Where a training worker begins. The flow's process can name this without importing PyTorch."""

from typing import TYPE_CHECKING

from .job import Job

if TYPE_CHECKING:
    import torch


def start_worker(job: Job, device: "torch.device") -> None:
    """Import the training code, and do this worker's part of the job on a device."""
    from .worker import work

    work(job, device)
