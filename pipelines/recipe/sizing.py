"""A recipe that fits a corpus and a machine. These are rules of thumb, not the best settings."""

import json
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from ...data.source import ROLES
from ...data.survey import Survey
from ...data.vocabulary import FIXED_PIECES
from ...model.backends.transformers.finetuning import EPOCHS
from ...model.folder import ModelFolder
from ...model.settings import ModelSettings
from ...model.tasks import TASKS, Task
from ...model.vocabulary.tokenizer import load_tokenizer
from .timing import Machine, Timing

CHARACTERS_IN_A_TOKEN = 3.6
SENTENCE = 100  # characters of a document that count as one pair
CORE_FLOPS, GPU_FLOPS = 35e9, 20e12  # what training gets out of each, roughly
MOST_EPOCHS = 40
# They learn far faster, and a step takes longer than its arithmetic alone would say.
MODERN_BLOCKS, MODERN_COST = {"positions": "rotary", "activation": "swiglu"}, 1.1
# The small translation models learn well at this rate, divided by the root of the step.
SMALL_MODEL_RATE, MOST_RATE = 0.21, 0.025
MANY_EPOCHS = 20
AUGMENTATION = """\
  # The shares of the pairs that are put in capitals, mistyped, or given something to copy.
  augment_case: 0.01
  augment_typos: 0.02
  augment_copies: 0.02
"""
BOTH_DIRECTIONS = "  both_directions_steps: {}  # at first, it learns the reverse direction too\n"
LORA_HINT = "  # lora: {rank: 16}  # trains small adapters, in far less memory\n"
SEARCH = "\ndecode:\n  beam: 4\n  length_penalty: 1.0\n"


@dataclass(frozen=True)
class Size:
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
    name: str
    task: str
    data: dict[str, Any]
    survey: Survey  # of the training text
    valid: int  # texts
    test: int
    machine: Machine
    minutes: float | None = None  # for the whole run

    def opening(self) -> str:
        reads, pairs = TASKS[self.task].reads, self.survey.pairs
        unit = ROLES[reads].unit if reads in ROLES else "pair"
        sets = "\n".join(f"  {key}: {_written(value)}" for key, value in self.data.items())
        return f"""\
# Sized for {pairs:,} {unit}s on {self.machine}. `attnflow recipes THIS_FILE` shows every setting.
name: {_written(self.name)}
task: {self.task}

# Paths are relative to this file. Without `valid` or `test`, that set is split off from `train`.
data:
{sets}
"""


def _written(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def tuning_recipe(job: Job, reference: str, parent: ModelFolder) -> tuple[str, float]:
    """The recipe as commented YAML, and the seconds that its run should take."""
    from ...model.backends.native.building import new_network

    task, tokenizer, pairs = TASKS[job.task], load_tokenizer(parent.vocabulary), job.survey.pairs
    network = new_network(parent.settings, tokenizer.vocab_size, 2 * task.has_labels, parent.code)
    texts = [pair[:2] for pair in job.survey.drawn]
    source, target = (fmean(map(len, tokenizer.encode(side))) for side in zip(*texts, strict=True))
    tokens = _sides(task, source, target)
    answered = 4 * min(job.valid, 200), 2 * (job.valid + job.test)  # before and after
    timing = Timing.of(job.machine, network, task, tokens, pairs, *answered)
    epochs: float = EPOCHS - task.has_references  # fewer, where a pass costs more
    if job.minutes:
        epochs = float(f"{timing.epochs_in(job.minutes):.2g}")
    lora = LORA_HINT if parent.settings.is_pretrained else ""
    augmentation = AUGMENTATION if task.translates else ""
    search = SEARCH if task.has_references else ""
    text = f"""{job.opening()}
finetune:
  model: {_written(reference)}  # {network.size / 1e6:.3g}M parameters
{lora}
# The rate, the batches, the warm-up and the validations follow from the model and the text.
train:
  epochs: {epochs:g}
{augmentation}{search}"""
    return text, timing.seconds(epochs)


def _sides(task: Task, source: float, target: float) -> tuple[float, float]:
    """The tokens that are read, and those that are predicted."""
    if task.has_targets:
        return source, 1 if task.has_labels else target
    if "encoder" not in task.stacks:
        return 1, source
    return source, source if "decoder" in task.stacks else 0.15 * source


def sized_recipe(job: Job) -> tuple[str, float]:
    """The same, for a new model."""
    from ...model.backends.native.building import new_network

    survey, task, (cores, gpus, _) = job.survey, TASKS[job.task], job.machine
    absent = task.absent_layers
    sentences = survey.characters / SENTENCE if not task.has_targets else survey.pairs
    size = next(size for size in (ON_GPU if gpus else ON_CPU) if sentences <= size.most_pairs)
    alphabet = sum(count > 1 for count in survey.alphabet.values())
    vocab = max(size.vocab, round(FIXED_PIECES + 2 * alphabet + 500, -3))
    layers: dict[str, Any] = dict(zip(task.layer_keys, size.layers, strict=False))
    translates = task.translates  # for which alone the modern blocks have been measured
    d_ff, blocks = (size.d_ff * 3 // 4, MODERN_BLOCKS) if translates else (size.d_ff, {})
    shape: dict[str, Any] = {"d_model": size.d_model, "d_ff": d_ff, **layers, **blocks, **absent}
    network = new_network(ModelSettings(**shape), vocab, 2 * task.has_labels)
    parameters = network.size
    stacks = "\n".join(f"  {key}: {count}" for key, count in (layers | blocks).items())
    search = SEARCH * (not absent)
    flops = gpus * GPU_FLOPS or min(cores, 8) * CORE_FLOPS
    step_seconds = 6 * parameters * size.batch_tokens / flops * (MODERN_COST if blocks else 1)
    epoch_steps = (survey.characters / CHARACTERS_IN_A_TOKEN + survey.pairs) / size.batch_tokens
    steps = min(60 * size.minutes / step_seconds, MOST_EPOCHS * epoch_steps)
    steps = max(200, int(round(steps, -2)))
    length = survey.characters / CHARACTERS_IN_A_TOKEN / survey.pairs + 1
    answered = 6 * min(job.valid, 1000), 2 * job.valid + job.test
    tokens = _sides(task, length, length)
    timing = Timing.of(job.machine, network, task, tokens, survey.pairs, *answered)
    if job.minutes:
        steps = max(10, int(round(timing.epochs_in(job.minutes) * epoch_steps, -1)))
    epochs = steps / epoch_steps
    dropout = 0.0 if epochs < 5 else 0.1 if epochs < MANY_EPOCHS else 0.3
    warmup = min(4000, max(min(50, steps // 4), steps // 15))
    rate, both_directions = size.learning_rate, ""
    if translates and size.d_model == 128:  # the only width at which this has been measured
        rate = round(min(MOST_RATE, SMALL_MODEL_RATE / warmup**0.5), 4)
        if epochs >= MANY_EPOCHS:
            dropout, both_directions = 0.2, BOTH_DIRECTIONS.format(steps // 3)
    text = f"""{job.opening()}
vocab:
  size: {vocab}  # pieces for a text that uses {alphabet:,} characters

model:  # {parameters / 1e6:.2g}M parameters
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
{both_directions}{AUGMENTATION * translates}
average:
  ema: true
{search}"""
    return text, timing.seconds(epochs)
