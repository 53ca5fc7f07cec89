"""Averaging of checkpoints (section 6.1)."""

from collections.abc import Sequence

from .weights import NamedTensors, Weights


def average(checkpoints: Sequence[Weights]) -> NamedTensors:
    """Yield the mean of each tensor of the checkpoints. Whole numbers come from the last one."""
    for name, last in checkpoints[-1].items():
        if last.is_floating_point():
            total = last.new_zeros(last.shape).double()
            for checkpoint in checkpoints:
                total += checkpoint[name]
            yield name, total.div_(len(checkpoints)).to(last.dtype)
        else:
            yield name, last
