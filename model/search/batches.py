"""Batches for a search that suit the model and its device, and are halved if memory runs out."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Generic, TypeVar

import torch

from ... import RunError
from ..devices import is_out_of_memory
from ..network.base import Network

BATCH_TOKENS = {"cpu": 8192, "cuda": 32_768}  # input tokens times the beam; more gain no speed
CPU_BYTES = 1_000_000_000  # for a batch, or a quarter of the weights' bytes if that is more
GPU_SHARE = 0.6  # of the card's free memory, for a batch
MOST_THREADS = 4  # More would mostly wait for Python's lock.
LARGE_WEIGHTS = 1_000_000_000  # bytes; from here on, one search keeps all cores busy

Result = TypeVar("Result")


def cpu_batch_bytes(weight_bytes: int) -> int:
    """Return the memory that a batch may take on a CPU, beside weights of so many bytes.

    It does not depend on the machine, so that the same text gets the same batches everywhere.
    """
    return max(CPU_BYTES, weight_bytes // 4)


def batches_by_length(
    networks: Sequence[Network], lengths: Sequence[int], width: int, extra_tokens: int
) -> list[list[int]]:
    """Group the indices of sources of like length into batches that fit, the longest first.

    Each source has `width` hypotheses, which may be `extra_tokens` longer than it is.
    """
    most_tokens = BATCH_TOKENS[networks[0].device.type]
    most_bytes = _batch_bytes(networks)
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    batches = []
    while order:
        length = lengths[order[0]]
        needed = sum(
            network.hypothesis_bytes(length, length + extra_tokens) for network in networks
        )
        hypotheses = min(most_tokens // length, most_bytes // needed)
        size = max(1, hypotheses // width)
        batches.append(order[:size])
        order = order[size:]
    return batches


def _batch_bytes(networks: Sequence[Network]) -> int:
    """Return the memory that a batch may take on the networks' device."""
    device = networks[0].device
    if device.type == "cpu":
        return cpu_batch_bytes(_weight_bytes(networks))
    free, _ = torch.cuda.mem_get_info(device)
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(GPU_SHARE * (free + cached))


def _weight_bytes(networks: Sequence[Network]) -> int:
    """Return the bytes of all the networks' parameters."""
    return sum(weight.nbytes for network in networks for weight in network.parameters())


class Halving(Generic[Result]):
    """A function of a batch of indices, which is run on smaller parts once memory has run out."""

    def __init__(self, run: Callable[[list[int]], list[Result]]) -> None:
        self.run = run
        self.share = 1.0  # of a batch, in each part; later batches need not find it again

    def __call__(self, batch: list[int]) -> list[Result]:
        """Return a result for each index. Raises RunError if even one alone does not fit."""
        results: list[Result] = []
        while len(results) < len(batch):
            size = max(1, int(self.share * len(batch)))
            part = batch[len(results) : len(results) + size]
            try:
                results += self.run(part)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if len(part) == 1:
                    raise RunError(
                        "Out of memory with one text at a time. Lower decode.beam, or use a "
                        "device with more memory."
                    ) from None
                self.share = len(part) / len(batch) / 2
        return results


def run_batches(
    networks: Sequence[Network], run: Callable[[list[int]], list[Result]], batches: list[list[int]]
) -> list[Result]:
    """Run a search on each batch of indices, and return the results in the order of the indices."""
    halving = Halving(run)
    threads = min(_most_threads(networks), len(batches))
    if threads > 1:
        results = _map_on_threads(halving, batches, threads)
    else:
        results = list(map(halving, batches))
    by_index = dict(zip(chain(*batches), chain(*results), strict=True))
    return [by_index[index] for index in range(len(by_index))]


def _most_threads(networks: Sequence[Network]) -> int:
    """Return how many batches may run side by side.

    A CPU's cores share one search's small matrix products badly.
    """
    is_on_cpu = networks[0].device.type == "cpu"
    if not is_on_cpu or torch.is_autocast_enabled("cpu"):  # Other threads would not inherit it.
        return 1
    are_thread_safe = all(network.is_thread_safe for network in networks)
    if not are_thread_safe or _weight_bytes(networks) >= LARGE_WEIGHTS:
        return 1
    return min(torch.get_num_threads(), MOST_THREADS)


def _map_on_threads(
    run: Callable[[list[int]], list[Result]], batches: list[list[int]], threads: int
) -> list[list[Result]]:
    """Run batches side by side on a few threads, among which PyTorch's cores are divided."""
    cores = torch.get_num_threads()

    def take_share_of_cores() -> None:
        torch.get_num_threads()  # A thread's first call sets its count, and would undo ours.
        torch.set_num_threads(cores // threads)

    try:
        with ThreadPoolExecutor(threads, initializer=take_share_of_cores) as pool:
            return list(pool.map(run, batches))
    finally:
        torch.set_num_threads(cores)  # for threads that start later
