"""train: token shards -> the checkpoints that averaging may use, and the curves.

The work itself lives in a trajectory, whose key leaves out when to stop: so a run with more steps
carries on. The stage's own artifact links to the files that this run ends with.
"""

import hashlib
import shutil
import statistics
from functools import partial

from ... import RunError
from ...infra.cluster.workers import Workers, plan_workers
from ...infra.storage.artifact import Artifact, Attempt, Spec, digest_of
from ...infra.tracking.tracker import Point
from ...model.settings import TrainSettings
from ...model.tasks import Task
from ..recipe.schema import Recipe, chosen
from ..runs.context import Run, stage
from ..runs.record import all_records
from ..terminal import plural, size
from ..training.job import Job
from ..training.monitor import Monitor, forward
from ..training.trajectory import RESUMABLE, WEIGHTS, Checkpoint, Trajectory
from .clean import Corpus

VERSION = 1
# These choose where to stop and what to keep. They never change the weights of a given step.
STOPPING = ("steps", "patience", "valid_metric", "keep_last", "keep_best")
FEWEST_TOKENS_FOR_A_WORKER = {True: 2000, False: 256}  # by whether it has a GPU
EMA = "ema.safetensors"
SAMPLES = "samples.json"  # older artifacts lack it


def weights_at(step: int) -> str:
    return f"step-{step:09}.safetensors"


@stage(version=VERSION)
def train(
    run: Run, tokens: Artifact, corpus: Corpus, vocabulary: bytes, start: Artifact | None
) -> Artifact:
    """`start` is the model folder whose weights it begins with, if any."""
    return trained(run, run.recipe, run.task, tokens, corpus, vocabulary, start)


def trained(
    run: Run,
    recipe: Recipe,
    task: Task,
    tokens: Artifact,
    corpus: Corpus,
    vocabulary: bytes,
    start: Artifact | None,
) -> Artifact:
    settings = recipe.train
    course = chosen(settings, besides=(*STOPPING, "log_every", "decay_steps"))
    if settings.schedule != "inverse_sqrt":
        course["decay_steps"] = settings.decay_steps or settings.steps
    spec: Spec = {
        "tokens": tokens.digest("train/"),
        "vocabulary": hashlib.sha256(vocabulary).hexdigest(),
        "validation text": corpus.digest("valid"),
        "source weights": corpus.weights,
        "model": chosen(recipe.model),
        "train": course,
        **task.described(),
    }
    if start:
        spec |= {"parent": start.digest(), "frozen": sorted(recipe.finetune.freeze)}
    name = f"trajectories/{digest_of([run.stage.version, spec])}"
    run.needs(name)
    sources, (targets, *_) = corpus.with_references("valid")
    trajectory = Trajectory(run.store / name)
    job = Job(
        recipe, trajectory, tokens, corpus.weights, vocabulary, (sources, targets), start, task
    )
    stopping = {key: value for key, value in chosen(settings).items() if key in STOPPING}
    checkpoints = run.build(spec | {"train": course | stopping}, partial(_make, run, job))
    _log(run, job, checkpoints)
    return checkpoints


def _make(run: Run, job: Job, attempt: Attempt) -> None:
    trajectory, settings = job.trajectory, job.recipe.train
    with run.alone(trajectory.folder.name):
        if run.rerunning:
            attempt.slot.delete()
            trajectory.folder.delete()
            run.record.rerun.remove(run.stage.name)  # so a retry resumes the new training
            run.record.save()
        checkpoint = trajectory.newest(settings)
        if not _is_final(checkpoint, settings):
            _announce(run, job, checkpoint)
            _check_disk(run, job, checkpoint)
            _fit(run, job)
            checkpoint = trajectory.newest(settings)
        if not checkpoint or not _is_final(checkpoint, settings):
            run.note(f"saved at step {checkpoint.progress.step if checkpoint else 0:,}")
            run.check()
            raise ConnectionError("The workers ended without their last checkpoint.")

        progress = checkpoint.progress
        for step in progress.kept(settings):
            attempt.adopt(weights_at(step), checkpoint.weights[step], WEIGHTS)
        if settings.ema_decay:
            attempt.adopt(EMA, checkpoint.state, EMA)
        result = {
            "steps": progress.step,
            "skipped": progress.skipped,
            "ranked": progress.ranked(settings),
            "status": trajectory.status(),
        }
        attempt.write_json("result.json", result)
        attempt.write_json("curves.json", list(trajectory.points(settings, progress.step, set())))
        attempt.write_json(SAMPLES, list(trajectory.samples(settings, progress.step)))


def _is_final(checkpoint: Checkpoint | None, settings: TrainSettings) -> bool:
    if checkpoint is None:
        return False
    progress = checkpoint.progress
    return progress.step == progress.last_step(settings) and not progress.validation_due(settings)


def _announce(run: Run, job: Job, checkpoint: Checkpoint | None) -> None:
    settings = job.recipe.train
    if checkpoint:
        run.note(f"carrying on from step {checkpoint.progress.step:,}")
    elif job.trajectory.steps():
        run.note("starting afresh: the stored checkpoints are damaged, or not those this run needs")
    elif run.record.parent and job.parent is run.parent:
        run.note(f"starting from the weights of {run.record.parent.reference}")
    elif settings.schedule != "inverse_sqrt" and not settings.decay_steps and _trained_before(run):
        run.note(
            f"starting afresh: the {settings.schedule} decay is as long as train.steps, "
            "so other steps make another training, unless train.decay_steps is set"
        )


def _trained_before(run: Run) -> bool:
    """Whether a run of this name, which the user may think to carry on, had other steps."""
    steps = {
        record.recipe["train"]["steps"]
        for record in all_records(run.home)
        if record.goes_by(run.recipe.name) and "train" in record.stages
    }
    return run.stage.name == "train" and bool(steps - {run.recipe.train.steps})


def _check_disk(run: Run, job: Job, checkpoint: Checkpoint | None) -> None:
    if not run.store.on_disk:
        return
    settings = job.recipe.train
    saves = -(-settings.steps // settings.checkpoint_every)
    weights = min(saves, settings.keep_last + settings.keep_best + RESUMABLE)
    states = min(saves, RESUMABLE + 1) * (3 if settings.ema_decay else 2)
    copies = weights + states + 2  # and the averaged model, here and in MLflow
    needed = 4 * job.parameters * copies
    needed -= job.trajectory.folder.size() if checkpoint else 0
    if (free := shutil.disk_usage(run.store.path).free) < needed:
        raise RunError(
            f"Training needs {size(needed)} for checkpoints, and {run.store} has {size(free)} "
            "free. Try `attnflow gc`, a lower train.keep_last, or another compute.storage."
        )


def _fit(run: Run, job: Job) -> None:
    from ...infra.cluster.training import fit

    compute, cluster, trajectory = run.recipe.compute, run.cluster, job.trajectory
    nodes = [node["Resources"] for node in cluster.nodes()]
    workers = plan_workers(compute, nodes, can_grow=not cluster.is_local)
    _warn_of_hungry_workers(run, job.recipe.train, workers)
    trajectory.clear_signals()
    with run.terminal.progress(run.stage.name) as advance:
        monitor = Monitor(run, job, advance)
        failure = fit(cluster, job, workers, compute, trajectory.folder / "ray", monitor)
        monitor.read()
    if failure:
        raise failure


def _warn_of_hungry_workers(run: Run, settings: TrainSettings, workers: Workers) -> None:
    share = settings.batch_tokens // workers.most
    if workers.most > 1 and share < FEWEST_TOKENS_FOR_A_WORKER[workers.on_gpu]:
        run.warn(
            f"Each of {workers.most} workers gets only {share:,} tokens a step, and will mostly "
            f"wait for the others. Raise {run.stage.name}.batch_tokens or lower compute.workers."
        )


def _log(run: Run, job: Job, checkpoints: Artifact) -> None:
    result = checkpoints.json("result.json")
    points = [Point(*point) for point in checkpoints.json("curves.json")]
    parameters = job.parameters
    forward(run, points, checkpoints.json(SAMPLES) if SAMPLES in checkpoints.files else [])
    if run.stage.name == "train":
        run.tracker.points([Point("model/parameters", parameters)])
    used = result["status"].keys() & {"workers", "device", "precision"}
    run.tracker.tags({f"hardware.{key}": result["status"][key] for key in used})

    rates = [point.value for point in points if point.name == "train/tokens_per_second"]
    rate = statistics.median(rates[1:] or rates or [0])  # the first holds the warm-up
    early = " (stopped early)" if result["steps"] < job.recipe.train.steps else ""
    if result["skipped"]:
        run.warn(
            f"{plural(result['skipped'], 'step')} had no finite gradient, and changed nothing."
        )
    run.report(
        f"{plural(result['steps'], 'step')}{early}, {parameters / 1e6:.3g}M parameters, "
        f"{rate:,.0f} tokens/s",
        checkpoints,
        steps=result["steps"],
        tokens_per_second=rate,
        parameters=parameters,
        valid_loss=next((p.value for p in reversed(points) if p.name == "valid/loss"), None),
    )
