"""Choosing whether to shard a training, and the size of its micro-batches, from their memory."""

import math
from bisect import bisect_right
from dataclasses import dataclass

from ..training.hardware import MOST_MICRO_BATCH_TOKENS
from .memory import Memory, worker_memory
from .workload import Devices, Workload

# With smaller micro-batches than this, a device idles more than sharding would cost it.
EFFICIENT_TOKENS = {"cpu": 256, "cuda": 1024}
# The rest is left for the allocator's gaps, and for batches that are unlike the mean.
USABLE_SHARE = 0.85
# A large model's matrices keep a CPU busy with few tokens, so more activations would gain little.
LARGE_MODEL = 500_000_000  # parameters
LARGE_MODELS_ACTIVATIONS = 700_000_000  # bytes, with the logits


@dataclass(frozen=True)
class Placement:
    """How a training is laid out on its workers, and what each of them then needs."""

    devices: Devices
    sharded: bool
    micro_batch_tokens: int
    memory: Memory

    @property
    def fits(self) -> bool:
        """Whether the estimated peak is within what each worker has."""
        return self.memory.total + self.memory.mapped / self.devices.workers <= self.devices.free

    @property
    def cannot_fit(self) -> bool:
        """Whether even the counted part of the memory is too much, which is grounds to refuse."""
        return self.memory.certain > self.devices.memory


def place(workload: Workload, devices: Devices) -> Placement:
    """Return the layout that a training takes on these devices, whether it fits them or not."""
    sharded = _is_sharded(workload, devices)
    tokens = workload.micro_batch_tokens or _largest_micro_batch(workload, devices, sharded)
    memory = worker_memory(workload, devices, sharded=sharded, micro_batch_tokens=tokens)
    return Placement(devices, sharded, tokens, memory)


def _is_sharded(workload: Workload, devices: Devices) -> bool:
    """Return whether to shard. `auto` does if a whole copy leaves too little room, and it helps."""
    if devices.workers == 1 or workload.sharding == "none":
        return False
    if workload.sharding == "full":
        return True
    tokens = workload.micro_batch_tokens or EFFICIENT_TOKENS[devices.kind]
    whole = worker_memory(workload, devices, sharded=False, micro_batch_tokens=tokens)
    divided = worker_memory(workload, devices, sharded=True, micro_batch_tokens=tokens)
    return whole.total > USABLE_SHARE * devices.free and divided.total < whole.total


def _largest_micro_batch(workload: Workload, devices: Devices, sharded: bool) -> int:
    """Return the most tokens a side that have room, and at least those of one example."""

    def peak(tokens: int) -> int:
        return worker_memory(workload, devices, sharded=sharded, micro_batch_tokens=tokens).total

    most = MOST_MICRO_BATCH_TOKENS[devices.kind]
    sizes = range(min(most, math.ceil(workload.lengths.longer_side)), most + 1)
    smallest_peak = peak(sizes[0])
    # Where the weights alone pass the usable share, the micro-batch gets half of what is left.
    budget = max(USABLE_SHARE * devices.free, (smallest_peak + devices.free) / 2)
    if devices.kind == "cpu" and workload.outline.parameters > LARGE_MODEL:
        budget = min(budget, peak(0) + LARGE_MODELS_ACTIVATIONS)
    with_room = bisect_right(sizes, budget, key=peak)
    return sizes[max(0, with_room - 1)]
