"""train: token shards -> the checkpoints that averaging may use, and the curves.

The work itself lives in `trajectories/`, under a key that leaves out when to stop: so a run with
more steps carries on. The stage's own artifact links to the files that this run ends with.
"""

import math
import statistics
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

from safetensors import deserialize

from ...infra.home import Home
from ...infra.storage.artifact import Artifact, ArtifactWriter, Spec, digest_of
from ...infra.tracking.tracker import Point
from ...model.settings import TrainSettings
from ...model.tasks import Task
from ..console.terminal import plural
from ..recipe.schema import non_default
from ..records.record import all_records
from ..reports.samples import Samples
from ..runner.stage import current_context, stage
from ..training.checkpoints import WEIGHTS, Checkpoint, CheckpointManager
from ..training.job import Job, batch_plan
from ..training.launching import fit, is_final
from ..training.monitor import log_curves
from .clean import Corpus
from .tokenize import Tokens
from .vocab import Vocab

VERSION = 1
# These choose where to stop and what to keep. They never change the weights of a given step.
STOPPING = ("steps", "patience", "valid_metric", "keep_last", "keep_best")
EMA = "ema.safetensors"
SAMPLES = "samples.json"  # older artifacts lack it


@dataclass(frozen=True)
class Checkpoints:
    files: Artifact
    task: Task

    def points(self) -> list[Point]:
        return [Point(*point) for point in self.files.json("curves.json")]

    def samples(self) -> list[Samples]:
        return self.files.json(SAMPLES) if SAMPLES in self.files.files else []


def weights_at(step: int) -> str:
    return f"step-{step:09}.safetensors"


@stage(version=VERSION)
def train(
    tokens: Tokens,
    corpus: Corpus,
    vocab: Vocab,
    settings: TrainSettings,
    freeze: tuple[str, ...],
    pretrained: Artifact | None = None,
) -> Checkpoints:
    """It begins with the weights of `pretrained`, or else of the parent, if there is one."""
    return trained(tokens, corpus, vocab, settings, freeze, pretrained or vocab.parent)


def trained(
    tokens: Tokens,
    corpus: Corpus,
    vocab: Vocab,
    settings: TrainSettings,
    freeze: tuple[str, ...],
    start: Artifact | None,
) -> Checkpoints:
    context, settings = current_context(), _planned(settings, tokens, corpus, vocab)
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
    if (version := tokens.task.examples.version) > 1:
        spec["examples version"] = version
    if start:
        spec |= {"parent": start.digest(), "frozen": sorted(freeze)}
    if vocab.lora:
        spec |= {"lora": vars(vocab.lora)}
    context.cache.keep(name := f"trajectories/{digest_of([context.cache.version, spec])}")
    valid = {corpus.sides_of(each): corpus.with_references(each) for each in corpus.validation_sets}
    job = Job(
        backend=vocab.backend,
        settings=settings,
        compute=context.compute,
        task=tokens.task,
        checkpoints=CheckpointManager(context.cache.store / name),
        tokens=tokens.shards,
        weights=corpus.weights,
        vocabulary=vocab.vocabulary,
        valid={sides: (sources, targets) for sides, (sources, (targets, *_)) in valid.items()},
        multilingual=bool(vocab.leads),
        parent=start,
        freeze=freeze,
        lora=vocab.lora,
    )
    stopping = {key: value for key, value in non_default(settings).items() if key in STOPPING}
    make = partial(_make, job, start is not None and start is vocab.parent)
    checkpoints = Checkpoints(
        context.cache.build(spec | {"train": hyperparameters | stopping}, make), job.task
    )
    _log(job, checkpoints)
    return checkpoints


def _planned(given: TrainSettings, tokens: Tokens, corpus: Corpus, vocab: Vocab) -> TrainSettings:
    """With steps in place of epochs, and in fine-tuning with its own defaults."""
    context, shards = current_context(), tokens.shards
    window = vocab.backend.max_length if tokens.task.examples.packs_rows else None

    def epoch_steps(batch_tokens: int) -> int:
        def count(writer: ArtifactWriter) -> None:
            first = takewhile(
                lambda batch: batch.next_position[0] == 0, batch_plan(shards, *how).batches()
            )
            writer.write_json("steps.json", sum(1 for _ in first) or 1)

        how = batch_tokens, given.seed, corpus.weights, window
        spec = {"epoch of": shards.digest("train/"), "batches": list(how)}
        return int(context.cache.build(spec, count).json("steps.json"))

    if vocab.tuning:
        report = shards.json("report.json")
        sides = (sum(n * rows for n, rows in enumerate(s)) for s in report["histograms"].values())
        settings = vocab.tuning.training(given, max(sides), epoch_steps)
    else:
        settings = given.in_steps(epoch_steps)
    if settings != given:
        chosen = {f"train.{key}": each for key, each in vars(settings).items() if key != "epochs"}
        context.tracker.parameters(chosen, context.run.attempt)
    return settings


def _make(job: Job, from_parent: bool, writer: ArtifactWriter) -> None:
    context, manager, settings = current_context(), job.checkpoints, job.settings
    with context.cache.lock(manager.folder.name):
        if context.cache.rerunning:
            writer.entry.delete()
            manager.folder.delete()
            context.cache.rerun_begun()
        checkpoint = manager.newest(settings)
        if not (checkpoint and is_final(checkpoint, job)):
            if beginning := _start_note(job, checkpoint, from_parent):
                context.log.note(beginning)
            checkpoint = fit(context, job)

        progress = checkpoint.progress
        for step in progress.kept(settings):
            writer.adopt(weights_at(step), checkpoint.weights[step], WEIGHTS)
        if settings.ema_decay:
            writer.adopt(EMA, checkpoint.state, EMA)
        result = {
            "steps": progress.step,
            "skipped": progress.skipped,
            "ranked": progress.ranked(settings),
            "status": manager.status(),
        }
        writer.write_json("result.json", result)
        writer.write_json("curves.json", list(manager.points(settings, progress.step, set())))
        writer.write_json(SAMPLES, list(manager.samples(settings, progress.step)))


def _start_note(job: Job, checkpoint: Checkpoint | None, from_parent: bool) -> str | None:
    context, settings = current_context(), job.settings
    if checkpoint:
        return f"carrying on from step {checkpoint.progress.step:,}"
    if job.checkpoints.steps():
        return f"starting afresh: {why_none_resumes(job.checkpoints, settings)}"
    if from_parent and context.pins.parent:
        return f"starting from the weights of {context.pins.parent.reference}"
    if settings.schedule == "inverse_sqrt" or settings.decay_steps or context.log.stage != "train":
        return None
    if any(  # the user may think to carry that run on
        record.goes_by(context.run.recipe["name"])
        and "train" in record.stages
        and record.recipe["train"].get("steps", settings.steps) != settings.steps
        for record in all_records(Home(context.run.home))
    ):
        return (
            f"starting afresh: the {settings.schedule} decay is as long as train.steps, "
            "so other steps make another training, unless train.decay_steps is set"
        )
    return None


def why_none_resumes(manager: CheckpointManager, settings: TrainSettings) -> str:
    """The reason why a run with these settings can go on from none of the stored checkpoints."""
    stored = manager.steps()
    within_reach = [step for step in stored if step <= settings.steps]
    if not within_reach:
        return (
            f"the earliest stored checkpoint is of step {min(stored):,}, and this run ends at "
            f"step {settings.steps:,}"
        )
    if not all(map(manager.is_intact, within_reach)):
        return "the stored checkpoints are damaged"
    return "the stored checkpoints were kept for another way of stopping or averaging"


def _log(job: Job, checkpoints: Checkpoints) -> None:
    context, result = current_context(), checkpoints.files.json("result.json")
    points = checkpoints.points()
    parameters = result["status"].get("parameters") or _weights_in(checkpoints.files)
    log_curves(context, points, checkpoints.samples())
    if context.log.stage == "train":
        context.tracker.points([Point("model/parameters", parameters)])
    used = result["status"].keys() & {"workers", "device", "precision"}
    context.tracker.tags({f"hardware.{key}": result["status"][key] for key in used})

    rates = [point.value for point in points if point.name == "train/tokens_per_second"]
    rate = statistics.median(rates[1:] or rates or [0])  # the first holds the warm-up
    early = " (stopped early)" if result["steps"] < job.settings.steps else ""
    if result["skipped"]:
        context.log.warn(
            f"{plural(result['skipped'], 'step')} had no finite gradient, and changed nothing."
        )
    context.log.report(
        f"{plural(result['steps'], 'step')}{early}, {parameters / 1e6:.3g}M parameters, "
        f"{rate:,.0f} tokens/s",
        checkpoints.files,
        steps=result["steps"],
        tokens_per_second=rate,
        parameters=parameters,
        valid_loss=next((p.value for p in reversed(points) if p.name == "valid/loss"), None),
    )


def _weights_in(files: Artifact) -> int:
    """For an older artifact, whose workers did not count the parameters."""
    tensors = deserialize(files.read(files.names("step-")[0]))  # type: ignore[no-untyped-call]
    return sum(math.prod(tensor["shape"]) for _, tensor in tensors)
