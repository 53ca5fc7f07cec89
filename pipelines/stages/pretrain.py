"""pretrain: the training texts without their answers -> the model that `train` starts from."""

from dataclasses import replace

from ...infra.storage.artifact import Artifact
from ...model.backends.native.backend import NativeBackend
from ..recipe.schema import Recipe
from ..runner.report import StageResult
from ..runner.stage import stage
from ..runner.workspace import Workspace
from . import average, tokenize, train
from .clean import Corpus
from .vocab import Vocab


@stage(version=tokenize.VERSION + train.VERSION + average.VERSION)  # It does the work of all three.
def pretrain(
    workspace: Workspace, corpus: Corpus, vocab: Vocab, recipe: Recipe
) -> StageResult[Artifact]:
    """Train a model on the texts alone, by the task's pre-training task, and return its folder."""
    recipe = recipe.model_copy(update={"model": vocab.model_settings}).for_pretraining()
    backend = NativeBackend(recipe.model, vocab.backend.user_code)
    vocab = replace(vocab, backend=backend, tuning=None)  # `pretrain` has its own defaults.
    tokens = tokenize.build_tokens(workspace, corpus, vocab, recipe.as_task())
    trained = train.build_checkpoints(
        workspace, tokens, corpus, vocab, recipe.train, recipe.finetune.freeze, vocab.parent
    )
    model = average.build_mean(workspace, trained.value, vocab, recipe.sides, recipe.average).folder
    # The path is that of a model folder, which any command can take.
    return StageResult(model, replace(trained.report, path=str(model.folder)))
