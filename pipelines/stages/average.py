"""average: checkpoints -> a model folder."""

import hashlib

from ...infra.storage.artifact import Artifact, Attempt
from ...model import averaging
from ...model.folder import ModelFolder
from ...model.tasks import Task
from ..recipe.schema import Recipe, chosen
from ..runs.context import Run, stage
from .train import EMA, weights_at

VERSION = 1


@stage(version=VERSION)
def average(run: Run, checkpoints: Artifact, vocabulary: bytes) -> Artifact:
    model, steps = averaged(run, run.recipe, run.task, checkpoints, vocabulary)
    run.record.model = f"average/{model.slot.folder.name}"
    summary = f"the mean of step{'s' * (len(steps) > 1)} {', '.join(map(str, steps))}"
    run.tracker.tags({"averaged": steps or "ema", "model_digest": model.digest()})
    run.report(summary if steps else "the exponential average", model, steps=steps)
    return model


def averaged(
    run: Run, recipe: Recipe, task: Task, checkpoints: Artifact, vocabulary: bytes
) -> tuple[Artifact, list[int]]:
    """The model folder, and the steps that it is the mean of."""
    ranked = checkpoints.json("result.json")["ranked"]
    last, best = recipe.average.last, recipe.average.best
    steps = sorted(ranked)[-last:] if last else sorted(ranked[: best or 0])
    names = list(map(weights_at, steps)) or [EMA]

    def make(attempt: Attempt) -> None:
        weights = averaging.average(map(checkpoints.read, names))
        write_model(ModelFolder(recipe.model, *recipe.sides, weights, vocabulary, task), attempt)

    spec = {
        "checkpoints": [checkpoints.files[name].sha256 for name in names],
        "vocabulary": hashlib.sha256(vocabulary).hexdigest(),
        "languages": list(recipe.sides),
        "model": chosen(recipe.model),
    }
    return run.build(spec | task.described(), make), steps


def write_model(folder: ModelFolder, attempt: Attempt) -> None:
    for name, content in folder.files().items():
        attempt.write(name, content)
