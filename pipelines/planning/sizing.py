"""Choosing the size of a new model and of its training, for a corpus, a machine and a time."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

from ...data.vocabulary import FIXED_PIECES
from ...model.backends.native.backend import NativeBackend
from ...model.planning.outline import Lengths, Outline, outline_of
from ...model.settings import ModelSettings, TrainSettings
from ...model.tasks import TASKS
from .job import Job
from .step_time import step_seconds
from .timing import Timing

# What training gets out of a CPU core and out of a GPU, roughly.
CORE_FLOPS = 35e9
GPU_FLOPS = 20e12
MOST_EPOCHS = 40
# With fewer tokens than this for each parameter of its layers, a model loses to a smaller one.
LEAST_TOKENS_FOR_A_PARAMETER = 3
# A run's step takes this many times a bare one, as the engines and its batches need the CPU too.
RUN_STEP_COST = 1.2
SHORT_RUN_VALID_SENTENCES = 100
SOFTMAX_SAMPLES = 600
MOST_BATCH_TOKENS = 8_192


@dataclass(frozen=True)
class Preset:
    """A model's shape and training settings, for corpora of up to `most_pairs` pairs."""

    most_pairs: float
    vocab: int
    d_model: int
    d_ff: int
    layers: tuple[int, int]
    batch_tokens: int
    optimizer: Literal["adam", "muon"]
    learning_rate: float
    minutes: int  # of training, unless MOST_EPOCHS come first
    # A sampled softmax makes more pieces nearly free. With None, it would save too little.
    vocab_if_sampled: int | None = None


ON_CPU = (
    Preset(5_000, 1_000, 128, 256, (2, 2), 1_024, "muon", 0.005, 4),
    Preset(100_000, 4_000, 128, 256, (3, 2), 1_536, "muon", 0.008, 4, vocab_if_sampled=4_000),
    Preset(300_000, 4_000, 192, 512, (4, 2), 2_048, "muon", 0.006, 30, vocab_if_sampled=8_000),
    Preset(math.inf, 8_000, 256, 768, (4, 2), 3_072, "muon", 0.004, 120, vocab_if_sampled=16_000),
)
ON_GPU = (
    Preset(5_000, 1_000, 128, 256, (2, 2), 1_024, "muon", 0.005, 10),
    Preset(100_000, 8_000, 256, 1_024, (4, 4), 4_096, "adam", 0.0015, 30),
    Preset(1_000_000, 16_000, 512, 1_024, (6, 6), 8_192, "adam", 0.001, 120),
    Preset(math.inf, 32_000, 512, 2_048, (6, 6), 25_000, "adam", 0.001, 720),
)


@dataclass(frozen=True)
class FittedModel:
    """A preset as it would be built for a job: its model, and the time that training it takes."""

    preset: Preset
    vocab: int
    sampled_softmax: int
    layers: dict[str, Any]  # the keys of `model` that say how many layers there are, and which
    shape: ModelSettings
    outline: Outline
    lengths: Lengths
    timing: Timing


@dataclass(frozen=True)
class Size:
    """The model that a job gets, and how long that is trained."""

    model: FittedModel
    is_tuned: bool  # whether training such a model for this task has been measured
    batch_tokens: int
    steps: int
    epochs: float
    seconds: float  # of the whole run


def choose_size(job: Job) -> Size:
    """Return the model and the length of training that suit a job."""
    model = _choose_model(job)
    is_tuned = TASKS[job.task].sizing.is_tuned_with_muon and model.preset.optimizer == "muon"
    batch_tokens = model.preset.batch_tokens
    timing = model.timing
    if job.minutes and is_tuned:
        batch_tokens = _batch_tokens_for(_tokens_in_time(job, model), model.preset)
    if job.minutes and not job.machine.gpus:
        timing = _measured_timing(job, model, batch_tokens)

    epoch_steps = job.tokens / batch_tokens
    if job.minutes:
        steps = max(10, int(round(timing.epochs_in(job.minutes) * epoch_steps, -1)))
    else:
        most_epochs = min(_preset_epochs(job, model), MOST_EPOCHS)
        steps = max(200, int(round(most_epochs * epoch_steps, -2)))
    epochs = steps / epoch_steps
    return Size(model, is_tuned, batch_tokens, steps, epochs, timing.seconds(epochs))


def _choose_model(job: Job) -> FittedModel:
    """Return the preset for the corpus, or a smaller one if the job's time cannot train that."""
    sentences = TASKS[job.task].count_sentences(job.survey.pairs, job.survey.characters)
    presets = ON_GPU if job.machine.gpus else ON_CPU
    index = next(index for index, preset in enumerate(presets) if sentences <= preset.most_pairs)
    vocab_if_sampled = presets[index].vocab_if_sampled  # A smaller model can afford it too.
    model = _fit(job, presets[index])
    while job.minutes and index > 1:  # The first preset is for the smallest corpora alone.
        least_tokens = LEAST_TOKENS_FOR_A_PARAMETER * model.outline.layer_parameters
        if _tokens_in_time(job, model) >= least_tokens:
            break
        index -= 1
        model = _fit(job, replace(presets[index], vocab_if_sampled=vocab_if_sampled))
    return model


def _fit(job: Job, preset: Preset) -> FittedModel:
    """Fit a preset to a job's task and alphabet, and estimate its timing."""
    survey = job.survey
    task = TASKS[job.task]
    vocab = preset.vocab
    sampled_softmax = 0
    if preset.vocab_if_sampled and "train.sampled_softmax" in task.options:
        vocab = preset.vocab_if_sampled
        sampled_softmax = SOFTMAX_SAMPLES
    vocab = max(vocab, round(FIXED_PIECES + 2 * job.alphabet_size + 500, -3))
    layers: dict[str, Any] = dict(zip(task.layer_keys, preset.layers, strict=False))
    layers |= task.sizing.blocks
    stacks: dict[str, Any] = {**layers, **task.absent_layers}
    shape = ModelSettings(
        d_model=preset.d_model,
        heads=max(4, preset.d_model // 64),
        d_ff=int(preset.d_ff * task.sizing.feed_forward_share),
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
        sampled_softmax=sampled_softmax,
    )
    return FittedModel(preset, vocab, sampled_softmax, layers, shape, outline, lengths, timing)


def _tokens_in_time(job: Job, model: FittedModel) -> float:
    """Estimate the tokens a side that a model is trained on within the job's minutes."""
    return job.tokens * model.timing.epochs_in(job.minutes or 0)


def _batch_tokens_for(tokens: float, preset: Preset) -> int:
    """Return the batch for a training on so many tokens: about as many as it then has steps."""
    rounded = 512 * round(math.sqrt(tokens) / 512)
    return max(preset.batch_tokens, min(rounded, MOST_BATCH_TOKENS))


def _measured_timing(job: Job, model: FittedModel, batch_tokens: int) -> Timing:
    """Return a model's timing, with the time of an epoch from real steps on this CPU."""
    settings = TrainSettings(
        batch_tokens=batch_tokens,
        optimizer=model.preset.optimizer,
        sampled_softmax=model.sampled_softmax,
    )
    seconds = step_seconds(model.shape, model.vocab, TASKS[job.task], model.lengths, settings)
    return replace(model.timing, epoch=RUN_STEP_COST * seconds * job.tokens / batch_tokens)


def _preset_epochs(job: Job, model: FittedModel) -> float:
    """Return the passes over the text that a usual machine makes in the preset's minutes."""
    cores, gpus, _ = job.machine
    flops = gpus * GPU_FLOPS if gpus else min(cores, 8) * CORE_FLOPS
    preset = model.preset
    parameters = model.outline.parameters
    if model.sampled_softmax:  # The pieces that it adds take no time.
        parameters -= (model.vocab - preset.vocab) * preset.d_model
    epoch_seconds = 6 * parameters * job.tokens / flops * TASKS[job.task].sizing.step_cost
    return 60 * preset.minutes / epoch_seconds
