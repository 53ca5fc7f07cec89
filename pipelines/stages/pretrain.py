"""pretrain: the training texts without their answers -> the model that `train` starts from."""

from dataclasses import replace

from ...infra.storage.artifact import Artifact
from ...model.backends.native.backend import NativeBackend
from ..recipe.schema import Recipe
from ..runner.stage import current_context, stage
from . import average, tokenize, train
from .clean import Corpus
from .vocab import Vocab


@stage(version=tokenize.VERSION + train.VERSION + average.VERSION)  # it does the work of all three
def pretrain(corpus: Corpus, vocab: Vocab, recipe: Recipe) -> Artifact:
    recipe = recipe.model_copy(update={"model": vocab.model_settings}).for_pretraining()
    backend = NativeBackend(recipe.model, vocab.backend.user_code)
    vocab = replace(vocab, backend=backend, tuning=None)  # `pretrain` has its own defaults
    freeze = recipe.finetune.freeze
    tokens = tokenize.tokenized(corpus, vocab, recipe.as_task())
    checkpoints = train.trained(tokens, corpus, vocab, recipe.train, freeze, vocab.parent)
    model = average.averaged(checkpoints, vocab, recipe.sides, recipe.average).folder
    current_context().log.entry.path = str(model.folder)  # a MODEL, like any other
    return model
