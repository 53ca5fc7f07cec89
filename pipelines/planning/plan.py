"""The plan of a run: its memory, whether that fits, its time and its room in the store."""

import math
from dataclasses import dataclass

from ... import InputError
from ...infra.home import Home
from ...model.planning.advice import Remedy, remedies
from ...model.planning.memory import host_bytes, scoring_bytes
from ...model.planning.placement import Placement, place
from ..recipe.schema import Recipe
from .hardware import Hardware, local_hardware, named_hardware
from .refusal import refusal
from .storage import checkpoints_bytes
from .text import ASSUMED_HELD_OUT, measure_text
from .timing import Timing
from .training import Training, training_of

# The store holds each token of the text in four forms: as it came, read, cleaned and tokenized.
TEXT_BYTES_PER_TOKEN = 12


@dataclass(frozen=True)
class Plan:
    """What a run of a recipe would need on some hardware, if the store held none of it."""

    training: Training
    hardware: Hardware
    placement: Placement
    remedies: list[Remedy]  # if the training does not fit
    host_bytes: int  # of its machine's memory, for each worker on a GPU
    scoring_bytes: int  # of one device's memory, for the finished model
    training_seconds: float
    seconds: float
    store_bytes: int

    @property
    def scoring_fits(self) -> bool:
        """Whether one device holds the finished model. A CPU reads it from disk if need be."""
        devices = self.hardware.devices
        return devices.kind == "cpu" or self.scoring_bytes <= devices.memory

    @property
    def fits(self) -> bool:
        """Whether the training fits its workers, and the finished model fits one device."""
        return self.placement.fits and self.scoring_fits


def plan_run(recipe: Recipe, home: Home, gpus: str | None = None) -> Plan:
    """Return the plan for a recipe on the named GPUs, or else on this machine."""
    named = None if gpus is None else named_hardware(gpus, recipe.compute)
    training = training_of(recipe, home)
    workload = training.workload
    hardware = named or local_hardware(recipe.compute, training.model.backend.shape)
    placement = place(workload, hardware.devices)
    timing = _timing(recipe, training, hardware)
    training_seconds = _training_seconds(recipe, training, placement, timing)
    return Plan(
        training=training,
        hardware=hardware,
        placement=placement,
        remedies=[] if placement.fits else remedies(workload, hardware.devices, training.adapt),
        host_bytes=host_bytes(workload, hardware.devices, sharded=placement.sharded),
        scoring_bytes=scoring_bytes(workload.outline, hardware.devices),
        training_seconds=training_seconds,
        seconds=timing.rest + training_seconds,
        store_bytes=_store_bytes(recipe, training),
    )


def plan_dry_run(recipe: Recipe, home: Home) -> Plan:
    """Return the plan for this machine, or raise InputError where a run on it would be refused.

    A recipe with several workers, on a machine with no GPU, is taken to be meant for another.
    """
    plan = plan_run(recipe, home)
    devices = plan.hardware.devices
    is_meant_for_here = plan.hardware.is_here and (devices.kind == "cuda" or devices.workers == 1)
    if is_meant_for_here and plan.placement.cannot_fit:
        raise InputError(refusal(plan.training.workload, plan.placement, plan.training.adapt))
    return plan


def _timing(recipe: Recipe, training: Training, hardware: Hardware) -> Timing:
    """Return the seconds of one pass over the text, and of all that is not training."""
    workload = training.workload
    settings = workload.settings
    sizes = {}
    for name, sources in recipe.data.sets.items():
        if name != "train":
            text = measure_text(recipe, sources)
            sizes[name] = text.examples + ASSUMED_HELD_OUT * text.absent_sources
    for name in recipe.data.split_off:
        sizes[name] = min(recipe.data.split_size, training.examples // 20)
    validations = math.ceil(settings.steps / settings.checkpoint_every)
    scored_models = 2 if recipe.finetune.model else 1  # A parent is scored too.
    return Timing.of(
        hardware.machine(),
        workload.outline,
        recipe.as_task().scoring_beam(recipe.decode),
        workload.lengths,
        max(1, training.examples),
        greedy=validations * min(sizes["valid"], settings.valid_sentences),
        searched=scored_models * sum(sizes.values()),
        sampled_softmax=settings.sampled_softmax,
    )


def _training_seconds(
    recipe: Recipe, training: Training, placement: Placement, timing: Timing
) -> float:
    """Return the seconds of all the steps, with those of any pre-training."""
    workload = training.workload
    settings = workload.settings
    epoch_tokens = max(1, training.examples) * workload.lengths.longer_side
    # A batch is never larger than the text.
    tokens = settings.steps * min(settings.batch_tokens, epoch_tokens) * workload.passes
    tokens += recipe.pretrain.steps * recipe.pretrain.batch_tokens
    seconds = timing.epoch * tokens / epoch_tokens
    if workload.recomputes:
        seconds *= 4 / 3  # The forward pass is a third of a step, and runs twice.
    share = workload.share_of(placement.devices.workers)
    passes = settings.steps * math.ceil(share / placement.micro_batch_tokens)
    return max(seconds, passes * timing.shortest_pass)


def _store_bytes(recipe: Recipe, training: Training) -> int:
    """Return the most bytes that a run stores: its checkpoints, its models and its text."""
    workload = training.workload
    outline = workload.outline
    total = checkpoints_bytes(outline.checkpointed, workload.settings)
    if recipe.pretrain.steps:
        total += checkpoints_bytes(outline.checkpointed, recipe.for_pretraining().train)
    models = 2 + len(recipe.export.each())  # The finished one is in the store, and in MLflow.
    if recipe.finetune.model:
        models += 1
    total += models * outline.model_bytes
    return total + round(TEXT_BYTES_PER_TOKEN * training.examples * sum(workload.lengths))
