"""How a filled segment of XLIFF carries its confidence.

XLIFF 1.2 has the W3C's attribute `its:mtConfidence` on the target. XLIFF 2 allows no further
attribute there, and some programs lose the text of a target that is wrapped in an annotation. So
its unit gets a note.
"""

from collections.abc import Iterator, Mapping

from ..readers.xml_stream import Element
from .entries import REMARK_START, Edit, confidence_remark
from .xml_text import Span, as_opening_tag, indentation_before, written_name

ITS = "http://www.w3.org/2005/11/its"
NOTE_ATTRIBUTES = 'category="mt-confidence" appliesTo="target"'


def its_attributes(element: Element, confidence: float) -> dict[str, str]:
    """Return the attributes that give a confidence on an element, or on a new child of it.

    They declare ITS unless the file has done so, since nothing else in the file is to change.
    """
    declared = next((name for name, uri in element.nsmap.items() if name and uri == ITS), None)
    declaration = {} if declared else {"xmlns:its": ITS, "its:version": "2.0"}
    prefix = declared or "its"
    return declaration | {
        f"{prefix}:mtConfidence": f"{confidence:.2f}",
        f"{prefix}:annotatorsRef": "mt-confidence|attnflow",
    }


def note_edits(
    text: str, spans: Mapping[Element, Span], confidences: Mapping[Element, float]
) -> Iterator[Edit]:
    """Yield the edits that note the confidence of each of these <segment> elements in its unit."""
    units = dict.fromkeys(next(segment.iterancestors()) for segment in confidences)
    for unit in units:
        name = written_name(unit, "note")
        earlier = _earlier_notes(unit)
        segments = unit.findall("{*}segment")
        added = []
        for number, segment in enumerate(segments, start=1):
            if segment not in confidences:
                continue
            place = f"in segment {number}" if len(segments) > 1 else ""
            remark = f"{confidence_remark(confidences[segment])} {place}".strip()
            note = f"<{name} {NOTE_ATTRIBUTES}>{remark}</{name}>"
            if place in earlier:
                span = spans[earlier[place]]
                yield Edit(span.start, span.end, note)
            else:
                added.append(note)
        if added:
            yield _adding_notes(text, spans, unit, added)


def _earlier_notes(unit: Element) -> dict[str, Element]:
    """Return a unit's notes of a confidence, each by the words that name its segment."""
    notes = {}
    for note in unit.iterfind("{*}notes/{*}note"):
        remark = note.text or ""
        if remark.startswith(REMARK_START):
            _, _, place = remark.removeprefix(REMARK_START).partition(" ")
            notes[place] = note
    return notes


def _adding_notes(
    text: str, spans: Mapping[Element, Span], unit: Element, notes: list[str]
) -> Edit:
    """Return the edit that adds notes, given as XML, after those that a unit has."""
    name = written_name(unit, "notes")
    if existing := unit.findall("{*}notes/{*}note"):
        last = spans[existing[-1]]
        indentation = indentation_before(text, last)
        return Edit(last.end, last.end, "".join(indentation + note for note in notes))
    if (empty := unit.find("{*}notes")) is not None:
        span = spans[empty]
        start_tag = as_opening_tag(text[span.start : span.content_start])
        return Edit(span.start, span.end, f"{start_tag}{''.join(notes)}</{name}>")
    # The schema wants the notes before these.
    first = spans[next(unit.iterchildren("{*}originalData", "{*}segment", "{*}ignorable"))]
    xml = f"<{name}>{''.join(notes)}</{name}>{indentation_before(text, first)}"
    return Edit(first.start, first.start, xml)
