"""Finding the checkpoints that a training carries on from, and saying why if there are none.

A trajectory is the store's folder for all runs whose weights are the same at each step.
"""

from ...infra.storage.artifact import Artifact, Spec, digest_of
from ...model.settings import TrainSettings
from ..runner.workspace import Workspace
from .checkpoints import Checkpoint, CheckpointManager
from .job import Job
from .parent import COPYING_STAGE, copies_by_earlier_releases

TRAJECTORIES = "trajectories"
# These follow from train.steps where a recipe leaves them out.
FOLLOWING_STEPS = ("decay_steps", "warmup_steps", "checkpoint_every")


def folder_of(workspace: Workspace, spec: Spec) -> str:
    """Return the folder of the store that holds the checkpoints of the training with this spec."""
    return f"{TRAJECTORIES}/{digest_of([workspace.cache.version, spec])}"


def as_begun_earlier(workspace: Workspace, spec: Spec, parent: Artifact) -> Spec:
    """Return the spec under which an earlier release began this fine-tuning, or else `spec`."""
    for copy in copies_by_earlier_releases(workspace, parent):
        earlier = spec | {"parent": copy.digest()}
        if (workspace.cache.store / folder_of(workspace, earlier)).children():
            workspace.cache.keep(f"{COPYING_STAGE}/{copy.entry.folder.name}")
            return earlier
    return spec


def start_note(
    workspace: Workspace, job: Job, spec: Spec, checkpoint: Checkpoint | None, from_parent: bool
) -> str | None:
    """Return the remark on where training starts, unless it plainly starts from nothing."""
    settings = job.settings
    if checkpoint:
        return f"carrying on from step {checkpoint.progress.step:,}"
    if job.checkpoints.steps():
        return f"starting afresh: {why_none_resumes(job.checkpoints, settings)}"
    if from_parent and workspace.resolved.parent:
        return f"starting from the weights of {workspace.resolved.parent.reference}"
    decays_to_the_end = settings.schedule != "inverse_sqrt" and not settings.decay_steps
    if decays_to_the_end and workspace.stage == "train" and _has_other_length(workspace, spec):
        return (
            f"starting afresh: the {settings.schedule} decay is as long as train.steps, "
            "so other steps make another training, unless train.decay_steps is set"
        )
    return None


def _has_other_length(workspace: Workspace, spec: Spec) -> bool:
    """Return whether the store holds this same training with another length of its decay."""
    trajectories = workspace.cache.store / TRAJECTORIES
    for name in trajectories.children():
        other = CheckpointManager(trajectories / name).spec()
        if not other or other["train"].get("decay_steps") == spec["train"]["decay_steps"]:
            continue
        if _digest_of_any_length(other) == _digest_of_any_length(spec):
            return True
    return False


def _digest_of_any_length(spec: Spec) -> str:
    """Return a hash of a trajectory's spec without the settings that follow from its steps."""
    rest = {key: value for key, value in spec["train"].items() if key not in FOLLOWING_STEPS}
    return digest_of(spec | {"train": rest})


def why_none_resumes(manager: CheckpointManager, settings: TrainSettings) -> str:
    """Return the reason why a run with these settings can resume none of the stored checkpoints."""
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
