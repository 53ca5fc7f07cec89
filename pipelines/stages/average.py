"""average: checkpoints -> a model folder."""

from dataclasses import dataclass, replace

from ...data.source import Languages
from ...infra.storage.artifact import Artifact, ArtifactWriter, Spec
from ...model import averaging
from ...model.description import ModelDescription
from ...model.settings import AverageSettings, DecodeSettings, LoraSettings
from ...model.tasks import Task
from ...model.weights import write_weights
from ..models.storage import (
    read_description,
    read_weights,
    whole_weights,
    write_described,
    write_description,
)
from ..recipe.glossary import decode_spec, load_glossary
from ..runner.stage import current_context, stage
from .train import EMA, Checkpoints, weights_at
from .vocab import Vocab

VERSION = 1


@dataclass(frozen=True)
class Model:
    folder: Artifact  # with its task's default decoding, so that `decode` is in no key twice
    finished: Artifact  # the same weights with the recipe's `decode`, as users get the model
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
    checkpoints: Checkpoints,
    vocab: Vocab,
    sides: Languages,
    settings: AverageSettings,
    decode: DecodeSettings,
) -> Model:
    context, model = current_context(), averaged(checkpoints, vocab, sides, settings)
    model = replace(model, finished=_with_decode(model.folder, decode))
    context.log.results["model"] = f"average/{model.finished.entry.folder.name}"
    context.tracker.tags(
        {"averaged": model.steps or "ema", "model_digest": model.finished.digest()}
    )
    context.log.report(model.how, model.finished, steps=model.steps)
    return model


def _with_decode(mean: Artifact, decode: DecodeSettings) -> Artifact:
    """Return a model with these decoding settings, whose weights are linked to those of `mean`."""
    workspace = current_context().workspace
    if workspace.run.is_dry_run:
        return mean
    description = read_description(mean)
    decode = load_glossary(decode, description.all_directions)

    def make(writer: ArtifactWriter) -> None:
        write_described(mean, replace(description, decode=decode).finished(), writer)

    spec = {"mean": mean.digest(), "decode": decode_spec(decode)}
    has_averaged = workspace.cache.made_something
    finished = workspace.cache.build(spec, make)
    workspace.cache.made_something = has_averaged  # A new description alone is no new average.
    return finished


def averaged(
    checkpoints: Checkpoints, vocab: Vocab, sides: Languages, settings: AverageSettings
) -> Model:
    stored, task = checkpoints.files, checkpoints.task
    settings = vocab.tuning.averaging(settings) if vocab.tuning else settings
    ranked, last = stored.json("result.json")["ranked"], settings.last
    steps = sorted(ranked)[-last:] if last else sorted(ranked[: settings.best or 0])
    names = list(map(weights_at, steps)) or [EMA]

    def make(writer: ArtifactWriter) -> None:
        model = ModelDescription(
            backend=vocab.backend,
            vocabulary=vocab.vocabulary,
            source=sides.source,
            target=sides.target,
            task=task,
            directions=tuple(vocab.leads),
            decode=task.default_decode,
        ).finished()
        chosen = [read_weights(stored, name) for name in names]
        whole = [whole_weights(model, vocab.parent, vocab.lora, weights) for weights in chosen]
        with writer.local_folder() as path:
            write_weights(path, averaging.average(whole))
        write_description(model, writer)

    spec: Spec = {
        "checkpoints": [stored.files[name].sha256 for name in names],
        "vocabulary": vocab.sha256,
        "languages": list(sides),
        "model": vocab.model_spec,
    }
    if vocab.leads:
        spec["directions"] = list(map(list, vocab.leads))
    if vocab.lora and vocab.parent:
        spec |= {"parent": vocab.parent.digest(), "lora": vars(vocab.lora)}
    folder = current_context().cache.build(spec | task.described(), make)
    return Model(folder, folder, task, steps, vocab.parent, vocab.lora)
