"""pretrain: the training texts without their answers -> the model that `train` starts from."""

from ...infra.storage.artifact import Artifact
from ..runs.context import Run, stage
from .average import VERSION as AVERAGING
from .average import averaged
from .clean import Corpus
from .tokenize import VERSION as TOKENIZING
from .tokenize import tokenized
from .train import VERSION as TRAINING
from .train import trained


@stage(version=TOKENIZING + TRAINING + AVERAGING)  # it does the work of all three
def pretrain(run: Run, corpus: Corpus, vocabulary: bytes) -> Artifact:
    recipe = run.recipe.for_pretraining()
    task = recipe.as_task()
    tokens = tokenized(run, task, corpus, vocabulary)
    checkpoints = trained(run, recipe, task, tokens, corpus, vocabulary, run.parent)
    model, _ = averaged(run, recipe, task, checkpoints, vocabulary)
    run.record.stages["pretrain"].path = str(model.folder)  # a MODEL, like any other
    return model
