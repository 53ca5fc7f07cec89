"""average: checkpoints -> a model folder."""

from dataclasses import dataclass, replace

from ...data.cleaning.trained_on import TRAINED_ON
from ...data.source import Languages
from ...infra.storage.artifact import Artifact, ArtifactWriter, Spec
from ...model import averaging
from ...model.description import ModelDescription
from ...model.settings import AverageSettings, DecodeSettings, LoraSettings
from ...model.tasks import Task
from ...model.training.progress import EMA_FILE
from ...model.weights import write_weights
from ..models.storage import (
    read_description,
    read_weights,
    whole_weights,
    write_described,
    write_description,
)
from ..recipe.glossary import decode_spec, load_glossary
from ..runner.report import Report, Results, StageResult
from ..runner.stage import stage
from ..runner.workspace import Workspace
from .clean import Corpus
from .train import RESULT, Checkpoints, weights_at
from .vocab import Vocab

VERSION = 1


@dataclass(frozen=True)
class Model:
    """A run's finished model in the store, and how it was made."""

    folder: Artifact  # with its task's default decoding, so that `decode` is in no key twice
    finished: Artifact  # the same weights with the recipe's `decode`, as users get the model
    task: Task
    steps: list[int]  # that it is the mean of; none for the exponential average
    parent: Artifact | None
    lora: LoraSettings | None

    @property
    def how(self) -> str:
        """The way it was averaged, in words, such as "the mean of steps 100, 200"."""
        if not self.steps:
            return "the exponential average"
        noun = "steps" if len(self.steps) > 1 else "step"
        return f"the mean of {noun} {', '.join(map(str, self.steps))}"


@stage(version=VERSION)
def average(
    workspace: Workspace,
    checkpoints: Checkpoints,
    vocab: Vocab,
    corpus: Corpus,
    settings: AverageSettings,
    decode: DecodeSettings,
) -> StageResult[Model]:
    """Average the chosen checkpoints into a model folder that holds the run's decoding settings."""
    mean = build_mean(workspace, checkpoints, vocab, corpus.sides, settings)
    finished = _finish(workspace, mean.folder, decode, corpus.shards)
    report = Report(
        mean.how,
        path=str(finished.folder),
        facts={"steps": mean.steps},
        tags={"averaged": mean.steps or "ema", "model_digest": finished.digest()},
        results=Results(model=f"average/{finished.entry.folder.name}"),
    )
    return StageResult(replace(mean, finished=finished), report)


def build_mean(
    workspace: Workspace,
    checkpoints: Checkpoints,
    vocab: Vocab,
    sides: Languages,
    settings: AverageSettings,
) -> Model:
    """Return the mean of the chosen checkpoints, as a model that decodes by its task's defaults."""
    task = checkpoints.task
    if vocab.tuning:
        settings = vocab.tuning.averaging(settings)
    steps = _chosen_steps(checkpoints.files.json(RESULT)["ranked"], settings)
    names = [weights_at(step) for step in steps] or [EMA_FILE]

    def make(writer: ArtifactWriter) -> None:
        """Write the mean tensor by tensor in the model's dtype, and then the rest of its folder."""
        model = ModelDescription(
            backend=vocab.backend,
            vocabulary=vocab.vocabulary,
            source=sides.source,
            target=sides.target,
            task=task,
            directions=tuple(vocab.leads),
            decode=task.default_decode,
        ).finished()
        stored = [read_weights(checkpoints.files, name) for name in names]
        whole = whole_weights(model, checkpoints.start, vocab.lora, stored)
        with writer.local_folder() as directory:
            write_weights(directory, model.backend.as_stored(averaging.average(whole)))
        write_description(model, writer)

    # A pre-trained model is found by this too, and a stopped run's checkpoints by that model.
    spec: Spec = {
        "checkpoints": [checkpoints.digest(name) for name in names],
        "vocabulary": vocab.sha256,
        "languages": list(sides),
        "model": vocab.model_spec,
        **task.described(),
    }
    if vocab.leads:
        spec["directions"] = list(map(list, vocab.leads))
    if vocab.lora and checkpoints.start:
        spec |= {"parent": checkpoints.start.digest(), "lora": vocab.lora.described()}
    folder = workspace.cache.build(spec, make)
    return Model(folder, folder, task, steps, vocab.parent, vocab.lora)


def _chosen_steps(ranked: list[int], settings: AverageSettings) -> list[int]:
    """Return the steps to average, in order, given all steps best first. The EMA needs none."""
    if settings.last:
        return sorted(ranked)[-settings.last :]
    return sorted(ranked[: settings.best or 0])


def _finish(
    workspace: Workspace, mean: Artifact, decode: DecodeSettings, corpus: Artifact
) -> Artifact:
    """Return a model with these decoding settings and the hashes of its training text.

    Its weights are linked to those of `mean`.
    """
    if workspace.run.is_dry_run:
        return mean
    description = read_description(mean)
    decode = load_glossary(decode, description.all_directions)

    def make(writer: ArtifactWriter) -> None:
        """Link the weights and the hashes, and write the description with the decoding settings."""
        write_described(mean, replace(description, decode=decode).finished(), writer)
        writer.adopt(TRAINED_ON, corpus, TRAINED_ON)

    spec = {
        "mean": mean.digest(),
        "decode": decode_spec(decode),
        "trained on": corpus.digest(TRAINED_ON),
    }
    return workspace.cache.build_aside(spec, make)
