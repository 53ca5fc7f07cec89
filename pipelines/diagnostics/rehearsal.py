"""The model that `attnflow doctor` times: a recipe's or the paper's, with random weights."""

import socket
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from ...infra.cluster.workers import ComputeSettings
from ...infra.home import Home
from ...model.backends.native.backend import NativeBackend
from ...model.description import Backend
from ...model.network.base import Network
from ...model.planning.outline import Lengths, outline_of
from ...model.settings import LoraSettings, ModelSettings, NoiseSettings, TrainSettings
from ...model.tasks import TRANSLATE, Task
from ...model.training.distributed import ProcessGroup
from ...model.training.setup import new_trainer
from ...model.training.throughput import TrainingSpeed, collate, measure, random_examples
from ...model.weights import Weights
from ..console.terminal import quantity
from ..planning.training import training_of
from ..planning.workloads import workload_of
from ..recipe.inheritance import frozen
from ..recipe.schema import Recipe
from ..training.job import trainer_options
from ..training.placement import place_on_workers

MOST_TOKENS = {"cpu": 1024, "cuda": 25_000}  # a side, for each worker
TRIAL_EXAMPLES = 32  # on which a fast path proves itself
WEIGHT_SPREAD = 0.02  # as most checkpoints start


@dataclass(frozen=True, kw_only=True)
class Rehearsal:
    """A training that the workers can make up by themselves, with no corpus and no checkpoint."""

    title: str
    backend: Backend
    vocab_size: int
    task: Task
    lengths: Lengths
    settings: TrainSettings
    has_parent: bool = False
    freeze: tuple[str, ...] = ()
    lora: LoraSettings | None = None


def rehearsal_of(recipe: Recipe | None, home: Home) -> Rehearsal:
    """Return the rehearsal of a recipe's training, or else of the paper's base model on news."""
    if recipe is None:
        return Rehearsal(
            title="the paper's base model",
            backend=NativeBackend(ModelSettings()),
            vocab_size=37_000,
            task=TRANSLATE,
            lengths=Lengths(30, 30),
            settings=TrainSettings(batch_tokens=1 << 40),  # Each worker takes the most.
        )
    training = training_of(recipe, home)
    parameters = quantity(training.workload.outline.parameters)
    task = recipe.as_task()
    labels = map(str, range(task.fewest_labels))
    return Rehearsal(
        title=f"the model of {recipe.name}, with {parameters} parameters,",
        backend=training.model.backend,
        vocab_size=training.model.vocab_size,
        task=task.configured(NoiseSettings(), labels),
        lengths=training.workload.lengths,
        settings=training.workload.settings,
        has_parent=bool(recipe.finetune.model),
        freeze=recipe.finetune.freeze,
        lora=recipe.finetune.lora,
    )


def rehearse(rehearsal: Rehearsal, compute: ComputeSettings, device: torch.device) -> TrainingSpeed:
    """Lay out the training as a run would, and time it. Every worker calls this alike."""
    workers = ProcessGroup().world_size
    tokens = min(max(1, rehearsal.settings.batch_tokens // workers), MOST_TOKENS[device.type])
    settings = replace(rehearsal.settings, batch_tokens=workers * tokens)
    labels = len(rehearsal.task.labels)
    freeze = partial(frozen, parts=rehearsal.freeze)
    count = partial(outline_of, rehearsal.backend, rehearsal.vocab_size, labels, freeze)
    workload = workload_of(count(rehearsal.lora), rehearsal.lengths, settings, compute)
    placement = place_on_workers(workload, compute, device, count if rehearsal.has_parent else None)

    examples = round(tokens / rehearsal.lengths.longer_side)
    batch = random_examples(max(1, examples), rehearsal.lengths, rehearsal.vocab_size, labels)
    parent = _random_parent(rehearsal) if rehearsal.has_parent else None
    trainer = new_trainer(
        rehearsal.backend,
        settings,
        rehearsal.vocab_size,
        device,
        task=replace(rehearsal.task, collate=collate),
        sharded=placement.sharded,
        prepare=partial(_start_from, parent, rehearsal),
        trial=batch[:TRIAL_EXAMPLES],
        **trainer_options(replace(compute, micro_batch_tokens=placement.micro_batch_tokens)),
    )
    return measure(trainer, batch)


def _random_parent(rehearsal: Rehearsal) -> Weights:
    """Return random weights in the parent's dtype, in files that each machine writes once."""
    group = ProcessGroup()
    hosts = group.gather(socket.gethostname())
    writer = hosts.index(socket.gethostname())
    written = None
    if group.rank == writer:
        labels = len(rehearsal.task.labels)
        network = outline_of(rehearsal.backend, rehearsal.vocab_size, labels).network
        written = Weights.temporary(rehearsal.backend.as_stored(_random_tensors(network)))
    paths = group.gather(None if written is None else written.path)
    path = paths[writer]
    assert path
    return Weights.at(path) if written is None else written


def _random_tensors(network: Network) -> Iterator[tuple[str, Tensor]]:
    """Yield a value for each weight of a network: random for a matrix, and else a neutral one."""
    for name, weight in network.state_dict().items():
        if weight.ndim > 1 and weight.is_floating_point():
            yield name, torch.empty(weight.shape).normal_(std=WEIGHT_SPREAD)
        else:
            yield name, torch.full(weight.shape, 0 if "bias" in name else 1, dtype=weight.dtype)


def _start_from(parent: Weights | None, rehearsal: Rehearsal, model: Network) -> None:
    """Give a network its parent's weights, if it has any, and freeze or adapt them as asked."""
    if parent is None:
        return
    model.start_from(parent, same_labels=True)
    weights = model.state_dict(keep_vars=True)
    for name in frozen(weights, rehearsal.freeze):
        weights[name].requires_grad_(False)
    if rehearsal.lora:
        model.add_adapters(rehearsal.lora)
