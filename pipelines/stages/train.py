"""train: token shards -> the checkpoints that averaging may use, and the curves.

The work itself lives in `trajectories/`, under a key that leaves out when to stop: so a run with
more steps carries on. The stage's own artifact links to the files that this run ends with.
"""

import math
import statistics
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

from ...infra.storage.artifact import Artifact, ArtifactWriter, Spec, digest_of
from ...infra.tracking.tracker import Point
from ...model.settings import TrainSettings
from ...model.tasks import Task
from ...model.training.progress import EMA_FILE
from ...model.training.shards import SUFFIX, files_of
from ...model.vocabulary.directions import Direction
from ..console.terminal import plural, quantity
from ..models.storage import read_weights
from ..recipe.metrics import NO_FURTHER_METRICS, RecipeMetrics
from ..recipe.schema import non_default
from ..reports.samples import Samples
from ..runner.report import Report, StageResult
from ..runner.stage import stage
from ..runner.workspace import Workspace
from ..training import trajectories
from ..training.checkpoints import WEIGHTS, Checkpoint, CheckpointManager
from ..training.job import Job, batch_plan
from ..training.launching import is_final, train_to_the_end
from ..training.metrics import further_metric, metric_spec, try_user_metrics
from ..training.monitor import curves_report
from .clean import Corpus
from .tokenize import Tokens
from .vocab import Vocab

VERSION = 1
# These choose where to stop and what to keep. They never change the weights of a given step.
STOPPING = ("steps", "patience", "valid_metric", "keep_last", "keep_best")
RESULT = "result.json"
CURVES = "curves.json"
SAMPLES = "samples.json"  # older artifacts lack it


@dataclass(frozen=True)
class Checkpoints:
    """The outcome of a training: the weights that it has kept, its curves and its samples."""

    files: Artifact
    task: Task
    start: Artifact | None = None  # the model that it began with, to which adapters are added

    def points(self) -> list[Point]:
        """Return every point of the training and validation curves."""
        return [Point(*point) for point in self.files.json(CURVES)]

    def samples(self) -> list[Samples]:
        """Return the sample answers of each validation."""
        return self.files.json(SAMPLES) if SAMPLES in self.files.files else []

    def digest(self, name: str) -> str:
        """Return a hash of the tensors with this file name, for a cache key."""
        files = files_of(name, self.files.files)
        hashes = [self.files.files[file].sha256 for file in files]
        return hashes[0] if len(hashes) == 1 else digest_of(hashes)


def weights_at(step: int) -> str:
    """Return the name, in the stage's artifact, of the file with the weights after a step."""
    return f"step-{step:09}.safetensors"


@stage(version=VERSION)
def train(
    workspace: Workspace,
    tokens: Tokens,
    corpus: Corpus,
    vocab: Vocab,
    settings: TrainSettings,
    freeze: tuple[str, ...],
    pretrained: Artifact | None = None,
    metrics: RecipeMetrics = NO_FURTHER_METRICS,
) -> StageResult[Checkpoints]:
    """Train a model, from the weights of `pretrained`, or else of the parent, if there is one."""
    start = pretrained or vocab.parent
    return build_checkpoints(workspace, tokens, corpus, vocab, settings, freeze, start, metrics)


def build_checkpoints(
    workspace: Workspace,
    tokens: Tokens,
    corpus: Corpus,
    vocab: Vocab,
    settings: TrainSettings,
    freeze: tuple[str, ...],
    start: Artifact | None,
    metrics: RecipeMetrics = NO_FURTHER_METRICS,
) -> StageResult[Checkpoints]:
    """Return a training's checkpoints and its report, after doing whatever the store lacks."""
    settings = _planned(workspace, settings, tokens, corpus, vocab)
    valid_metric = further_metric(settings.valid_metric, tokens.task, metrics)
    spec = _trajectory_spec(tokens, corpus, vocab, settings, freeze, start)
    spec |= metric_spec(valid_metric)
    from_parent = start is not None and start is vocab.parent
    if start and from_parent:
        spec = trajectories.as_begun_earlier(workspace, spec, start)
    trajectory = trajectories.folder_of(workspace, spec)
    workspace.cache.keep(trajectory)
    valid: dict[Direction, tuple[list[str], list[str]]] = {}
    for name in corpus.validation_sets:
        sources, references = corpus.with_references(name)
        valid[corpus.sides_of(name)] = sources, references[0]
    job = Job(
        backend=vocab.backend,
        settings=settings,
        compute=workspace.compute,
        task=tokens.task,
        checkpoints=CheckpointManager(workspace.cache.store / trajectory),
        tokens=tokens.shards,
        source_weights=corpus.weights,
        vocabulary=vocab.vocabulary,
        valid=valid,
        multilingual=bool(vocab.leads),
        parent=start,
        freeze=freeze,
        lora=vocab.lora,
        valid_metric=valid_metric,
    )
    stopping = {key: value for key, value in non_default(settings).items() if key in STOPPING}

    def make(writer: ArtifactWriter) -> None:
        sets = {name: corpus.with_references(name) for name in corpus.sizes}
        try_user_metrics(workspace, metrics, sets)
        _make(workspace, job, spec, from_parent, writer)

    files = workspace.cache.build(spec | {"train": spec["train"] | stopping}, make)
    checkpoints = Checkpoints(files, job.task, start)
    return StageResult(checkpoints, _report(workspace.stage, checkpoints, settings))


def _trajectory_spec(
    tokens: Tokens,
    corpus: Corpus,
    vocab: Vocab,
    settings: TrainSettings,
    freeze: tuple[str, ...],
    start: Artifact | None,
) -> Spec:
    """Return all that decides the weights at each step, which leaves out where training stops.

    A stopped run finds its checkpoints by this, so a change of its form would lose them.
    """
    hyperparameters = non_default(settings, besides=(*STOPPING, "log_every", "decay_steps"))
    if settings.schedule != "inverse_sqrt":
        hyperparameters["decay_steps"] = settings.decay_steps or settings.steps
    spec: Spec = {
        "tokens": tokens.shards.digest("train/"),
        "vocabulary": vocab.sha256,
        "validation text": corpus.digest("valid"),
        "source weights": corpus.weights,
        "model": vocab.model_spec,
        "train": hyperparameters,
        **tokens.task.described(),
    }
    if tokens.task.examples.version > 1:
        spec["examples version"] = tokens.task.examples.version
    if start:
        spec |= {"parent": start.digest(), "frozen": sorted(freeze)}
    if vocab.lora:
        spec["lora"] = vocab.lora.described()
    return spec


def _planned(
    workspace: Workspace, given: TrainSettings, tokens: Tokens, corpus: Corpus, vocab: Vocab
) -> TrainSettings:
    """Return the settings with steps in place of epochs, and with the defaults of fine-tuning.

    If that changes them, they are logged at once.
    """
    window = vocab.backend.max_length if tokens.task.examples.packs_rows else None
    epoch_steps = partial(
        _epoch_steps, workspace, tokens.shards, given.seed, corpus.weights, window
    )
    if vocab.tuning:
        histograms = tokens.shards.json("report.json")["histograms"].values()
        longer_side = max(map(_count_tokens, histograms))
        settings = vocab.tuning.training(given, longer_side, epoch_steps)
    else:
        settings = given.in_steps(epoch_steps)
    if settings != given:
        chosen = {f"train.{key}": value for key, value in vars(settings).items() if key != "epochs"}
        workspace.live.send(Report(parameters=chosen))
    return settings


def _count_tokens(histogram: list[int]) -> int:
    """Return the number of tokens in all rows, given how many rows have each length."""
    return sum(length * rows for length, rows in enumerate(histogram))


def _epoch_steps(
    workspace: Workspace,
    shards: Artifact,
    seed: int,
    source_weights: list[float],
    window: int | None,
    batch_tokens: int,
) -> int:
    """Return the number of batches in the first epoch, which is counted once and then cached."""

    def count(writer: ArtifactWriter) -> None:
        """Go through the batches of the first epoch, and write their number."""
        batches = batch_plan(shards, batch_tokens, seed, source_weights, window).batches()
        first_epoch = takewhile(lambda batch: batch.next_position[0] == 0, batches)
        writer.write_json("steps.json", max(1, sum(1 for _ in first_epoch)))

    batching = [batch_tokens, seed, source_weights, window]
    spec = {"epoch of": shards.digest("train/"), "batches": batching}
    return int(workspace.cache.build(spec, count).json("steps.json"))


def _make(
    workspace: Workspace, job: Job, spec: Spec, from_parent: bool, writer: ArtifactWriter
) -> None:
    """Train the trajectory that `spec` describes as far as the job asks, and write the result."""
    manager = job.checkpoints
    with workspace.cache.lock(manager.folder.name):
        if workspace.cache.rerunning:
            writer.entry.delete()
            manager.folder.delete()
            workspace.cache.rerun_begun()
        checkpoint = manager.newest(job.settings)
        if not (checkpoint and is_final(checkpoint, job)):
            if note := trajectories.start_note(workspace, job, spec, checkpoint, from_parent):
                workspace.live.note(note)
            manager.set_spec(spec)
            checkpoint = train_to_the_end(workspace, job)
        _write_result(job, checkpoint, writer)


def _write_result(job: Job, checkpoint: Checkpoint, writer: ArtifactWriter) -> None:
    """Link the weights that averaging may need, and write the ranking, curves and samples."""
    manager = job.checkpoints
    settings = job.settings
    progress = checkpoint.progress
    for step in progress.kept(settings):
        _link(writer, weights_at(step), checkpoint.weights[step], WEIGHTS)
    if settings.ema_decay:
        _link(writer, EMA_FILE, checkpoint.state, EMA_FILE)
    result = {
        "steps": progress.step,
        "skipped": progress.skipped,
        "ranked": progress.ranked(settings),
        "status": manager.status(),
    }
    writer.write_json(RESULT, result)
    writer.write_json(CURVES, list(manager.points(settings, progress.step, set())))
    writer.write_json(SAMPLES, list(manager.samples(settings, progress.step)))


def _link(writer: ArtifactWriter, name: str, origin: Artifact, origin_name: str) -> None:
    """Add a checkpoint's file of tensors under another name, with any shards that go with it."""
    stem = origin_name.removesuffix(SUFFIX)
    for file in files_of(origin_name, origin.files):
        writer.adopt(name.removesuffix(SUFFIX) + file.removeprefix(stem), origin, file)


def _report(stage_name: str, checkpoints: Checkpoints, settings: TrainSettings) -> Report:
    """Return the report of a finished training: its curves, size, speed and hardware."""
    result = checkpoints.files.json(RESULT)
    status = result["status"]
    points = checkpoints.points()
    parameters = status.get("parameters") or _count_parameters(checkpoints.files)
    rates = [point.value for point in points if point.name == "train/tokens_per_second"]
    rate = statistics.median(rates[1:] or rates or [0])  # The first includes the warm-up.
    valid_losses = [point.value for point in points if point.name == "valid/loss"]
    early = " (stopped early)" if result["steps"] < settings.steps else ""

    report = curves_report(stage_name, points, checkpoints.samples())
    report.summary = (
        f"{plural(result['steps'], 'step')}{early}, {quantity(parameters)} parameters, "
        f"{rate:,.0f} tokens/s"
    )
    if status.get("sharding") == "full":
        report.summary += f", sharded over {status['workers']} workers"
    report.path = str(checkpoints.files.folder)
    report.facts = {
        "steps": result["steps"],
        "tokens_per_second": rate,
        "parameters": parameters,
        "valid_loss": valid_losses[-1] if valid_losses else None,
    }
    for key in status.keys() & {"workers", "device", "precision", "sharding"}:
        report.tags[f"hardware.{key}"] = status[key]
    if stage_name == "train":
        report.metrics.append(Point("model/parameters", parameters))
    if result["skipped"]:
        skipped = plural(result["skipped"], "step")
        report.warnings.append(f"{skipped} had no finite gradient, and changed nothing.")
    return report


def _count_parameters(files: Artifact) -> int:
    """Count the numbers in a checkpoint, for a training whose workers left no status with that."""
    weights = read_weights(files, files.names("step-")[0])
    return sum(map(math.prod, weights.shapes.values()))
