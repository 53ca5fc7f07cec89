"""Writing a recipe that fits a corpus and a machine, by rules of thumb and not by tuning."""

import json
from dataclasses import dataclass
from typing import Any

from ...data.survey import Survey
from ...data.vocabulary import FIXED_PIECES
from ...model.backends.finetuning import EPOCHS
from ...model.backends.native.backend import NativeBackend
from ...model.planning.outline import Lengths, outline_of
from ...model.planning.workload import Workload
from ...model.settings import LoraSettings, ModelSettings
from ...model.tasks import TASKS, Task
from ..console.terminal import quantity
from .text import CHARACTERS_IN_A_TOKEN
from .timing import Machine, Timing

# What training gets out of a CPU core and out of a GPU, roughly.
CORE_FLOPS = 35e9
GPU_FLOPS = 20e12
MOST_EPOCHS = 40
# The small translation models learn well at this rate, divided by the root of the step.
SMALL_MODEL_RATE = 0.21
MOST_RATE = 0.025
MANY_EPOCHS = 20
AUGMENTATION = """\
  # The shares of the pairs that are put in capitals, mistyped, or given something to copy.
  augment_case: 0.01
  augment_typos: 0.02
  augment_copies: 0.02
"""
BOTH_DIRECTIONS = "  both_directions_steps: {}  # at first, it learns the reverse direction too\n"
LORA_HINT = "  # lora: {rank: 16}  # trains small adapters, in far less memory\n"
RECOMPUTE = "\ncompute:\n  activation_checkpointing: true  # to fit this machine\n"
SEARCH = "\ndecode:\n  beam: 4\n  length_penalty: 1.0\n"


@dataclass(frozen=True)
class Size:
    """A preset of model shape and training settings, for corpora of up to `most_pairs` pairs."""

    most_pairs: float
    vocab: int
    d_model: int
    d_ff: int
    layers: tuple[int, int]
    batch_tokens: int
    optimizer: str
    learning_rate: float
    minutes: int  # of training, unless MOST_EPOCHS come first


ON_CPU = (
    Size(5_000, 1_000, 128, 256, (2, 2), 1_024, "muon", 0.005, 4),
    Size(300_000, 4_000, 128, 256, (3, 2), 1_536, "muon", 0.008, 4),
    Size(float("inf"), 8_000, 256, 768, (4, 2), 3_072, "muon", 0.004, 120),
)
ON_GPU = (
    Size(5_000, 1_000, 128, 256, (2, 2), 1_024, "muon", 0.005, 10),
    Size(100_000, 8_000, 256, 1_024, (4, 4), 4_096, "adam", 0.0015, 30),
    Size(1_000_000, 16_000, 512, 1_024, (6, 6), 8_192, "adam", 0.001, 120),
    Size(float("inf"), 32_000, 512, 2_048, (6, 6), 25_000, "adam", 0.001, 720),
)


@dataclass(frozen=True)
class Job:
    """The task, corpus, machine and time limit for which `attnflow init` writes a recipe."""

    name: str
    task: str
    data: dict[str, Any]
    survey: Survey  # of the training text
    valid: int  # the number of validation texts
    test: int
    machine: Machine
    minutes: float | None = None  # for the whole run

    def header(self) -> str:
        """Return the first lines of the recipe's YAML: its name, task and data."""
        roles = TASKS[self.task].roles
        pairs = self.survey.pairs
        unit = roles.unit if roles else "pair"
        sets = "\n".join(f"  {key}: {_yaml_value(value)}" for key, value in self.data.items())
        return f"""\
# Sized for {pairs:,} {unit}s on {self.machine}. `attnflow recipes THIS_FILE` shows every setting.
name: {_yaml_value(self.name)}
task: {self.task}

# Paths are relative to this file. Without `valid` or `test`, that set is split off from `train`.
data:
{sets}
"""


def _yaml_value(value: object) -> str:
    """Return a value as one line of YAML, of which JSON is a subset."""
    return json.dumps(value, ensure_ascii=False)


def _augmentation_for(task: Task) -> str:
    """Return the lines of `train` that ask for augmentation, if the task takes that."""
    return AUGMENTATION if "train.augment_case" in task.options else ""


def tuning_recipe(job: Job, reference: str, workload: Workload) -> tuple[str, float]:
    """Return a recipe that fine-tunes a model, as YAML, and the seconds its run should take.

    The recipe has the workload's adapters and activation checkpointing, if that has any.
    """
    task = TASKS[job.task]
    timing = Timing.of(
        job.machine,
        workload.outline,
        task.scoring_beam(task.default_decode),
        workload.lengths,
        job.survey.pairs,
        greedy=4 * min(job.valid, 200),
        searched=2 * (job.valid + job.test),  # before and after fine-tuning
    )
    epochs: float = EPOCHS - task.sizing.spared_epochs
    if job.minutes:
        epochs = float(f"{timing.epochs_in(job.minutes):.2g}")
    augmentation = _augmentation_for(task)
    search = SEARCH if task.scoring_beam(task.default_decode) > 1 else ""
    compute = RECOMPUTE if workload.activation_checkpointing else ""
    text = f"""{job.header()}
finetune:
  model: {_yaml_value(reference)}  # {quantity(workload.outline.parameters)} parameters
{_lora_line(workload.outline.lora)}
# The rate, the batches, the warm-up and the validations follow from the model and the text.
train:
  epochs: {epochs:g}
{augmentation}{search}{compute}"""
    return text, timing.seconds(epochs)


def _lora_line(lora: LoraSettings | None) -> str:
    """Return the line of `finetune` that asks for these adapters, or else hints at some."""
    if lora is None:
        return LORA_HINT
    base = f", base: {lora.base}" if lora.base else ""
    return f"  lora: {{rank: {lora.rank}{base}}}  # without this, it would not fit this machine\n"


def _choose_size(job: Job) -> Size:
    """Return the smallest preset that is meant for a corpus of this size on this machine."""
    sentences = TASKS[job.task].count_sentences(job.survey.pairs, job.survey.characters)
    sizes = ON_GPU if job.machine.gpus else ON_CPU
    return next(size for size in sizes if sentences <= size.most_pairs)


def _default_steps(job: Job, size: Size, parameters: int, epoch_steps: float) -> int:
    """Return the training steps that fit the preset's minutes, up to MOST_EPOCHS passes."""
    cores, gpus, _ = job.machine
    flops = gpus * GPU_FLOPS if gpus else min(cores, 8) * CORE_FLOPS
    step_seconds = 6 * parameters * size.batch_tokens / flops
    step_seconds *= TASKS[job.task].sizing.step_cost
    steps = min(60 * size.minutes / step_seconds, MOST_EPOCHS * epoch_steps)
    return max(200, int(round(steps, -2)))


def _dropout_for(epochs: float) -> float:
    """Return the dropout for a model that sees its training text this many times."""
    if epochs < 5:
        return 0.0
    return 0.1 if epochs < MANY_EPOCHS else 0.3


def sized_recipe(job: Job) -> tuple[str, float]:
    """Return a recipe for a new model as commented YAML, and the seconds its run should take."""
    survey = job.survey
    task = TASKS[job.task]
    size = _choose_size(job)
    alphabet = sum(count > 1 for count in survey.alphabet.values())
    vocab = max(size.vocab, round(FIXED_PIECES + 2 * alphabet + 500, -3))

    layers: dict[str, Any] = dict(zip(task.layer_keys, size.layers, strict=False))
    layers |= task.sizing.blocks
    d_ff = int(size.d_ff * task.sizing.feed_forward_share)
    shape: dict[str, Any] = {"d_model": size.d_model, "d_ff": d_ff, **layers, **task.absent_layers}
    outline = outline_of(NativeBackend(ModelSettings(**shape)), vocab, task.fewest_labels)
    parameters = outline.parameters

    length = survey.characters / CHARACTERS_IN_A_TOKEN / survey.pairs + 1
    timing = Timing.of(
        job.machine,
        outline,
        task.scoring_beam(task.default_decode),
        Lengths(*task.example_lengths(length, length)),
        survey.pairs,
        greedy=6 * min(job.valid, 1000),
        searched=2 * job.valid + job.test,
    )
    epoch_steps = (survey.characters / CHARACTERS_IN_A_TOKEN + survey.pairs) / size.batch_tokens
    if job.minutes:
        steps = max(10, int(round(timing.epochs_in(job.minutes) * epoch_steps, -1)))
    else:
        steps = _default_steps(job, size, parameters, epoch_steps)
    epochs = steps / epoch_steps

    dropout = _dropout_for(epochs)
    warmup = min(4000, max(min(50, steps // 4), steps // 15))
    rate = size.learning_rate
    both_directions = ""
    if size.d_model in task.sizing.tuned_widths:
        rate = round(min(MOST_RATE, SMALL_MODEL_RATE / warmup**0.5), 4)
        if epochs >= MANY_EPOCHS:
            dropout = 0.2
            both_directions = BOTH_DIRECTIONS.format(steps // 3)

    stacks = "\n".join(f"  {key}: {value}" for key, value in layers.items())
    augmentation = _augmentation_for(task)
    search = "" if task.absent_layers else SEARCH
    text = f"""{job.header()}
vocab:
  size: {vocab}  # pieces for a text that uses {alphabet:,} characters

model:  # {quantity(parameters)} parameters
  d_model: {size.d_model}
  heads: {max(4, size.d_model // 64)}
  d_ff: {d_ff}
{stacks}
  norm: pre  # trains safely at a high rate
  dropout: {dropout}  # the more often the text is seen, the more it needs

train:
  # About {epochs:.2g} passes over the text. Raise it and run again to carry on.
  steps: {steps}
  batch_tokens: {size.batch_tokens}
  optimizer: {size.optimizer}
  learning_rate: {rate}  # the peak, after which it falls with the root of the step
  warmup_steps: {warmup}
  weight_decay: {0.1 if size.optimizer == "muon" else 0.0}
  clip_norm: 1.0
  ema_decay: {round(max(0.95, 1 - 7 / steps), 5)}  # the model is this moving average of the weights
  checkpoint_every: {steps // 5 if steps < 5000 else 1000}
  patience: 5  # stop after this many checkpoints without a lower validation loss
{both_directions}{augmentation}
average:
  ema: true
{search}"""
    return text, timing.seconds(epochs)
