"""How many translations keep their tags, numbers and terms, and how many repeat themselves."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...data.text.checks import faults, numbers
from ...data.text.glossary import Glossary
from ...data.text.invisible import visible
from ...data.text.normalization import tidy
from ...data.text.placeholders import Kind, joined, parse
from ...data.text.stand_ins import StandIns

# Each is a share, from 0 to 1, of the lines that have such things. The last is of all lines.
TITLES = {
    "tags_kept": "keep their tags",
    "numbers_kept": "keep their numbers",
    "terms_kept": "keep their terms",
    "repeating": "repeat themselves",
}


class Audit(NamedTuple):
    """The result of checking a set's translations against their sources."""

    shares: dict[str, float]  # by the keys of `TITLES`
    flawed: dict[int, list[str]]  # what is wrong with each line, counted from 1


def audit(sources: Sequence[str], translations: Sequence[str], terms: Mapping[str, str]) -> Audit:
    """Check that each translation keeps its source's tags, numbers and terms, and does not loop.

    Format fields, addresses and emoji count as tags.
    """
    glossary = Glossary(terms)
    checked: Counter[str] = Counter()  # lines, by the kind of check
    failed: Counter[str] = Counter()
    flawed = {}
    for line, (source, translation) in enumerate(zip(sources, translations, strict=True), start=1):
        checks, messages = _check_line(source, translation, glossary)
        checked.update(checks)
        failed.update(messages.keys())
        if messages:
            flawed[line] = list(messages.values())
    shares = {f"{kind}_kept": 1 - failed[kind] / count for kind, count in checked.items()}
    shares["repeating"] = failed["repeats"] / max(1, len(sources))
    return Audit({key: shares[key] for key in TITLES if key in shares}, flawed)


def _check_line(
    source: str, translation: str, glossary: Glossary
) -> tuple[list[str], dict[str, str]]:
    """Return which of tags, numbers and terms a line has, and a message for each kind of fault."""
    parts = parse(tidy(visible(source)))
    stand_ins = StandIns(parts)
    parts = glossary.marked(stand_ins.shortened(parts))
    if stand_ins.originals:
        translation = joined(stand_ins.shortened(parse(translation)))
    causes = faults(parts, translation)
    part_kinds = {part.kind for part in parts}
    in_source = {
        "tags": part_kinds - {Kind.TEXT, Kind.TERM},
        "numbers": numbers(parts),
        "terms": Kind.TERM in part_kinds,
    }
    # A translation may also have made up what its source lacks.
    checks = [kind for kind in in_source if in_source[kind] or kind in causes]
    return checks, {kind: stand_ins.restored(cause, longest=40) for kind, cause in causes.items()}


def in_words(scores: Mapping[str, float]) -> str:
    """Write the shares among a set's scores as "99.2% keep their tags, 0.0% repeat themselves"."""
    return ", ".join(f"{scores[key]:.1%} {title}" for key, title in TITLES.items() if key in scores)
