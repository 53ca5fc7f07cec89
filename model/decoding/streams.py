"""Batches side by side on a CPU, whose cores share a search's small products badly."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")
MOST_STREAMS = 4  # more would mostly wait for Python's lock


def side_by_side(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`map`, with PyTorch's threads divided among a few streams."""
    threads = torch.get_num_threads()
    streams = min(threads, len(items), MOST_STREAMS)
    if streams < 2 or torch.is_autocast_enabled("cpu"):  # which other threads would not inherit
        return list(map(function, items))

    def take_share() -> None:
        torch.get_num_threads()  # a thread's first call sets its count, and would undo ours
        torch.set_num_threads(threads // streams)

    try:
        with ThreadPoolExecutor(streams, initializer=take_share) as pool:
            return list(pool.map(function, items))
    finally:
        torch.set_num_threads(threads)  # for threads that start later
