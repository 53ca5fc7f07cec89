"""Running a function on a worker for each GPU, with nothing installed but PyTorch."""

import importlib.util
import multiprocessing
import os
import sys
import tempfile
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]


def import_checkout() -> None:
    """Make the checkout the package `attnflow`, whatever its folder is called."""
    spec = importlib.util.spec_from_file_location("attnflow", ROOT / "__init__.py")
    sys.modules["attnflow"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["attnflow"])


def on_every_card(kind: str, function: Callable[..., Any], *arguments: Any) -> list[Any]:
    """Return what `function(device, *arguments)` gives on each of at least two workers.

    `kind` is "cuda" or "cpu". Two workers share a lone GPU, over Gloo, since NCCL refuses that.
    """
    import torch

    cards = torch.cuda.device_count() if kind == "cuda" else 0
    count = max(2, cards)
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(count, context, initializer=import_checkout) as pool,
    ):
        jobs = [
            pool.submit(_work, folder, rank, count, cards, function, arguments)
            for rank in range(count)
        ]
        return [job.result() for job in jobs]


def _work(
    folder: str, rank: int, count: int, cards: int, function: Callable[..., Any], arguments: tuple
) -> Any:
    """Join the process group, on loopback alone, and call the function with this rank's device."""
    import torch
    import torch.distributed as dist

    loopback = "lo" if Path("/sys/class/net").exists() else "lo0"
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    device = torch.device("cuda", rank % cards) if cards else torch.device("cpu")
    if cards:
        torch.cuda.set_device(device)
    backend = "nccl" if cards > 1 else "gloo"
    dist.init_process_group(backend, f"file://{folder}/meet", world_size=count, rank=rank)
    try:
        result = function(device, *arguments)
    except Exception:
        # The others may be waiting for this worker. Once it has died, the pool ends them too.
        traceback.print_exc()
        os._exit(1)
    dist.barrier()
    dist.destroy_process_group()
    return result
