"""Whether a recipe's training fits this machine, and the least change with which it would."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from ... import InputError
from ...infra.home import Home
from ...model.planning.placement import place
from ...model.planning.workload import Workload
from ...model.settings import LoraSettings
from ..console.terminal import size
from ..recipe.schema import Recipe
from .hardware import local_hardware
from .refusal import refusal
from .text import TextSize
from .training import Training, training_of


def local_refusal(recipe: Recipe, home: Home) -> str | None:
    """Return why a recipe cannot be trained on this machine, or None if it may be."""
    # What is certain of the memory does not depend on the text, so none is read.
    training = training_of(recipe, home, TextSize(absent_sources=1))
    hardware = local_hardware(recipe.compute, training.model.backend.shape)
    placement = place(training.workload, hardware.devices)
    if not placement.cannot_fit:
        return None
    return refusal(training.workload, placement, training.adapt)


def fitting_workload(
    recipe: Recipe, home: Home, text: TextSize, warn: Callable[[str], None]
) -> Workload:
    """Return the fullest way of fine-tuning that fits this machine, or else the smallest.

    Raises InputError if even that cannot fit, unless the run is for a cluster.
    """
    training = training_of(recipe, home, text)
    hardware = local_hardware(recipe.compute, training.model.backend.shape)
    if not hardware.is_here:
        return training.workload
    for workload in _ever_smaller(training):
        placement = place(workload, hardware.devices)
        if placement.fits:
            return workload
    if placement.cannot_fit:
        raise InputError(refusal(workload, placement, training.adapt))
    needed = size(placement.memory.total + placement.memory.mapped)
    warn(f"Even so it may not fit: a worker needs about {needed}. `attnflow plan` says for what.")
    return workload


def _ever_smaller(training: Training) -> Iterator[Workload]:
    """Yield a fine-tuning in full, with LoRA and in 4 bits, each as it is and then recomputing."""
    assert training.adapt
    choices = [None, LoraSettings()]
    if training.workload.outline.can_quantize:
        choices.append(LoraSettings(base="int4"))
    for lora in choices:
        workload = replace(training.workload, outline=training.adapt(lora))
        yield workload
        yield replace(workload, activation_checkpointing=True)
