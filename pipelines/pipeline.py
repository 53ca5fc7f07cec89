"""The stages from raw text to a registered model, and what each takes from the others."""

from .recipe.metrics import RecipeMetrics
from .recipe.schema import Recipe
from .runner.stage import RunStage
from .stages.average import average
from .stages.clean import clean
from .stages.download import download
from .stages.evaluate import evaluate
from .stages.ingest import ingest
from .stages.pretrain import pretrain
from .stages.register import register
from .stages.synthesize import synthesize
from .stages.tokenize import tokenize
from .stages.train import train
from .stages.vocab import vocab


def pipeline(run: RunStage, recipe: Recipe) -> None:
    """Call each stage of the recipe in turn, through `run`.

    Prefect draws an edge wherever one stage's value is another's argument.
    """
    files = run(download, recipe.data, recipe.sides)
    texts = run(ingest, files, recipe.directions)
    if recipe.synthesizes:
        texts = run(synthesize, texts, recipe.sides)
    parent = recipe.finetune.model
    corpus = run(clean, texts, recipe.data, recipe.sides, recipe.clean, recipe.depends_on, parent)
    pieces = run(vocab, corpus, recipe)
    tokens = run(tokenize, corpus, pieces, recipe.as_task())
    pretrained = run(pretrain, corpus, pieces, recipe) if recipe.pretrain.steps else None
    freeze = recipe.finetune.freeze
    metrics = RecipeMetrics(recipe.evaluate, recipe.depends_on)
    checkpoints = run(train, tokens, corpus, pieces, recipe.train, freeze, pretrained, metrics)
    model = run(average, checkpoints, pieces, corpus, recipe.average, recipe.decode)
    scores = run(
        evaluate,
        model,
        corpus,
        recipe.decode,
        metrics,
        recipe.export,
        recipe.registry,
        tokens,
        checkpoints,
    )
    run(register, model, scores, recipe)
