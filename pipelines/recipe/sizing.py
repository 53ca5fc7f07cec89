"""A recipe that fits a corpus and a machine. These are rules of thumb, not the best settings."""

import json
from dataclasses import dataclass
from typing import Any

from ...data.source import ROLES
from ...data.survey import Survey
from ...data.vocabulary import FIXED_PIECES
from ...model.settings import ModelSettings
from ...model.tasks import TASKS
from ..terminal import plural

CHARACTERS_IN_A_TOKEN = 3.6
SENTENCE = 100  # characters of a document that count as one pair
CORE_FLOPS, GPU_FLOPS = 35e9, 20e12  # what training gets out of each, roughly
MOST_EPOCHS = 40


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


def sized_recipe(
    name: str, data: dict[str, Any], survey: Survey, cores: int, gpus: int, task: str = "translate"
) -> str:
    """The recipe as commented YAML."""
    from ...model.network.building import new_network

    reads, absent = TASKS[task].reads, TASKS[task].absent_layers
    unit = ROLES[reads].unit if reads in ROLES else "pair"
    sentences = survey.characters / SENTENCE if not TASKS[task].has_targets else survey.pairs
    size = next(size for size in (ON_GPU if gpus else ON_CPU) if sentences <= size.most_pairs)
    alphabet = sum(count > 1 for count in survey.alphabet.values())
    vocab = max(size.vocab, round(FIXED_PIECES + 2 * alphabet + 500, -3))
    layers: dict[str, Any] = dict(zip(TASKS[task].layer_keys, size.layers, strict=False))
    shape: dict[str, Any] = {"d_model": size.d_model, "d_ff": size.d_ff, **layers, **absent}
    parameters = new_network(ModelSettings(**shape), vocab).size
    stacks = "\n".join(f"  {key}: {count}" for key, count in layers.items())
    search = "\ndecode:\n  beam: 4\n  length_penalty: 1.0\n" * (not absent)
    flops = gpus * GPU_FLOPS or min(cores, 8) * CORE_FLOPS
    step_seconds = 6 * parameters * size.batch_tokens / flops
    epoch_steps = (survey.characters / CHARACTERS_IN_A_TOKEN + survey.pairs) / size.batch_tokens
    steps = min(60 * size.minutes / step_seconds, MOST_EPOCHS * epoch_steps)
    steps = max(200, int(round(steps, -2)))
    epochs = steps / epoch_steps
    dropout = 0.0 if epochs < 5 else 0.1 if epochs < 20 else 0.3
    machine = plural(gpus, "GPU") if gpus else plural(cores, "CPU core")
    sets = "\n".join(
        f"  {key}: {json.dumps(value, ensure_ascii=False)}" for key, value in data.items()
    )
    return f"""\
# Sized for {survey.pairs:,} {unit}s on {machine}. `attnflow recipes THIS_FILE` shows every setting.
name: {json.dumps(name, ensure_ascii=False)}
task: {task}

# Paths are relative to this file. Without `valid` or `test`, that set is split off from `train`.
data:
{sets}

vocab:
  size: {vocab}  # pieces for a text that uses {alphabet:,} characters

model:  # {parameters / 1e6:.2g}M parameters
  d_model: {size.d_model}
  heads: {max(4, size.d_model // 64)}
  d_ff: {size.d_ff}
{stacks}
  norm: pre  # trains safely at a high rate
  dropout: {dropout}  # the more often the text is seen, the more it needs

train:
  # About {epochs:.2g} passes over the text. Raise it and run again to carry on.
  steps: {steps}
  batch_tokens: {size.batch_tokens}
  optimizer: {size.optimizer}
  learning_rate: {size.learning_rate}  # the peak, after which it falls with the root of the step
  warmup_steps: {min(4000, max(50, steps // 15))}
  weight_decay: {0.1 if size.optimizer == "muon" else 0.0}
  clip_norm: 1.0
  ema_decay: {round(max(0.95, 1 - 7 / steps), 5)}  # the model is this moving average of the weights
  checkpoint_every: {steps // 5 if steps < 5000 else 1000}
  patience: 5  # stop after this many checkpoints without a lower validation loss

average:
  ema: true
{search}"""
