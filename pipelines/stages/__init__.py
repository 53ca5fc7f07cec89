"""The stages. Each finds its result in the store or makes it, and then reports it."""

from ..runs.context import Run
from .average import average
from .clean import clean
from .download import download
from .evaluate import evaluate
from .ingest import ingest
from .pretrain import pretrain
from .register import register
from .synthesize import synthesize
from .tokenize import tokenize
from .train import train
from .vocab import vocab


def all_stages(run: Run) -> None:
    downloads = download(run)
    texts = ingest(run, downloads)
    if any(text.synthesis for text in texts):
        texts = synthesize(run, texts)
    corpus = clean(run, texts)
    vocabulary = vocab(run, corpus)
    tokens = tokenize(run, corpus, vocabulary)
    start = pretrain(run, corpus, vocabulary) if run.recipe.pretrain.steps else run.parent
    checkpoints = train(run, tokens, corpus, vocabulary, start)
    model = average(run, checkpoints, vocabulary)
    scores = evaluate(run, model, corpus, tokens, checkpoints)
    register(run, model, scores, corpus)
