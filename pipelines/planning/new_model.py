"""Writing the recipe of a new model: its rates and regularisers, by rules of thumb, as YAML."""

from ...model.tasks import TASKS
from ..console.terminal import quantity
from .job import SEARCH, Job
from .sizing import SHORT_RUN_VALID_SENTENCES, Size, choose_size

SHORT_RUN_VOCABULARY_PAIRS = 50_000
MANY_EPOCHS = 20
# A tuned model of this width learns well at the rates below, and a wider one at lower rates.
TUNED_WIDTH = 128
INVERSE_SQRT_RATE = 0.21  # divided by the root of the step
LINEAR_RATE = 0.16  # divided by the cube root of the number of steps
MOST_RATE = 0.025
EMBEDDING_RATE_SCALE = 2


def sized_recipe(job: Job) -> tuple[str, float]:
    """Return a recipe for a new model as commented YAML, and the seconds its run should take."""
    size = choose_size(job)
    search = "" if TASKS[job.task].absent_layers else SEARCH
    scoring = ""
    if job.is_short:
        scoring = "\nevaluate:\n  last_checkpoint: false  # only the average is scored\n"
    text = f"""{job.header()}
vocab:
{_indented(_vocab_lines(job, size))}

model:  # {quantity(size.model.outline.parameters)} parameters
{_indented(_model_lines(size))}

train:
{_indented(_train_lines(job, size))}
{job.augmentation()}
average:
  ema: true
{search}{scoring}"""
    return text, size.seconds


def _indented(lines: list[str]) -> str:
    """Return some lines as the body of a section of YAML."""
    return "\n".join(f"  {line}" for line in lines)


def _vocab_lines(job: Job, size: Size) -> list[str]:
    """Return the lines of `vocab`."""
    characters = f"{job.alphabet_size:,} characters"
    lines = [f"size: {size.model.vocab}  # pieces for a text that uses {characters}"]
    if job.is_short and job.survey.pairs > SHORT_RUN_VOCABULARY_PAIRS:
        lines.append(f"sample_pairs: {SHORT_RUN_VOCABULARY_PAIRS}")
    return lines


def _model_lines(size: Size) -> list[str]:
    """Return the lines of `model`."""
    shape = size.model.shape
    return [
        f"d_model: {shape.d_model}",
        f"heads: {shape.heads}",
        f"d_ff: {shape.d_ff}",
        *(f"{key}: {value}" for key, value in size.model.layers.items()),
        "norm: pre  # trains safely at a high rate",
        f"dropout: {_dropout(size)}  # the more often the text is seen, the more it needs",
    ]


def _dropout(size: Size) -> float:
    """Return the dropout for a model, by how many times it sees its training text."""
    if size.epochs < 5:
        return 0.0
    if size.epochs < MANY_EPOCHS:
        return 0.1
    return 0.2 if size.is_tuned else 0.3


def _train_lines(job: Job, size: Size) -> list[str]:
    """Return the lines of `train`, but for those of augmentation."""
    steps = size.steps
    optimizer = size.model.preset.optimizer
    ema_decay = round(max(0.95, 1 - 7 / steps), 5)
    uses_all_its_time = size.is_tuned and job.minutes
    lines = [
        f"# About {size.epochs:.2g} passes over the text. Raise it and run again to carry on.",
        f"steps: {steps}",
        f"batch_tokens: {size.batch_tokens}",
        f"optimizer: {optimizer}",
        *(_linear_schedule(size) if uses_all_its_time else _inverse_sqrt_schedule(size)),
        f"weight_decay: {0.1 if optimizer == 'muon' else 0.0}",
        "clip_norm: 1.0",
        f"ema_decay: {ema_decay}  # the model is this moving average of the weights",
        f"checkpoint_every: {steps // 5 if steps < 5000 else 1000}",
    ]
    if job.is_short:
        lines.append(f"valid_sentences: {SHORT_RUN_VALID_SENTENCES}")
    if size.is_tuned:
        lines += _tuned_lines(size)
    return lines


def _inverse_sqrt_schedule(size: Size) -> list[str]:
    """Return the lines of a schedule that suits a training of any length."""
    warmup = _warmup_steps(size.steps)
    rate = size.model.preset.learning_rate
    if size.is_tuned:
        rate = _rate_at_width(INVERSE_SQRT_RATE / warmup**0.5, size)
    return [
        f"learning_rate: {rate}  # the peak, after which it falls with the root of the step",
        f"warmup_steps: {warmup}",
        "patience: 5  # stop after this many checkpoints without a lower validation loss",
    ]


def _linear_schedule(size: Size) -> list[str]:
    """Return the lines of a schedule that gets the most out of exactly these steps."""
    rate = _rate_at_width(LINEAR_RATE / size.steps ** (1 / 3), size)
    return [
        f"learning_rate: {rate}  # the peak",
        f"warmup_steps: {min(200, _warmup_steps(size.steps))}",
        "schedule: linear",
        f"decay_steps: {size.steps}  # more steps go on at a low rate; for a far better model, "
        "raise both",
    ]


def _warmup_steps(steps: int) -> int:
    """Return the warm-up for a training of so many steps."""
    return min(4000, max(min(50, steps // 4), steps // 15))


def _rate_at_width(tuned_rate: float, size: Size) -> float:
    """Return the peak learning rate for a model, given that for one of `TUNED_WIDTH`."""
    rate: float = tuned_rate * (TUNED_WIDTH / size.model.shape.d_model) ** 0.5
    return round(min(MOST_RATE, rate), 4)


def _tuned_lines(size: Size) -> list[str]:
    """Return the further lines of `train` that have been measured to help such a model."""
    lines = [f"embedding_rate_scale: {EMBEDDING_RATE_SCALE}  # most pieces are rare"]
    if samples := size.model.sampled_softmax:
        lines.append(f"sampled_softmax: {samples}  # so the vocabulary's size costs little time")
    if size.epochs >= MANY_EPOCHS:
        steps = size.steps // 3
        lines.append(f"both_directions_steps: {steps}  # at first, it learns the reverse too")
    return lines
