"""The operation of the dataset of `evaluate`: held-out text -> its answers, and their counts."""

import json
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from ...infra.storage.artifact import Artifact
from ...model.attention_maps import AttentionMaps
from ...model.folder import ModelFolder
from ...model.metrics import METRICS, Measurement, Measurements, pooled
from ...model.predictor import LongInputWarning, UnknownCharacterWarning
from ...model.settings import DecodeSettings, LoraSettings
from ...model.tasks.predictor import NetworkPredictor
from ...model.tasks.scores import score
from ...model.vocabulary.directions import Direction
from ..models.storage import merge_adapters, read_model

BATCH_SENTENCES = 512
DRAWN_TOKENS = 16
WARNINGS = {"long": LongInputWarning, "unknown": UnknownCharacterWarning}  # that are counted

# From sources, their references, the metrics and the direction, to the answers and their counts.
Score = Callable[
    [list[str], list[list[str]], Sequence[str], Direction], tuple[list[str], Measurements]
]
Loader = Callable[[DecodeSettings, str], Score]  # from how to decode, and the device


def with_weights(
    model: Artifact, parent: Artifact | None, lora: LoraSettings | None, files: Artifact, name: str
) -> ModelFolder:
    (weights,) = merge_adapters(folder := read_model(model), parent, lora, [files.read(name)])
    return replace(folder, weights=weights)


def load_model(read: Callable[[], ModelFolder], decode: DecodeSettings, device: str) -> Score:
    from ...model.backends.loading import open_model

    return partial(_score, open_model(read(), decode, device))


def _score(
    model: NetworkPredictor,
    sources: list[str],
    references: list[list[str]],
    metrics: Sequence[str],
    direction: Direction,
) -> tuple[list[str], Measurements]:
    return score(model.in_direction(direction), sources, references, metrics, direction[1])


def load_scorer(
    load: Loader, decode: DecodeSettings, device: str, metrics: Sequence[str]
) -> Callable[[pa.Table], pa.Table]:
    """From rows with two languages, a source and its references, to a row for each batch."""

    def scored(batch: pa.RecordBatch) -> dict[str, object]:
        (source, *_), (target, *_), sources, *references = (
            column.to_pylist() for column in batch.columns
        )
        with warnings.catch_warnings(record=True, action="always") as caught:
            answers, measurements = measured(sources, references, metrics, (source, target))
        counts = {key: [each.counts, each.signature] for key, each in measurements.items()}
        warned = {key: sum(w.category is kind for w in caught) for key, kind in WARNINGS.items()}
        return {"answers": answers, "counts": json.dumps(counts), **warned}

    measured = load(decode, device)
    return lambda rows: pa.Table.from_pylist(
        [scored(batch) for batch in rows.combine_chunks().to_batches(BATCH_SENTENCES)]
    )


def unbatch(batches: pa.Table) -> tuple[list[str], Measurements]:
    """The answers and the measurements of the rows that `load_scorer` gives for one set."""
    counts = [json.loads(each) for each in batches["counts"].to_pylist()]
    parts = [{key: Measurement(METRICS[key], *part[key]) for key in part} for part in counts]
    measurements = pooled(parts, parts[0])
    return [text for each in batches["answers"].to_pylist() for text in each], measurements


def example_attention(
    model: Callable[[], ModelFolder],
    decode: DecodeSettings,
    direction: Direction,
    sources: list[str],
) -> AttentionMaps | None:
    """For the sentence that makes the best picture: of a good size, and in whole words."""
    from ...model.backends.loading import open_model

    if (folder := model()).settings.network:  # whose attention, if it has any, is its own affair
        return None
    predictor = open_model(folder, decode, "cpu").in_direction(direction)
    longest = min(4 * DRAWN_TOKENS, predictor.max_length - 1)
    if not folder.task.translates:  # whose texts may all be too long for a picture
        sources = [*sources, *(" ".join(text.split()[:8])[: longest // 2] for text in sources)]
    lengths = dict(zip(sources, map(len, predictor.tokenizer.encode(sources)), strict=True))
    fitting = [text for text, length in lengths.items() if 1 < length <= longest]
    fitting.sort(key=lambda text: (abs(lengths[text] - DRAWN_TOKENS), -text.count(" ")))
    return predictor.attention(fitting[0]) if fitting else None
