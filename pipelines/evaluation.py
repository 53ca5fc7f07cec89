"""Answering held-out text on the cluster, and counting it for each metric where it is made."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

from ..model.attention_maps import AttentionMaps
from ..model.folder import ModelFolder
from ..model.scoring import Measurement, Measurements, measure
from ..model.scoring.comet import comet
from ..model.settings import DecodeSettings
from ..model.tasks import TRANSLATE, Task
from ..model.tasks.examples import EXAMPLES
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


Scored = tuple[dict[str, ScoredSet], int]  # by name, and how many texts were too long for the model


def score_model(
    run: Run, model: Callable[[], ModelFolder], sets: Sequence[Part], metrics: Sequence[str]
) -> Scored:
    """Only translation has a choice of metrics."""
    decode = run.recipe.scoring_decode
    if run.task == TRANSLATE:
        return translate_and_count(run, partial(translate_with, model, decode), sets, metrics)
    return _in_parts(run, partial(_score, model, decode), sets)


def translate_and_count(
    run: Run, translate: Translate, sets: Sequence[Part], metrics: Sequence[str]
) -> Scored:
    return _in_parts(run, partial(_count, translate, metrics, run.recipe.sides.target), sets)


def scored_set(task: Task, whole: Part, answers: list[str], found: Measurements) -> ScoredSet:
    if task.traits.reads != "documents":
        return ScoredSet(whole.sources, whole.references, answers, found)
    return ScoredSet(EXAMPLES[task.name].items(whole.sources), [answers], answers, found)


def _in_parts(
    run: Run, work: Callable[[str, Part], tuple[ScoredSet, int]], sets: Sequence[Part]
) -> Scored:
    parts, gpus = [part for whole in sets for part in _parts(whole)], run.gpus_for_a_task()
    results = run.map(partial(work, "cuda" if gpus else "cpu"), parts, gpus)
    done = [(part.set, piece) for part, (piece, _) in zip(parts, results, strict=True)]
    scored = {w.set: _joined(run.task, w, [p for name, p in done if name == w.set]) for w in sets}
    return scored, sum(long for _, long in results)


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


def _joined(task: Task, whole: Part, parts: list[ScoredSet]) -> ScoredSet:
    measurements = {
        key: Measurement(key, [r for p in parts for r in p.measurements[key].counts], one.signature)
        for key, one in parts[0].measurements.items()
    }
    return scored_set(task, whole, [text for p in parts for text in p.translations], measurements)


def _count(
    translate: Translate, metrics: Sequence[str], language: str, device: str, part: Part
) -> tuple[ScoredSet, int]:
    translations, long = translate(device, part.sources)
    measurements = measure(metrics, translations, part.references, language)
    return ScoredSet([], [], translations, measurements), long


def _score(
    model: Callable[[], ModelFolder], decode: DecodeSettings, device: str, part: Part
) -> tuple[ScoredSet, int]:
    from ..model.tasks.answering import CutWarning, TextModel
    from ..model.tasks.opening import open_model
    from ..model.tasks.scores import score

    opened = open_model(model(), decode, device)
    assert isinstance(opened, TextModel)
    with warnings.catch_warnings(record=True, action="always", category=CutWarning) as caught:
        answers, measurements = score(opened, part.sources, part.references)
    cut = sum(each.category is CutWarning for each in caught)
    return ScoredSet([], [], answers, measurements), cut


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
    from ..model.tasks.opening import open_model

    translator = open_model(folder := model(), decode, "cpu")
    longest = min(4 * DRAWN_TOKENS, translator.max_length - 1)
    if folder.task != TRANSLATE:  # whose texts may all be too long for a picture
        sources = [*sources, *(" ".join(text.split()[:8])[: longest // 2] for text in sources)]
    lengths = dict(zip(sources, map(len, translator.vocabulary.encode(sources)), strict=True))
    fitting = [text for text, length in lengths.items() if 1 < length <= longest]
    fitting.sort(key=lambda text: (abs(lengths[text] - DRAWN_TOKENS), -text.count(" ")))
    return translator.attention(fitting[0]) if fitting else None
