"""How many translations keep their tags, numbers and terms, and how many repeat themselves."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...data.text.checks import faults, numbers
from ...data.text.normalization import tidy
from ...data.text.placeholders import Kind, joined, parse
from ...data.text.stand_ins import StandIns
from ..translation.casing import visible
from ..translation.glossary import Glossary

# Each is a share, from 0 to 1, of the lines that have such things. The last is of all lines.
TITLES = {
    "tags_kept": "keep their tags",
    "numbers_kept": "keep their numbers",
    "terms_kept": "keep their terms",
    "repeating": "repeat themselves",
}


class Audit(NamedTuple):
    shares: dict[str, float]
    flawed: dict[int, list[str]]  # what is wrong with each line, counted from 1


def audit(sources: Sequence[str], translations: Sequence[str], terms: Mapping[str, str]) -> Audit:
    """Format fields, addresses and emoji count as tags."""
    glossary, lines, failures, flawed = Glossary(terms), Counter[str](), Counter[str](), {}
    for line, (source, translation) in enumerate(zip(sources, translations, strict=True), start=1):
        parts = parse(tidy(visible(source)))
        stand_ins = StandIns(parts)
        parts = glossary.marked(stand_ins.shortened(parts))
        if stand_ins.originals:
            translation = joined(stand_ins.shortened(parse(translation)))
        kinds = {part.kind for part in parts}
        found = faults(parts, translation)
        has = {
            "tags": kinds - {Kind.TEXT, Kind.TERM},
            "numbers": numbers(parts),
            "terms": Kind.TERM in kinds,
        }
        lines.update(kind for kind in has if has[kind] or kind in found)
        failures.update(found.keys())
        if found:
            flawed[line] = [stand_ins.restored(cause, longest=40) for cause in found.values()]
    shares = {f"{kind}_kept": 1 - failures[kind] / count for kind, count in lines.items()}
    shares["repeating"] = failures["repeats"] / max(1, len(sources))
    return Audit({key: shares[key] for key in TITLES if key in shares}, flawed)


def in_words(scores: Mapping[str, float]) -> str:
    """Such as "99.2% keep their tags, 0.0% repeat themselves"."""
    return ", ".join(f"{scores[key]:.1%} {words}" for key, words in TITLES.items() if key in scores)
