"""What the workers do for the stage `evaluate`: answer held-out text, and count for the metrics."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

import pyarrow as pa

from ...infra.storage.artifact import Artifact
from ...model.attention_maps import AttentionMaps
from ...model.folder import ModelFolder
from ...model.metrics import METRICS, Measurement, Measurements, pooled
from ...model.prediction import LONG_INPUT, UNKNOWN_CHARACTERS, Grounds
from ...model.settings import DecodeSettings, LoraSettings
from ...model.tasks.scores import System, evaluate
from ...model.vocabulary.directions import Direction
from ...model.weights import Weights
from ..models.storage import read_description, read_weights, whole_weights

DRAWN_TOKENS = 16  # the best length of a text for a picture of attention
# The kinds of problem whose texts are counted, by the names that a result has for them.
COUNTED_PROBLEMS = {"long": LONG_INPUT, "unknown": UNKNOWN_CHARACTERS}


class LoadedModel(Protocol):
    """A model or an export that a worker has opened."""

    def in_direction(self, direction: Direction) -> System:
        """Return the model as it answers texts of these languages."""


Loader = Callable[[DecodeSettings, str], LoadedModel]  # from how to decode, and the device


def with_weights(
    model: Artifact, start: Artifact | None, lora: LoraSettings | None, files: Artifact, name: str
) -> ModelFolder:
    """Return a model with the weights of the checkpoint `name` among `files`, and not its own."""
    description = read_description(model)
    weights = read_weights(files, name)
    if isinstance(weights, Weights) and not lora and description.backend.precision == "fp32":
        return ModelFolder.of(description, weights)
    (whole,) = whole_weights(description, start, lora, [weights])
    stored = Weights.temporary(description.backend.as_stored(whole.items()))
    return ModelFolder.of(description, stored)


def load_model(read: Callable[[], ModelFolder], decode: DecodeSettings, device: str) -> LoadedModel:
    """Open the model folder that `read` returns, on a device and with these decoding settings."""
    from ...model.backends.loading import open_model

    model: LoadedModel = open_model(read(), decode, device)
    return model


def shard_columns(
    direction: Direction, sources: list[str], references: list[list[str]]
) -> dict[str, list[str]]:
    """Lay a set out as the columns of a shard: its two languages, its sources, its references."""
    languages = [[language] * len(sources) for language in direction]
    return {str(index): column for index, column in enumerate([*languages, sources, *references])}


def load_scorer(
    load: Loader, decode: DecodeSettings, device: str, metrics: Sequence[str]
) -> Callable[[pa.Table], pa.Table]:
    """Load a model, and return the operation that evaluates it on a shard of `shard_columns`.

    The operation gives one row, with the shard's answers, the grounds of their confidence, its
    counts, and its numbers of problems.
    """
    model = load(decode, device)

    def evaluate_shard(shard: pa.Table) -> pa.Table:
        source_languages, target_languages, sources, *references = shard.to_pydict().values()
        language = target_languages[0]
        system = model.in_direction((source_languages[0], language))
        result = evaluate(system, sources, references, metrics, language)
        counts = {key: [part.counts, part.signature] for key, part in result.measurements.items()}
        row: dict[str, object] = {
            "answers": result.answers,
            "counts": json.dumps(counts),
            "grounds": json.dumps(result.grounds),
        }
        kinds = [{problem.kind for problem in of_text} for of_text in result.problems]
        for name, kind in COUNTED_PROBLEMS.items():
            row[name] = sum(kind in of_text for of_text in kinds)
        return pa.Table.from_pylist([row])

    return evaluate_shard


def merge_results(results: Iterable[pa.Table]) -> tuple[list[str], Measurements]:
    """Join what the workers gave for a set's shards into that set's answers and measurements."""
    answers = []
    parts = []
    for row in pa.concat_tables(results).to_pylist():
        answers += row["answers"]
        counts = json.loads(row["counts"])
        parts.append({key: Measurement(METRICS[key], *counts[key]) for key in counts})
    return answers, pooled(parts, parts[0])


def merge_grounds(results: Iterable[pa.Table]) -> list[Grounds]:
    """Return the grounds of the confidence in each answer of a set's shards."""
    shards = map(json.loads, pa.concat_tables(results)["grounds"].to_pylist())
    return [Grounds(*grounds) for shard in shards for grounds in shard]


def count_problems(results: Iterable[pa.Table]) -> dict[str, int]:
    """Return how many texts of these shards were too "long", and had "unknown" characters."""
    rows = pa.concat_tables(results)
    return {name: sum(rows[name].to_pylist()) for name in COUNTED_PROBLEMS}


def example_attention(
    read: Callable[[], ModelFolder],
    decode: DecodeSettings,
    direction: Direction,
    sources: list[str],
) -> AttentionMaps | None:
    """Return a model's attention on the source that makes the best picture, if it has one to show.

    The best source has about `DRAWN_TOKENS` tokens, which are whole words.
    """
    from ...model.backends.loading import open_model

    folder = read()
    if not folder.backend.has_attention_maps:
        return None
    predictor = open_model(folder, decode, "cpu").in_direction(direction)
    longest = min(4 * DRAWN_TOKENS, predictor.max_length - 1)
    texts = folder.task.texts_to_draw(sources, longest // 2)
    lengths = dict(zip(texts, map(len, predictor.tokenizer.encode(texts)), strict=True))
    drawable = [text for text, length in lengths.items() if 1 < length <= longest]
    drawable.sort(key=lambda text: (abs(lengths[text] - DRAWN_TOKENS), -text.count(" ")))
    return predictor.attention(drawable[0]) if drawable else None
