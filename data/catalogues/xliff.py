"""XLIFF 1.2 and 2. The text is edited in place, so that a diff shows only the new translations."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple
from xml.sax.saxutils import escape

from ... import InputError
from ..readers import xliff
from ..readers.codes import Code, Markup, Tags, plain_text
from ..readers.message_keys import KeyCheck
from ..readers.unpack import Document
from ..readers.xml_stream import Element, tag_of, whole_tree
from ..text.languages import UNKNOWN, parse_tag, serves
from .entries import Edit, Entry, edited
from .shortcuts import PieceCounter, ShortcutFinder
from .xml_text import element_spans, opened, with_attributes, written_attribute, written_name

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


class XliffCatalogue:
    """An XLIFF file to fill in."""

    def __init__(self, document: Document, encoding: str) -> None:
        self._name = document.name
        self._root, self._content = whole_tree(document, encoding)
        self._text = self._content.text
        if tag_of(self._root) != "xliff":
            raise self._unreadable(f"its root element is <{tag_of(self._root)}>")
        elements = list(self._root.iter("*"))
        spans = element_spans(self._text)
        if len(elements) != len(spans):
            raise self._unreadable("its entities hold elements")
        self._spans = dict(zip(elements, spans, strict=True))
        self._units = [element for element in elements if tag_of(element) in xliff.UNITS]
        self._segments = list(self._read_segments())
        self._gaps: list[Gap] = []
        self.source, self.target = self._stated_languages()

    def untranslated(self, target: str, count_pieces: PieceCounter) -> list[Entry]:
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

    def filled(self, translations: Sequence[str], target: str) -> bytes:
        contents: dict[Element, dict[xliff.Segment, str]] = defaultdict(dict)  # by their holder
        for (segment, tags, entry), translation in zip(self._gaps, translations, strict=True):
            contents[segment.holder][segment] = self._as_xml(entry.restored(translation), tags)
        edits = list(self._stating_language(target))
        for holder, content_by_segment in contents.items():
            edits += self._writing_target(holder, content_by_segment)
            edits += self._marking_unreviewed(holder, list(content_by_segment))
        text = self._content.byte_order_mark + edited(self._text, edits)
        return text.encode(self._content.encoding, "xmlcharrefreplace")

    def _unreadable(self, cause: str) -> InputError:
        place = f"{self._name}:{self._root.sourceline}"
        return InputError(f"{place}: it cannot be read as XLIFF: {cause}.")

    def _read_segments(self) -> Iterator[tuple[xliff.Segment, Tags]]:
        """Each segment that is not excluded from translation. A file of keys is refused."""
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
        """The source and the target language, on which all units that state one must agree."""
        source = target = ""
        for unit in self._units:
            own_source, own_target = xliff.languages_of(unit)
            source = source or own_source
            target = target or own_target
            if own_source and not serves(own_source, source):
                conflict = f"source languages, {source} and {own_source}"
            elif own_target and parse_tag(own_target) != parse_tag(target):
                conflict = f"target languages, {target} and {own_target}"
            else:
                continue
            raise InputError(
                f"{self._name}:{unit.sourceline}: its files have different {conflict}. "
                "Give one language at a time."
            )
        return source, target

    def _stating_language(self, target: str) -> Iterator[Edit]:
        """The edits that add the target language where it is left out."""
        if self._root.get("version", "").startswith("2"):
            heads, attribute = [self._root], "trgLang"
        else:
            heads, attribute = self._root.findall("{*}file"), "target-language"
        language = self.target or target
        for head in heads:
            if not head.get(attribute) and language != UNKNOWN:
                yield self._setting(head, {attribute: language.replace("_", "-")})

    def _writing_target(self, holder: Element, contents: dict[xliff.Segment, str]) -> list[Edit]:
        """The edits that put the XML of some segments' translations into their holder's target."""
        whole = holder.find("{*}target")
        state = _UNREVIEWED_TARGET if tag_of(holder) == "trans-unit" else {}
        first = next(iter(contents))
        if tag_of(first.source) != "mrk":
            return [self._replacing_target(whole, first.source, contents[first], state)]

        segmented = holder.find("{*}seg-source")
        assert segmented is not None
        if whole is None or not xliff.segment_marks(whole):
            content = self._segmented_content(segmented, contents)
            return [self._replacing_target(whole, segmented, content, state)]
        edits = [self._setting(whole, state)]
        for segment, content in contents.items():
            if segment.target is not None:
                span = self._spans[segment.target]
                edits.append(Edit(span.start, span.end, self._holding(segment.target, content)))
            else:  # the target has marks for other segments only
                end = self._spans[whole].content_end
                edits.append(Edit(end, end, " " + self._holding(segment.source, content)))
        return edits

    def _segmented_content(self, segmented: Element, contents: dict[xliff.Segment, str]) -> str:
        """A new target's content: that of the seg-source, with a translation in each segment."""
        by_mark = {segment.source: content for segment, content in contents.items()}
        _, offset, end, _ = self._spans[segmented]
        edits = []
        for mark in xliff.segment_marks(segmented):
            span = self._spans[mark]
            element = self._holding(mark, by_mark.get(mark, ""))
            edits.append(Edit(span.start - offset, span.end - offset, element))
        return edited(self._text[offset:end], edits)

    def _replacing_target(
        self, target: Element | None, source: Element, content: str, state: Mapping[str, str]
    ) -> Edit:
        """The edit that gives a target this content. A missing one is added after the source."""
        if target is not None:
            span = self._spans[target]
            return Edit(span.start, span.end, self._holding(target, content, state))
        span = self._spans[source]
        before = self._text[max(0, span.start - 200) : span.start]
        indentation = before[len(before.rstrip()) :]
        name = written_name(source, "target")
        start_tag = with_attributes(f"<{name}>", state)
        return Edit(span.end, span.end, f"{indentation}{start_tag}{content}</{name}>")

    def _marking_unreviewed(self, holder: Element, segments: list[xliff.Segment]) -> Iterator[Edit]:
        """The edits, outside the target, that mark these segments as a machine's work."""
        attributes = dict(_UNREVIEWED_SEGMENT) if tag_of(holder) == "segment" else {}
        if holder.get("approved") == "yes":
            attributes["approved"] = "no"
        for name, value in _TOOL_DRAFTS.items():
            if name in holder.attrib:
                attributes[written_attribute(holder, name)] = value
        yield self._setting(holder, attributes)
        for segment in segments:
            yield from (self._setting(record, _TRADOS_DRAFT) for record in segment.trados_records)

    def _setting(self, element: Element, attributes: Mapping[str, str | None]) -> Edit:
        start, end, *_ = self._spans[element]
        return Edit(start, end, with_attributes(self._text[start:end], attributes))

    def _holding(self, element: Element, content: str, state: Mapping[str, str] = {}) -> str:
        """An element's XML, with other content."""
        start_tag = opened(self._setting(element, state).text)
        return f"{start_tag}{content}</{written_name(element, tag_of(element))}>"

    def _as_xml(self, translation: str, tags: Tags) -> str:
        """A translation as XML, in which each tag is the source's own code again."""
        pieces = re.split(r"(</?[a-z]+\d+/?>)", translation)
        return "".join(
            self._written(tags.codes[piece]) if piece in tags.codes else escape(piece)
            for piece in pieces
        )

    def _written(self, code: Code) -> str:
        start, content, content_end, end = self._spans[code.element]
        if code.until is not None:
            end = self._spans[code.until].end
        bounds = {"whole": (start, end), "start": (start, content), "end": (content_end, end)}
        return self._text[slice(*bounds[code.part])]


def _needs_translation(segment: xliff.Segment, tags: Tags) -> bool:
    if segment.is_locked or not tags.source.strip():
        return False
    target = segment.target
    if target is None or _is_empty(target):
        return True
    # Some tools copy the source into a new entry.
    return segment.state == xliff.State.NEW and tags.target(target).split() == tags.source.split()


def _is_empty(target: Element) -> bool:
    """Whether a target holds nothing but spaces and the marks of empty segments."""
    has_codes = any(each.get("mtype") != "seg" for each in target.iterdescendants("*"))
    return not has_codes and not plain_text(target, {})


def _keeps_spaces(source: Element) -> bool:
    settings = (element.get(_XML_SPACE) for element in (source, *source.iterancestors()))
    return next(filter(None, settings), "") == "preserve"
