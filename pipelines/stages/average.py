"""average: checkpoints -> a model folder."""

from dataclasses import dataclass

from ...data.source import Languages
from ...infra.storage.artifact import Artifact, ArtifactWriter
from ...model import averaging
from ...model.folder import ModelFolder
from ...model.settings import AverageSettings
from ...model.tasks import Task
from ..context.stage import current_context, stage
from ..passes.models import write_model
from .train import EMA, Checkpoints, weights_at
from .vocab import Vocab

VERSION = 1


@dataclass(frozen=True)
class Model:
    folder: Artifact
    task: Task
    steps: list[int]  # that it is the mean of; none for the exponential average
    parent: Artifact | None

    @property
    def how(self) -> str:
        steps = f"step{'s' * (len(self.steps) > 1)} {', '.join(map(str, self.steps))}"
        return f"the mean of {steps}" if self.steps else "the exponential average"


@stage(version=VERSION)
def average(
    checkpoints: Checkpoints, vocab: Vocab, sides: Languages, settings: AverageSettings
) -> Model:
    context, model = current_context(), averaged(checkpoints, vocab, sides, settings)
    context.log.results["model"] = f"average/{model.folder.entry.folder.name}"
    context.tracker.tags({"averaged": model.steps or "ema", "model_digest": model.folder.digest()})
    context.log.report(model.how, model.folder, steps=model.steps)
    return model


def averaged(
    checkpoints: Checkpoints, vocab: Vocab, sides: Languages, settings: AverageSettings
) -> Model:
    stored, task = checkpoints.files, checkpoints.task
    ranked, last = stored.json("result.json")["ranked"], settings.last
    steps = sorted(ranked)[-last:] if last else sorted(ranked[: settings.best or 0])
    names = list(map(weights_at, steps)) or [EMA]

    def make(writer: ArtifactWriter) -> None:
        weights = averaging.average(map(stored.read, names))
        folder = ModelFolder(vocab.model, *sides, weights, vocab.serialized, task, vocab.code)
        write_model(folder, writer)

    spec = {
        "checkpoints": [stored.files[name].sha256 for name in names],
        "vocabulary": vocab.sha256,
        "languages": list(sides),
        "model": vocab.model_spec,
    }
    folder = current_context().cache.build(spec | task.described(), make)
    return Model(folder, task, steps, vocab.parent)
