"""Translating held-out text on the cluster, and counting it for each metric where it is made."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from ..model.attention_maps import AttentionMaps
from ..model.folder import ModelFolder
from ..model.scoring import Measurement, measure
from ..model.scoring.comet import comet
from ..model.settings import DecodeSettings
from .reports.scored import ScoredSet
from .runs.context import Run

if TYPE_CHECKING:
    from ..model.decoding.translator import Translator

SENTENCES_FOR_A_TASK = 512
DRAWN_TOKENS = 16  # about the length of the sentence whose attention is kept


class Part(NamedTuple):
    set: str
    sources: list[str]
    references: list[list[str]]
    watched: bool = False


@dataclass(frozen=True)
class Evaluation:
    sets: dict[str, ScoredSet]
    long: int  # how many sentences were translated in parts
    attention: AttentionMaps | None


def translate_and_count(
    run: Run, model: Callable[[], ModelFolder], sets: Sequence[Part], metrics: Sequence[str]
) -> Evaluation:
    """`model` is called by the workers."""
    parts = [part for whole in sets for part in _parts(whole)]
    device = "cuda" if _gpus(run) else "cpu"
    work = partial(_evaluate, model, run.recipe.decode, device, metrics)
    done = run.map(work, parts, _gpus(run))
    return Evaluation(
        {w.set: _joined([d.sets[w.set] for d in done if w.set in d.sets], w) for w in sets},
        sum(each.long for each in done),
        next((each.attention for each in done if each.attention), None),
    )


def with_comet(run: Run, model: str, sets: dict[str, ScoredSet]) -> dict[str, ScoredSet]:
    """In one task, since loading its model takes longer than scoring a set."""
    rows = [(each.sources, each.translations, each.references[0]) for each in sets.values()]
    sources, outputs, reference = (list(chain(*column)) for column in zip(*rows, strict=True))
    work = partial(comet, model, sources, outputs, reference)
    (whole,) = run.map(work, [_gpus(run)], _gpus(run))
    counts, scored = iter(whole.counts), {}
    for name, each in sets.items():
        own = replace(whole, counts=[next(counts) for _ in each.sources])
        scored[name] = replace(each, measurements={**each.measurements, "comet": own})
    return scored


def _gpus(run: Run) -> int:
    """For each task."""
    present = any(node["Resources"].get("GPU") for node in run.cluster.nodes())
    return int(present and run.recipe.compute.device != "cpu")


def _parts(whole: Part) -> list[Part]:
    starts = range(0, len(whole.sources), SENTENCES_FOR_A_TASK)
    return [
        Part(
            whole.set,
            whole.sources[cut],
            [reference[cut] for reference in whole.references],
            whole.watched and cut.start == 0,
        )
        for cut in (slice(start, start + SENTENCES_FOR_A_TASK) for start in starts)
    ]


def _joined(parts: list[ScoredSet], whole: Part) -> ScoredSet:
    measurements = {
        key: Measurement(key, [r for p in parts for r in p.measurements[key].counts], one.signature)
        for key, one in parts[0].measurements.items()
    }
    translations = [text for part in parts for text in part.translations]
    return ScoredSet(whole.sources, whole.references, translations, measurements)


def _evaluate(
    model: Callable[[], ModelFolder],
    decode: DecodeSettings,
    device: str,
    metrics: Sequence[str],
    part: Part,
) -> Evaluation:
    from ..model.decoding.translator import LongInputWarning, Translator

    folder = model()
    translator = Translator.of(folder, decode, device)
    with warnings.catch_warnings(record=True, action="always", category=LongInputWarning) as caught:
        translations = translator.translate(part.sources)
    measurements = measure(metrics, translations, part.references, folder.target)
    return Evaluation(
        {part.set: ScoredSet([], [], translations, measurements)},
        sum(each.category is LongInputWarning for each in caught),
        _attention(translator, part.sources) if part.watched else None,
    )


def _attention(translator: "Translator", sources: list[str]) -> AttentionMaps | None:
    """Of a sentence that makes a picture of a good size."""
    lengths = dict(zip(sources, map(len, translator.vocabulary.encode(sources)), strict=True))
    longest = min(4 * DRAWN_TOKENS, translator.model.settings.max_length)
    fitting = [text for text, length in lengths.items() if 1 < length <= longest]
    chosen = min(fitting, key=lambda text: abs(lengths[text] - DRAWN_TOKENS), default=None)
    return translator.attention(chosen) if chosen else None
