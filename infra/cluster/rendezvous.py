"""The training workers' process group. PyTorch's usual rendezvous listens on every address."""

import os
import socket
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil
import ray
import ray.train
from ray.train.collective import broadcast_from_rank_zero

from .workers import Workers

if TYPE_CHECKING:
    import torch


@contextmanager
def process_group(
    workers: Workers, rendezvous: Path | None, seconds: float
) -> Iterator["torch.device"]:
    """Join this worker to the `torch.distributed` group for the block, and yield its device.

    The workers meet through a file in the folder `rendezvous`, or else over TCP. After an error the
    group is not destroyed, or the other workers would fail for that.
    """
    import torch
    import torch.distributed as dist

    device = torch.device("cpu")
    if workers.on_gpu:
        from ray.train.torch import get_device

        device = get_device()
        torch.cuda.set_device(device)
    torch.set_num_threads(workers.threads)
    context = ray.train.get_context()
    if context.get_world_size() == 1:
        yield device
        return
    timeout = timedelta(seconds=max(seconds, 60))
    store = _file_store(rendezvous) if rendezvous else _tcp_store(timeout)
    dist.init_process_group(
        "nccl" if workers.on_gpu else "gloo",
        store=store,
        timeout=timeout,
        world_size=context.get_world_size(),
        rank=context.get_world_rank(),
    )
    yield device
    dist.destroy_process_group()


def _file_store(folder: Path) -> Any:
    """Return a `FileStore` in `folder`, through which the workers of one machine meet."""
    from torch.distributed import FileStore  # type: ignore[attr-defined]

    _stay_on_loopback()
    path = broadcast_from_rank_zero(str(folder / uuid.uuid4().hex))
    return FileStore(path, ray.train.get_context().get_world_size())


def _tcp_store(timeout: timedelta) -> Any:
    """Return a `TCPStore` on the first worker, through which workers on several nodes meet.

    That worker listens on its node's address alone, and binds before it names the port.
    """
    from torch.distributed import TCPStore  # type: ignore[attr-defined]

    node = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
    family, *_, address = socket.getaddrinfo(node, 0)[0]
    host = str(address[0])
    if ip_address(host).is_loopback:
        _stay_on_loopback()
    for name, addresses in psutil.net_if_addrs().items():
        if any(entry.address == host for entry in addresses):
            # Gloo would go by the host's name, which on many systems stands for loopback.
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
    if ray.train.get_context().get_world_rank() > 0:
        host, port = broadcast_from_rank_zero(None)
        return TCPStore(host, port, timeout=timeout)
    listener = socket.create_server((host, 0), family=family)
    port = listener.getsockname()[1]
    broadcast_from_rank_zero((host, port))
    return TCPStore(host, port, is_master=True, timeout=timeout, master_listen_fd=listener.detach())


def _stay_on_loopback() -> None:
    """Tell Gloo and NCCL to use only the loopback interface."""
    loopback = "lo" if Path("/sys/class/net").exists() else "lo0"
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
