"""The operation of the dataset of `evaluate`: held-out text -> its answers, and their counts."""

import json
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from ...infra.storage.artifact import Artifact
from ...model.attention_maps import AttentionMaps
from ...model.decoding.text import LongInputWarning
from ...model.folder import ModelFolder
from ...model.scoring import Measurement, Measurements, measure
from ...model.settings import DecodeSettings
from ...model.tasks import TRANSLATE
from .models import read_model

BATCH_SENTENCES = 512
DRAWN_TOKENS = 16

Translate = Callable[[list[str]], list[str]]
Score = Callable[[list[str], list[list[str]]], tuple[list[str], Measurements]]
# From how to decode, the device, and what makes a `Score` of a way to translate, to that `Score`.
Loader = Callable[[DecodeSettings, str, Callable[[Translate], Score]], Score]


def with_weights(model: Artifact, checkpoints: Artifact, name: str) -> ModelFolder:
    return replace(read_model(model), weights=checkpoints.read(name))


def load_model(
    read: Callable[[], ModelFolder],
    decode: DecodeSettings,
    device: str,
    counting: Callable[[Translate], Score],
) -> Score:
    """Only translation has a choice of metrics."""
    from ...model.decoding.translator import Translator
    from ...model.tasks.answering import TextModel
    from ...model.tasks.opening import open_model
    from ...model.tasks.scores import score

    model = open_model(read(), decode, device)
    if isinstance(model, TextModel):
        return partial(score, model)
    assert isinstance(model, Translator)
    return counting(model.translate)


def load_scorer(
    load: Loader, decode: DecodeSettings, device: str, metrics: Sequence[str], language: str
) -> Callable[[pa.Table], pa.Table]:
    """From rows with a source and its references, to a row for each batch of them."""
    from ...model.tasks.answering import CutWarning

    def counting(translate: Translate) -> Score:
        def score(
            sources: list[str], references: list[list[str]]
        ) -> tuple[list[str], Measurements]:
            return (answers := translate(sources)), measure(metrics, answers, references, language)

        return score

    def scored(batch: pa.RecordBatch) -> dict[str, object]:
        sources, *references = (column.to_pylist() for column in batch.columns)
        with warnings.catch_warnings(record=True, action="always") as caught:
            answers, measurements = score(sources, references)
        counts = {key: [each.counts, each.signature] for key, each in measurements.items()}
        long = sum(each.category in (LongInputWarning, CutWarning) for each in caught)
        return {"answers": answers, "counts": json.dumps(counts), "long": long}

    score = load(decode, device, counting)
    return lambda rows: pa.Table.from_pylist(
        [scored(batch) for batch in rows.combine_chunks().to_batches(BATCH_SENTENCES)]
    )


def joined(batches: pa.Table) -> tuple[list[str], Measurements]:
    """The answers and the measurements of the rows that `load_scorer` gives for one set."""
    counts = [json.loads(each) for each in batches["counts"].to_pylist()]
    measurements = {
        key: Measurement(key, [row for each in counts for row in each[key][0]], signature)
        for key, (_, signature) in counts[0].items()
    }
    return [text for each in batches["answers"].to_pylist() for text in each], measurements


def attention_for_one(
    model: Callable[[], ModelFolder], decode: DecodeSettings, sources: list[str]
) -> AttentionMaps | None:
    """For the sentence that makes the best picture: of a good size, and in whole words."""
    from ...model.tasks.opening import open_model

    translator = open_model(folder := model(), decode, "cpu")
    longest = min(4 * DRAWN_TOKENS, translator.max_length - 1)
    if folder.task != TRANSLATE:  # whose texts may all be too long for a picture
        sources = [*sources, *(" ".join(text.split()[:8])[: longest // 2] for text in sources)]
    lengths = dict(zip(sources, map(len, translator.vocabulary.encode(sources)), strict=True))
    fitting = [text for text, length in lengths.items() if 1 < length <= longest]
    fitting.sort(key=lambda text: (abs(lengths[text] - DRAWN_TOKENS), -text.count(" ")))
    return translator.attention(fitting[0]) if fitting else None
