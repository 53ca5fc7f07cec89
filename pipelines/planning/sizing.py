"""Writing a recipe that fits a corpus and a machine, by rules of thumb and not by tuning."""

import json
from dataclasses import dataclass, replace
from typing import Any, Literal

from ...data.survey import Survey
from ...data.vocabulary import FIXED_PIECES
from ...model.backends.finetuning import EPOCHS
from ...model.backends.native.backend import NativeBackend
from ...model.planning.outline import Lengths, Outline, outline_of
from ...model.planning.workload import Workload
from ...model.settings import LoraSettings, ModelSettings, TrainSettings
from ...model.tasks import TASKS, Task
from ..console.terminal import quantity
from .step_time import step_seconds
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
# A model that sees fewer tokens than this for each parameter loses to a smaller one.
LEAST_TOKENS_FOR_A_PARAMETER = 2.5
# A run that is given at most this long saves time on all but training.
SHORT_RUN_MINUTES = 60
SHORT_RUN_VALID_SENTENCES = 100
SHORT_RUN_VOCABULARY_PAIRS = 50_000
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
    optimizer: Literal["adam", "muon"]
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

    @property
    def is_short(self) -> bool:
        """Whether the run has so little time that it should save on all but training."""
        return self.minutes is not None and self.minutes <= SHORT_RUN_MINUTES

    @property
    def tokens(self) -> float:
        """The estimated tokens of the training text, counting the longer side of each pair."""
        return self.survey.characters / CHARACTERS_IN_A_TOKEN + self.survey.pairs

    @property
    def alphabet_size(self) -> int:
        """The number of characters that the survey found more than once."""
        return sum(count > 1 for count in self.survey.alphabet.values())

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


@dataclass(frozen=True)
class _Candidate:
    """A preset as it would be built for a job: its model, and the time that training it takes."""

    size: Size
    vocab: int
    layers: dict[str, Any]  # the keys of `model` that say how many layers there are, and which
    shape: ModelSettings
    outline: Outline
    lengths: Lengths
    timing: Timing


def _candidate(job: Job, size: Size) -> _Candidate:
    """Fit a preset to a job's task and alphabet, and estimate its timing."""
    survey = job.survey
    task = TASKS[job.task]
    vocab = max(size.vocab, round(FIXED_PIECES + 2 * job.alphabet_size + 500, -3))
    layers: dict[str, Any] = dict(zip(task.layer_keys, size.layers, strict=False))
    layers |= task.sizing.blocks
    stacks: dict[str, Any] = {**layers, **task.absent_layers}
    shape = ModelSettings(
        d_model=size.d_model,
        heads=max(4, size.d_model // 64),
        d_ff=int(size.d_ff * task.sizing.feed_forward_share),
        norm="pre",
        **stacks,
    )
    outline = outline_of(NativeBackend(shape), vocab, task.fewest_labels)
    length = job.tokens / survey.pairs
    lengths = Lengths(*task.example_lengths(length, length))
    validated = SHORT_RUN_VALID_SENTENCES if job.is_short else TrainSettings.valid_sentences
    scored_twice = 0 if job.is_short else job.valid  # by the last checkpoint too
    timing = Timing.of(
        job.machine,
        outline,
        task.scoring_beam(task.default_decode),
        lengths,
        survey.pairs,
        greedy=6 * min(job.valid, validated),
        searched=job.valid + job.test + scored_twice,
    )
    return _Candidate(size, vocab, layers, shape, outline, lengths, timing)


def _choose(job: Job) -> _Candidate:
    """Return the preset for the corpus, or a smaller one if the job's time cannot train that."""
    sentences = TASKS[job.task].count_sentences(job.survey.pairs, job.survey.characters)
    sizes = ON_GPU if job.machine.gpus else ON_CPU
    index = next(index for index, size in enumerate(sizes) if sentences <= size.most_pairs)
    candidate = _candidate(job, sizes[index])
    while job.minutes and index > 1:  # The first preset is for the smallest corpora alone.
        tokens = job.tokens * candidate.timing.epochs_in(job.minutes)
        if tokens >= LEAST_TOKENS_FOR_A_PARAMETER * candidate.outline.parameters:
            break
        index -= 1
        candidate = _candidate(job, sizes[index])
    return candidate


def _measured_timing(job: Job, candidate: _Candidate) -> Timing:
    """Return a candidate's timing, with the time of an epoch from real steps on this CPU."""
    size = candidate.size
    settings = TrainSettings(batch_tokens=size.batch_tokens, optimizer=size.optimizer)
    task = TASKS[job.task]
    seconds = step_seconds(candidate.shape, candidate.vocab, task, candidate.lengths, settings)
    return replace(candidate.timing, epoch=seconds * job.tokens / size.batch_tokens)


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
    task = TASKS[job.task]
    candidate = _choose(job)
    size = candidate.size
    parameters = candidate.outline.parameters
    timing = candidate.timing
    if job.minutes and not job.machine.gpus:
        timing = _measured_timing(job, candidate)
    epoch_steps = job.tokens / size.batch_tokens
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

    stacks = "\n".join(f"  {key}: {value}" for key, value in candidate.layers.items())
    augmentation = _augmentation_for(task)
    search = "" if task.absent_layers else SEARCH
    sample = validation = scoring = ""
    if job.is_short:
        validation = f"  valid_sentences: {SHORT_RUN_VALID_SENTENCES}\n"
        scoring = "\nevaluate:\n  last_checkpoint: false  # only the average is scored\n"
        if job.survey.pairs > SHORT_RUN_VOCABULARY_PAIRS:
            sample = f"  sample_pairs: {SHORT_RUN_VOCABULARY_PAIRS}\n"
    text = f"""{job.header()}
vocab:
  size: {candidate.vocab}  # pieces for a text that uses {job.alphabet_size:,} characters
{sample}
model:  # {quantity(parameters)} parameters
  d_model: {size.d_model}
  heads: {candidate.shape.heads}
  d_ff: {candidate.shape.d_ff}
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
{validation}{both_directions}{augmentation}
average:
  ema: true
{search}{scoring}"""
    return text, timing.seconds(epochs)
