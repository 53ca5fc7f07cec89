"""Simple baselines for a recipe's held-out sets, read and scored as a run would.

    python benchmarks/baselines.py trec [key=value ...]

A classifier's is logistic regression on TF-IDF weights of words and word pairs, with the penalty
chosen by cross-validation on the training text. A summarizer's is each text's first sentence.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from sentencex import segment
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from attnflow.data.cleaning.text import fingerprint
from attnflow.data.readers import InputFile, Pair, read_pairs
from attnflow.data.shards import as_references
from attnflow.data.source import Source
from attnflow.data.sources import fetch, is_address, locate
from attnflow.model.metrics import measure, summary
from attnflow.model.metrics.names import METRICS, with_interval
from attnflow.pipelines.recipe.loading import load_recipe
from attnflow.pipelines.recipe.schema import Recipe


def read(recipe: Recipe, sources: tuple[Source, ...]) -> list[Pair]:
    mirror, pairs = Path(recipe.data.mirror) if recipe.data.mirror else None, []
    for part in (part for source in sources for part in locate(source, recipe.sides, mirror)):
        (location,) = part.locations
        with TemporaryDirectory() as folder:
            path = Path(folder, "copy") if is_address(location) else Path(location)
            if is_address(location):
                fetch(location, path)
            items = read_pairs([InputFile(path, location)], part.options, recipe.sides)
            pairs += [item for item in items if isinstance(item, Pair)]
    return pairs


def bag_of_words(training: list[Pair], texts: list[str]) -> list[str]:
    words = TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\S+")
    penalties = {"logisticregression__C": [1, 10, 100]}
    model = GridSearchCV(make_pipeline(words, LogisticRegression(max_iter=500)), penalties, cv=3)
    held_out = set(map(fingerprint, texts))
    kept = [pair for pair in training if fingerprint(pair.source) not in held_out]
    return list(model.fit([p.source for p in kept], [p.target for p in kept]).predict(texts))


def main(name: str, *overrides: str) -> None:
    recipe = load_recipe(name, overrides)
    sets = {name: read(recipe, sources) for name, sources in recipe.data.sets.items()}
    training = sets.pop("train")
    for name, pairs in sets.items():
        texts, references = [p.source for p in pairs], as_references(p.target for p in pairs)
        if recipe.task == "classify":
            answers = bag_of_words(training, texts)
        else:
            answers = [segment("en", text)[0] for text in texts]
        scores = summary(measure(keys := recipe.as_task().metrics, answers, references))
        print(
            name, *(f"{METRICS[key].title} {with_interval(scores, key)}" for key in keys), sep="  "
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
