"""Takes a training from its newest checkpoint to its last, on Ray Train's workers."""

from functools import partial

from ...infra.cluster.workers import plan_workers
from ..runner.stage import Context
from .checkpoints import Checkpoint
from .entry import start_worker
from .job import Job
from .monitor import Monitor

FEWEST_TOKENS_FOR_A_WORKER = {True: 2000, False: 256}  # by whether it has a GPU


def is_final(checkpoint: Checkpoint, job: Job) -> bool:
    progress, settings = checkpoint.progress, job.settings
    return progress.step == progress.last_step(settings) and not progress.validation_due(settings)


def fit(context: Context, job: Job) -> Checkpoint:
    _run_workers(context, job)
    checkpoint = job.checkpoints.newest(job.settings)
    if checkpoint and is_final(checkpoint, job):
        return checkpoint
    step = checkpoint.progress.step if checkpoint else 0
    context.log.note(f"saved at step {step:,}")
    context.stop.saved = f"Training is saved at step {step:,}."
    context.stop.check()
    raise ConnectionError("The workers ended without their last checkpoint.")


def _run_workers(context: Context, job: Job) -> None:
    from ...infra.cluster import training

    cluster, scratch = context.cluster, job.checkpoints.folder / "ray"
    workers = plan_workers(job.compute, cluster.nodes(), can_grow=not cluster.is_local)
    share = job.settings.batch_tokens // workers.most
    if workers.most > 1 and share < FEWEST_TOKENS_FOR_A_WORKER[workers.on_gpu]:
        context.log.warn(
            f"Each of {workers.most} workers gets only {share:,} tokens a step, and will mostly "
            f"wait for the others. Raise {context.log.stage}.batch_tokens or lower compute.workers."
        )
    context.turn.wait_for_room(workers, context.log.note)
    job.checkpoints.clear_signals()
    with context.log.progress() as advance:
        monitor = Monitor(context, job, advance)
        training.fit(cluster, partial(start_worker, job), workers, job.compute, scratch, monitor)
        monitor.read()
