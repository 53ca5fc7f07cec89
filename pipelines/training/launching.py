"""Taking a training from its newest checkpoint to its last, on the executor's workers."""

from functools import partial

from ...infra.cluster.workers import plan_workers
from ..runner.workspace import Workspace
from .checkpoints import Checkpoint
from .entry import start_worker
from .job import Job
from .monitor import Monitor

# With fewer tokens in a step, a worker mostly waits for the others.
FEWEST_TOKENS_ON_A_GPU = 2000
FEWEST_TOKENS_ON_A_CPU = 256


def is_final(checkpoint: Checkpoint, job: Job) -> bool:
    """Return whether a checkpoint is of the job's last step, and has been validated."""
    progress = checkpoint.progress
    is_last_step = progress.step == progress.last_step(job.settings)
    return is_last_step and not progress.validation_due(job.settings)


def train_to_the_end(workspace: Workspace, job: Job) -> Checkpoint:
    """Run the workers, and return their final checkpoint. This raises if they stop before it."""
    _run_workers(workspace, job)
    checkpoint = job.checkpoints.newest(job.settings)
    if checkpoint and is_final(checkpoint, job):
        return checkpoint
    step = checkpoint.progress.step if checkpoint else 0
    workspace.live.note(f"saved at step {step:,}")
    workspace.stop.saved = f"Training is saved at step {step:,}."
    workspace.stop.check()
    raise ConnectionError("The workers ended without their last checkpoint.")


def _run_workers(workspace: Workspace, job: Job) -> None:
    """Start as many workers as suit the cluster, and follow their progress until they end."""
    executor = workspace.executor
    workers = plan_workers(job.compute, executor.nodes(), can_grow=not executor.is_local)
    share = job.settings.batch_tokens // workers.most
    fewest = FEWEST_TOKENS_ON_A_GPU if workers.on_gpu else FEWEST_TOKENS_ON_A_CPU
    if workers.most > 1 and share < fewest:
        workspace.live.warn(
            f"Each of {workers.most} workers gets only {share:,} tokens a step, and will mostly "
            f"wait for the others. Raise {workspace.stage}.batch_tokens or lower compute.workers."
        )
    executor.wait_for_room(workers, workspace.live.note)
    job.checkpoints.clear_signals()
    scratch = job.checkpoints.folder / "ray"
    with workspace.live.progress() as advance:
        monitor = Monitor(workspace, job, advance)
        executor.run_workers(partial(start_worker, job), workers, job.compute, scratch, monitor)
        monitor.read()
