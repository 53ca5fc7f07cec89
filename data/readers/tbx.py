"""The concepts of a TBX term base: their terms, and the status of each."""

import re
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

from .inline_codes import plain_text
from .languages import SeenTags
from .xml_stream import XML_LANG, Element, tag_of

ROOTS = ("martif", "tbx")
CONCEPTS = ("termEntry", "conceptEntry")
_SECTIONS = ("{*}langSet", "{*}langSec")
_NOTE_GROUPS = ("termNoteGrp", "descripGrp", "adminGrp")

# Names and values of notes, in lower case and with letters alone.
_STATUS_NOTES = {
    "administrativestatus",
    "normativeauthorization",
    "usagestatus",
    "termstatus",
    "status",
}
_REJECTIONS = (
    "deprecated",
    "superseded",
    "notrecommended",
    "obsolete",
    "forbidden",
    "prohibited",
    "rejected",
    "donotuse",
)
_NO_TRANSLATION = {
    "translationneeded": ("no", "false"),
    "translatable": ("no", "false"),
    "donottranslate": ("yes", "true"),
}


class Status(IntEnum):
    """How strongly a concept recommends one of its terms."""

    REJECTED = 0
    ALLOWED = 1
    PREFERRED = 2


class Term(NamedTuple):
    """One term of a concept, in one language."""

    text: str
    status: Status
    needs_translation: bool
    line: int


def terms_of(concept: Element, seen: SeenTags, side: int) -> list[Term] | str:
    """Return a concept's terms in the source (0) or target (1) language, or why it has none."""
    sections = list(concept.iterchildren(*_SECTIONS))
    tags = [section.get(XML_LANG, "") for section in sections]
    chosen = seen.choose(tags, side)
    if isinstance(chosen, str):
        return chosen
    # Some exports give each synonym a section of its own.
    sections = [section for section in sections if section.get(XML_LANG, "") == tags[chosen]]
    concept_notes = dict(_notes(concept))
    terms = []
    for section in sections:
        shared_notes = concept_notes | dict(_notes(section))
        for element in section.iter("{*}term"):
            group = element.getparent()
            term_notes = {} if group is None or group is section else dict(_notes(group))
            terms.append(_read_term(element, shared_notes | term_notes))
    return [term for term in terms if term.text]


def best_term(terms: Iterable[Term]) -> str:
    """Return the text of the first of the most recommended terms, or "" if all are rejected."""
    allowed = (term for term in terms if term.status != Status.REJECTED)
    best = max(allowed, key=lambda term: term.status, default=None)
    return best.text if best else ""


def _read_term(element: Element, notes: dict[str, str]) -> Term:
    """Return the term in a <term> element, with the status that its notes give it."""
    statuses = [value for name, value in notes.items() if name in _STATUS_NOTES]
    if any(value.startswith(_REJECTIONS) for value in statuses):
        status = Status.REJECTED
    elif any(value.startswith("preferred") for value in statuses):
        status = Status.PREFERRED
    else:
        status = Status.ALLOWED
    is_fixed = any(notes.get(name) in values for name, values in _NO_TRANSLATION.items())
    return Term(plain_text(element, {}), status, not is_fixed, element.sourceline or 1)


def _notes(parent: Element) -> Iterator[tuple[str, str]]:
    """Yield the name and value of each note on an element. Its type or its tag names a note."""
    for child in parent:
        if tag_of(child) in _NOTE_GROUPS:
            yield from _notes(child)
        else:
            yield _letters(child.get("type") or tag_of(child)), _letters(child.text or "")


def _letters(text: str) -> str:
    """Return a text in lower case, with nothing but its letters from a to z."""
    return re.sub("[^a-z]", "", text.lower())
