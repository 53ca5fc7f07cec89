"""average: checkpoints -> a model folder."""

from dataclasses import dataclass, replace

from ...data.source import Languages
from ...infra.storage.artifact import Artifact, ArtifactWriter, Spec
from ...model import averaging
from ...model.backends.transformers.generation import with_reserved_tokens_banned
from ...model.folder import ModelFolder
from ...model.settings import AverageSettings, LoraSettings
from ...model.tasks import Task
from ..models.storage import merge_adapters, write_model
from ..runner.stage import current_context, stage
from .train import EMA, Checkpoints, weights_at
from .vocab import Vocab

VERSION = 1


@dataclass(frozen=True)
class Model:
    folder: Artifact
    task: Task
    steps: list[int]  # that it is the mean of; none for the exponential average
    parent: Artifact | None
    lora: LoraSettings | None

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
    settings = vocab.tuning.averaging(settings) if vocab.tuning else settings
    ranked, last = stored.json("result.json")["ranked"], settings.last
    steps = sorted(ranked)[-last:] if last else sorted(ranked[: settings.best or 0])
    names = list(map(weights_at, steps)) or [EMA]

    def make(writer: ArtifactWriter) -> None:
        folder = ModelFolder(
            vocab.model, *sides, b"", vocab.serialized, task, vocab.code, tuple(vocab.leads)
        )
        weights = merge_adapters(folder, vocab.parent, vocab.lora, map(stored.read, names))
        if vocab.model.is_pretrained:
            folder = with_reserved_tokens_banned(folder)
        write_model(replace(folder, weights=averaging.average(weights)), writer)

    spec: Spec = {
        "checkpoints": [stored.files[name].sha256 for name in names],
        "vocabulary": vocab.sha256,
        "languages": list(sides),
        "model": vocab.model_spec,
    }
    if vocab.model.is_pretrained:
        spec["generation"] = "without reserved tokens"
    if vocab.leads:
        spec["directions"] = list(map(list, vocab.leads))
    if vocab.lora and vocab.parent:
        spec |= {"parent": vocab.parent.digest(), "lora": vars(vocab.lora)}
    folder = current_context().cache.build(spec | task.described(), make)
    return Model(folder, task, steps, vocab.parent, vocab.lora)
