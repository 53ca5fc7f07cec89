"""Translating held-out text on the cluster, and counting it for each metric where it is made."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

from ..model.attention_maps import AttentionMaps
from ..model.folder import ModelFolder
from ..model.scoring import Measurement, measure
from ..model.scoring.comet import comet
from ..model.settings import DecodeSettings
from .reports.scored import ScoredSet
from .runs.context import Run

SENTENCES_FOR_A_TASK = 512
DRAWN_TOKENS = 16

# From a device and texts to their translations, and how many of them were made in parts.
Translate = Callable[[str, list[str]], tuple[list[str], int]]


class Part(NamedTuple):
    set: str
    sources: list[str]
    references: list[list[str]]


def translate_and_count(
    run: Run, translate: Translate, sets: Sequence[Part], metrics: Sequence[str]
) -> tuple[dict[str, ScoredSet], int]:
    parts, gpus = [part for whole in sets for part in _parts(whole)], run.gpus_for_a_task()
    work = partial(_count, translate, "cuda" if gpus else "cpu", metrics, run.recipe.data.target)
    pieces, long = zip(*run.map(work, parts, gpus), strict=True)
    done = list(zip(parts, pieces, strict=True))
    scored = {w.set: _joined([s for part, s in done if part.set == w.set], w) for w in sets}
    return scored, sum(long)


def with_comet(run: Run, model: str, sets: dict[str, ScoredSet]) -> dict[str, ScoredSet]:
    """In one task, since loading its model takes longer than scoring a set."""
    rows = [(each.sources, each.translations, each.references[0]) for each in sets.values()]
    sources, outputs, reference = (list(chain(*column)) for column in zip(*rows, strict=True))
    work = partial(comet, model, sources, outputs, reference)
    (whole,) = run.map(work, [gpus := run.gpus_for_a_task()], gpus)
    counts, scored = iter(whole.counts), {}
    for name, each in sets.items():
        own = replace(whole, counts=[next(counts) for _ in each.sources])
        scored[name] = replace(each, measurements={**each.measurements, "comet": own})
    return scored


def _parts(whole: Part) -> list[Part]:
    starts = range(0, len(whole.sources), SENTENCES_FOR_A_TASK)
    return [
        Part(whole.set, whole.sources[cut], [each[cut] for each in whole.references])
        for cut in (slice(start, start + SENTENCES_FOR_A_TASK) for start in starts)
    ]


def _joined(parts: list[ScoredSet], whole: Part) -> ScoredSet:
    measurements = {
        key: Measurement(key, [r for p in parts for r in p.measurements[key].counts], one.signature)
        for key, one in parts[0].measurements.items()
    }
    translations = [text for part in parts for text in part.translations]
    return ScoredSet(whole.sources, whole.references, translations, measurements)


def _count(
    translate: Translate, device: str, metrics: Sequence[str], language: str, part: Part
) -> tuple[ScoredSet, int]:
    translations, long = translate(device, part.sources)
    measurements = measure(metrics, translations, part.references, language)
    return ScoredSet([], [], translations, measurements), long


def translate_with(
    model: Callable[[], ModelFolder], decode: DecodeSettings, device: str, texts: list[str]
) -> tuple[list[str], int]:
    from ..model.decoding.translator import LongInputWarning, Translator

    translator = Translator.of(model(), decode, device)
    with warnings.catch_warnings(record=True, action="always", category=LongInputWarning) as caught:
        translations = translator.translate(texts)
    return translations, sum(each.category is LongInputWarning for each in caught)


def attention_for_one(
    model: Callable[[], ModelFolder], decode: DecodeSettings, sources: list[str]
) -> AttentionMaps | None:
    """For the sentence that makes the best picture: of a good size, and in whole words."""
    from ..model.decoding.translator import Translator

    translator = Translator.of(model(), decode, "cpu")
    lengths = dict(zip(sources, map(len, translator.vocabulary.encode(sources)), strict=True))
    longest = min(4 * DRAWN_TOKENS, translator.max_length)
    fitting = [text for text, length in lengths.items() if 1 < length <= longest]
    fitting.sort(key=lambda text: (abs(lengths[text] - DRAWN_TOKENS), -text.count(" ")))
    return translator.attention(fitting[0]) if fitting else None
