"""XLIFF 1.2 and 2. The text is edited in place, so that a diff shows only the new translations."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple
from xml.sax.saxutils import escape

from ... import InputError
from ..readers import xliff
from ..readers.inline_codes import Code, Markup, Tags, plain_text
from ..readers.message_keys import KeyCheck
from ..readers.unpack import Document
from ..readers.xml_stream import Element, tag_of, whole_tree
from ..text.languages import UNKNOWN, parse_tag, serves
from .entries import Edit, Entry, Translation, edited
from .shortcuts import PieceCounter, ShortcutFinder
from .xliff_confidence import its_attributes, note_edits
from .xml_text import (
    as_opening_tag,
    element_spans,
    indentation_before,
    with_attributes,
    written_attribute,
    written_name,
)

_XML_SPACE = "{http://www.w3.org/XML/1998/namespace}space"
# How a machine's translation is marked: on the target in XLIFF 1.2, on the segment in XLIFF 2,
# and on the record that Trados keeps of each segment.
_UNREVIEWED_TARGET = {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"}
_UNREVIEWED_SEGMENT = {"state": "translated", "subState": "attnflow:machine-translation"}
_TRADOS_DRAFT = {
    "conf": "Draft",
    "origin": "mt",
    "origin-system": "attnflow",
    "percent": None,
    "text-match": None,
}
_TOOL_DRAFTS = {xliff.MEMOQ_STATUS: "MachineTranslated", xliff.PHRASE_CONFIRMED: "0"}


class Gap(NamedTuple):
    """A segment to fill in."""

    segment: xliff.Segment
    tags: Tags
    entry: Entry


class Content(NamedTuple):
    """A segment's translation as XML, and the confidence in it."""

    xml: str
    confidence: float


class XliffCatalogue:
    """An XLIFF file to fill in."""

    def __init__(self, document: Document, encoding: str) -> None:
        self._name = document.name
        self._root, self._content = whole_tree(document, encoding)
        self._text = self._content.text
        if tag_of(self._root) != "xliff":
            raise self._unreadable_error(f"its root element is <{tag_of(self._root)}>")
        elements = list(self._root.iter("*"))
        spans = element_spans(self._text)
        if len(elements) != len(spans):
            raise self._unreadable_error("its entities hold elements")
        self._spans = dict(zip(elements, spans, strict=True))
        self._units = [element for element in elements if tag_of(element) in xliff.UNITS]
        self._segments = list(self._read_segments())
        self._gaps: list[Gap] = []
        self.source, self.target = self._stated_languages()

    def untranslated(self, target: str, count_pieces: PieceCounter) -> list[Entry]:
        """Return an entry for each segment that needs a translation, and remember them."""
        shortcuts = ShortcutFinder((tags.source for _, tags in self._segments), count_pieces)
        self._gaps = []
        for segment, tags in self._segments:
            if _needs_translation(segment, tags):
                text = tags.source
                if not _keeps_spaces(segment.source):
                    text = re.sub(r"[ \t\r\n]+", " ", text)
                entry = Entry(text, segment.source.sourceline or 1, shortcuts)
                self._gaps.append(Gap(segment, tags, entry))
        return [gap.entry for gap in self._gaps]

    def filled(self, translations: Sequence[Translation], target: str) -> bytes:
        """Return the whole file with these translations put in, marked as not yet reviewed."""
        contents: dict[Element, dict[xliff.Segment, Content]] = defaultdict(dict)  # by holder
        for (segment, tags, entry), translation in zip(self._gaps, translations, strict=True):
            xml = self._as_xml(entry.restored(translation.text), tags)
            contents[segment.holder][segment] = Content(xml, translation.confidence)
        edits = list(self._target_language_edits(target))
        confidences = {
            holder: content.confidence
            for holder, content_by_segment in contents.items()
            for content in content_by_segment.values()
            if tag_of(holder) == "segment"
        }
        edits += note_edits(self._text, self._spans, confidences)
        for holder, content_by_segment in contents.items():
            edits += self._target_edits(holder, content_by_segment)
            edits += self._review_state_edits(holder, list(content_by_segment))
        text = self._content.byte_order_mark + edited(self._text, edits)
        return text.encode(self._content.encoding, "xmlcharrefreplace")

    def _unreadable_error(self, cause: str) -> InputError:
        """Return the error that says why the file cannot be read as XLIFF."""
        place = f"{self._name}:{self._root.sourceline}"
        return InputError(f"{place}: it cannot be read as XLIFF: {cause}.")

    def _read_segments(self) -> Iterator[tuple[xliff.Segment, Tags]]:
        """Yield each segment that is not excluded from translation, with tags for its codes.

        A file whose sources are keys, and not text, is refused.
        """
        keys = KeyCheck(self._name, "source")
        markup: Markup = {}
        file = None
        for unit in self._units:
            earlier_file = file
            file = next(unit.iterancestors("{*}file"), None)
            if tag_of(unit) == "unit" or file is not earlier_file:
                markup = xliff.markup_of(unit, {})
            for segment in xliff.segments_of(unit):
                if not segment.is_excluded:
                    keys.add(plain_text(segment.source, markup), segment.source.sourceline or 1)
                    yield segment, Tags(segment.source, markup)
        keys.finish()

    def _stated_languages(self) -> tuple[str, str]:
        """Return the file's source and target language. Refuse units that disagree on them."""
        source = target = ""
        for unit in self._units:
            unit_source, unit_target = xliff.languages_of(unit)
            source = source or unit_source
            target = target or unit_target
            if unit_source and not serves(unit_source, source):
                conflict = f"source languages, {source} and {unit_source}"
            elif unit_target and parse_tag(unit_target) != parse_tag(target):
                conflict = f"target languages, {target} and {unit_target}"
            else:
                continue
            raise InputError(
                f"{self._name}:{unit.sourceline}: its files have different {conflict}. "
                "Give one language at a time."
            )
        return source, target

    def _target_language_edits(self, target: str) -> Iterator[Edit]:
        """Yield the edits that state the target language wherever the file leaves it out."""
        if self._root.get("version", "").startswith("2"):
            heads = [self._root]
            attribute = "trgLang"
        else:
            heads = self._root.findall("{*}file")
            attribute = "target-language"
        language = self.target or target
        for head in heads:
            if not head.get(attribute) and language != UNKNOWN:
                yield self._attribute_edit(head, {attribute: language.replace("_", "-")})

    def _target_edits(self, holder: Element, contents: dict[xliff.Segment, Content]) -> list[Edit]:
        """Return the edits that put translations into their holder's <target>."""
        whole = holder.find("{*}target")
        state = _UNREVIEWED_TARGET if tag_of(holder) == "trans-unit" else {}
        first = next(iter(contents))
        if tag_of(first.source) != "mrk":
            xml, confidence = contents[first]
            if tag_of(holder) == "trans-unit":
                state = state | its_attributes(holder if whole is None else whole, confidence)
            return [self._whole_target_edit(whole, first.source, xml, state)]

        segmented = holder.find("{*}seg-source")
        assert segmented is not None
        if whole is None or not xliff.segment_marks(whole):
            xml = self._segmented_content(segmented, contents)
            return [self._whole_target_edit(whole, segmented, xml, state)]
        edits = [self._attribute_edit(whole, state)]
        for segment, content in contents.items():
            if segment.target is not None:
                span = self._spans[segment.target]
                edits.append(Edit(span.start, span.end, self._filled_mark(segment.target, content)))
            else:  # the target has marks for other segments only
                end = self._spans[whole].content_end
                edits.append(Edit(end, end, " " + self._filled_mark(segment.source, content)))
        return edits

    def _segmented_content(self, segmented: Element, contents: dict[xliff.Segment, Content]) -> str:
        """Return the XML for a new target: the seg-source's, with each segment translated."""
        by_mark = {segment.source: content for segment, content in contents.items()}
        offset = self._spans[segmented].content_start
        end = self._spans[segmented].content_end
        edits = []
        for mark in xliff.segment_marks(segmented):
            span = self._spans[mark]
            element = self._filled_mark(mark, by_mark.get(mark))
            edits.append(Edit(span.start - offset, span.end - offset, element))
        return edited(self._text[offset:end], edits)

    def _filled_mark(self, mark: Element, content: Content | None) -> str:
        """Return the XML of a segment's <mrk> with a translation and its confidence, or empty."""
        if content is None:
            return self._with_content(mark, "")
        return self._with_content(mark, content.xml, its_attributes(mark, content.confidence))

    def _whole_target_edit(
        self, target: Element | None, source: Element, content: str, state: Mapping[str, str]
    ) -> Edit:
        """Return the edit that gives a <target> this content, or adds one after the source."""
        if target is not None:
            span = self._spans[target]
            return Edit(span.start, span.end, self._with_content(target, content, state))
        span = self._spans[source]
        indentation = indentation_before(self._text, span)
        name = written_name(source, "target")
        start_tag = with_attributes(f"<{name}>", state)
        return Edit(span.end, span.end, f"{indentation}{start_tag}{content}</{name}>")

    def _review_state_edits(self, holder: Element, segments: list[xliff.Segment]) -> Iterator[Edit]:
        """Yield the edits, outside the target, that mark these segments as a machine's work."""
        attributes = dict(_UNREVIEWED_SEGMENT) if tag_of(holder) == "segment" else {}
        if holder.get("approved") == "yes":
            attributes["approved"] = "no"
        for name, value in _TOOL_DRAFTS.items():
            if name in holder.attrib:
                attributes[written_attribute(holder, name)] = value
        yield self._attribute_edit(holder, attributes)
        for segment in segments:
            for record in segment.trados_records:
                yield self._attribute_edit(record, _TRADOS_DRAFT)

    def _attribute_edit(self, element: Element, attributes: Mapping[str, str | None]) -> Edit:
        """Return the edit that sets these attributes in an element's start tag."""
        span = self._spans[element]
        start_tag = self._text[span.start : span.content_start]
        return Edit(span.start, span.content_start, with_attributes(start_tag, attributes))

    def _with_content(self, element: Element, content: str, state: Mapping[str, str] = {}) -> str:
        """Return an element's XML with this content in place of its own, and `state` set on it."""
        start_tag = as_opening_tag(self._attribute_edit(element, state).text)
        return f"{start_tag}{content}</{written_name(element, tag_of(element))}>"

    def _as_xml(self, translation: str, tags: Tags) -> str:
        """Return a translation as XML, in which each short tag is the source's own code again."""
        pieces = re.split(r"(</?[a-z]+\d+/?>)", translation)
        return "".join(
            self._xml_of_code(tags.codes[piece]) if piece in tags.codes else escape(piece)
            for piece in pieces
        )

    def _xml_of_code(self, code: Code) -> str:
        """Return the XML of an inline code, exactly as the file spells it."""
        span = self._spans[code.element]
        end = span.end if code.until is None else self._spans[code.until].end
        if code.part == "start":
            return self._text[span.start : span.content_start]
        if code.part == "end":
            return self._text[span.content_end : end]
        return self._text[span.start : end]


def _needs_translation(segment: xliff.Segment, tags: Tags) -> bool:
    """Return whether an unlocked segment has text, and a target that is empty or only a copy."""
    if segment.is_locked or not tags.source.strip():
        return False
    target = segment.target
    if target is None or _is_empty(target):
        return True
    # Some tools copy the source into a new entry.
    return segment.state == xliff.State.NEW and tags.target(target).split() == tags.source.split()


def _is_empty(target: Element) -> bool:
    """Return whether a target holds nothing but spaces and the marks of empty segments."""
    has_codes = any(child.get("mtype") != "seg" for child in target.iterdescendants("*"))
    return not has_codes and not plain_text(target, {})


def _keeps_spaces(source: Element) -> bool:
    """Return whether an element has xml:space="preserve", itself or by inheritance."""
    settings = (element.get(_XML_SPACE) for element in (source, *source.iterancestors()))
    return next(filter(None, settings), "") == "preserve"
