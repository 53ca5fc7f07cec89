"""Runs a function on several processes that share a real Gloo process group."""

import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta

import torch
import torch.distributed as dist

from attnflow.infra.processes import collect_rarely

CONTEXT = multiprocessing.get_context("forkserver")
# Each worker would otherwise spend seconds on these imports.
CONTEXT.set_forkserver_preload(
    [
        "pytest",
        "torch._dynamo",
        "torch.distributed.fsdp",
        "attnflow.model.training.setup",
        "pyarrow",
    ]
)


def on_workers(count, function, *arguments, seconds=180):
    """Each worker's result, by rank."""
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(count, CONTEXT) as pool:
        jobs = [pool.submit(_work, folder, r, count, function, arguments) for r in range(count)]
        return [job.result(timeout=seconds) for job in jobs]


def _work(folder, rank, count, function, arguments):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if os.path.exists("/sys/class/net") else "lo0"  # noqa: PTH110
    collect_rarely()
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/meet", timedelta(seconds=120), count, rank)
    result = function(*arguments)
    dist.barrier()
    dist.destroy_process_group()
    return result
