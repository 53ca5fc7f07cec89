"""XLIFF 1.2 and 2. The text is edited in place, so that a diff shows only the new translations."""

import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from xml.sax.saxutils import escape

from lxml import etree

from ... import InputError
from ..readers.codes import Code, Tags
from ..readers.markup import UNTRANSLATED, is_locked, segments_of
from ..readers.text import document_text
from ..readers.unpack import Document
from ..readers.xml_stream import Element, invalid, stated_encoding, tag_of
from .entries import Edit, Entry, edited

# In well-formed XML: what only looks like tags, and then an element's start tag or end tag.
_MARKUP = re.compile(
    r"""<!--.*?--> | <!\[CDATA\[.*?]]> | <\?.*?\?> | <!DOCTYPE(?:[^>[]|\[.*?])*>
    | <(/?)(?:[^>"']|"[^"]*"|'[^']*')*>""",
    re.VERBOSE | re.DOTALL,
)
_STATES_ASCII = re.compile(r"""<\?xml[^>]*\sencoding\s*=\s*["'](us-)?ascii["']""", re.IGNORECASE)
_XML_SPACE = "{http://www.w3.org/XML/1998/namespace}space"
UNREVIEWED = {  # on the target in XLIFF 1.2, and on the segment in XLIFF 2
    "trans-unit": {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"},
    "segment": {"state": "translated", "subState": "attnflow:machine-translation"},
}


class Span(NamedTuple):
    """Where an element stands in the text. Its content is what lies between its two tags."""

    start: int
    content: int
    content_end: int
    end: int


@dataclass(frozen=True)
class Gap:
    holder: Element  # a unit of XLIFF 1.2, or a segment of XLIFF 2
    source: Element
    target: Element | None  # to fill, if there is one already
    tags: Tags
    entry: Entry


class XliffCatalogue:
    def __init__(self, document: Document, encoding: str) -> None:
        self.encoding = stated_encoding(document) if encoding == "utf-8" else encoding
        self.text = "".join(document_text(document, self.encoding))
        with document.open() as stream:
            has_bom = stream.read(3).startswith((BOM_UTF8, BOM_UTF16_LE, BOM_UTF16_BE))
        self.bom = "\ufeff" if has_bom else ""
        is_ascii = self.encoding == "utf-8" and not has_bom and self.text.isascii()
        if is_ascii and _STATES_ASCII.match(self.text):
            self.encoding = "ascii"  # other characters are then written as references
        parser = etree.XMLParser(encoding="utf-8", resolve_entities="internal", no_network=True)
        try:
            self.root = etree.fromstring(self.text.encode(), parser)
        except etree.XMLSyntaxError as error:
            raise invalid(document, error) from error
        elements, spans = list(self.root.iter("*")), _element_spans(self.text)
        if tag_of(self.root) != "xliff" or len(elements) != len(spans):
            cause = (
                f"its root element is <{tag_of(self.root)}>"
                if tag_of(self.root) != "xliff"
                else "its entities hold elements"
            )
            raise InputError(
                f"{document.name}:{self.root.sourceline}: it cannot be read as XLIFF: {cause}."
            )
        self.spans = dict(zip(elements, spans, strict=True))
        self.is_xliff1 = not self.root.get("version", "").startswith("2")
        self.heads = self.root.findall("{*}file") if self.is_xliff1 else [self.root]
        self.language_keys = (
            ("source-language", "target-language") if self.is_xliff1 else ("srcLang", "trgLang")
        )
        self.source, self.target = (self._stated(key, document) for key in self.language_keys)
        self.gaps = [
            gap for each in self.root.iter("{*}trans-unit", "{*}segment") for gap in _gaps(each)
        ]

    def _stated(self, key: str, document: Document) -> str:
        stated = {head.get(key, ""): head for head in self.heads if head.get(key)}
        if key == self.language_keys[1] and len({each.lower() for each in stated}) > 1:
            raise InputError(
                f"{document.name}:{[*stated.values()][1].sourceline}: its files have different "
                f"target languages, {' and '.join(stated)}. Give one language at a time."
            )
        return next(iter(stated), "")

    def untranslated(self, target: str) -> list[Entry]:
        return [gap.entry for gap in self.gaps]

    def filled(self, translations: Sequence[str], target: str) -> bytes:
        key, edits = self.language_keys[1], set[Edit]()
        for head in (head for head in self.heads if not head.get(key) and target != "und"):
            edits.add(self._with_attributes(head, {key: target.replace("_", "-")}))
        for gap, translation in zip(self.gaps, translations, strict=True):
            edits.update(self._filled(gap, self._as_xml(gap.entry.restored(translation), gap.tags)))
        encoding = "utf-16-le" if self.encoding.lower() == "utf-16" else self.encoding
        return (self.bom + edited(self.text, edits)).encode(encoding, "xmlcharrefreplace")

    def _filled(self, gap: Gap, content: str) -> Iterator[Edit]:
        holder = gap.holder
        whole, state = holder.find("{*}target"), UNREVIEWED[tag_of(holder)]
        if holder.get("approved") == "yes":
            yield self._with_attributes(holder, {"approved": "no"})
        if not self.is_xliff1:
            yield self._with_attributes(holder, state)
        elif whole is not None and whole is not gap.target:  # one of its segments is filled
            yield self._with_attributes(whole, state)
        own = state if self.is_xliff1 and gap.target is whole else {}
        if gap.target is None:
            name, span = _prefixed(gap.source, "target"), self.spans[gap.source]
            before = self.text[max(0, span.start - 200) : span.start]
            indentation = before[len(before.rstrip()) :]
            opening, start = indentation + _set_attributes(f"<{name}>", own), span.end
        else:
            name, span = _prefixed(gap.target, tag_of(gap.target)), self.spans[gap.target]
            opening = re.sub(r"\s*/>$", ">", self._with_attributes(gap.target, own).text)
            start = span.start
        yield Edit(start, span.end, f"{opening}{content}</{name}>")

    def _with_attributes(self, element: Element, attributes: dict[str, str]) -> Edit:
        start, end, *_ = self.spans[element]
        return Edit(start, end, _set_attributes(self.text[start:end], attributes))

    def _as_xml(self, translation: str, tags: Tags) -> str:
        """Each tag becomes the source's own code again."""
        pieces = re.split(r"(</?[a-z]+\d+/?>)", translation)
        return "".join(
            self._written(tags.codes[p]) if p in tags.codes else escape(p) for p in pieces
        )

    def _written(self, code: Code) -> str:
        start, content, content_end, end = self.spans[code.element]
        end = end if code.until is None else self.spans[code.until].end
        bounds = {"whole": (start, end), "start": (start, content), "end": (content_end, end)}
        return self.text[slice(*bounds[code.part])]


def _gaps(holder: Element) -> Iterator[Gap]:
    source, target = holder.find("{*}source"), holder.find("{*}target")
    if source is None or is_locked(holder):
        return
    segmented = holder.find("{*}seg-source")
    source = segmented if segmented is not None and segments_of(segmented) else source
    segments: list[tuple[Element, Element | None]] = [(source, target)]
    if source is segmented and (marks := segments_of(target)):
        segments = [(each, marks[mid]) for mid, each in segments_of(source).items() if mid in marks]
    state = holder.get("state", "")
    state = state if target is None else target.get("state", state)
    originals = holder.xpath("../*/*[local-name()='data']") if tag_of(holder) == "segment" else []
    markup = {data.get("id"): data.text or "" for data in originals}
    spaces = (element.get(_XML_SPACE) for element in (source, *source.iterancestors()))
    keeps_spaces = next(filter(None, spaces), "") == "preserve"
    for own, other in segments:
        tags = Tags(own, markup)
        is_empty = other is None or not (len(other) or (other.text or "").strip())
        # Some tools copy the source into a new entry.
        is_copy = (
            other is not None
            and state in UNTRANSLATED
            and tags.target(other).split() == tags.source.split()
        )
        if (is_empty or is_copy) and tags.source.strip():
            text = tags.source if keeps_spaces else re.sub(r"[ \t\r\n]+", " ", tags.source)
            yield Gap(holder, own, other, tags, Entry(text, own.sourceline or 1))


def _element_spans(text: str) -> list[Span]:
    """Of each element, in the order of the document."""
    spans, unclosed = list[Span](), list[int]()
    for tag in (each for each in _MARKUP.finditer(text) if each[1] is not None):
        if tag[1]:
            at = unclosed.pop()
            spans[at] = spans[at]._replace(content_end=tag.start(), end=tag.end())
        else:
            unclosed += [len(spans)] * (not tag[0].endswith("/>"))
            spans.append(Span(tag.start(), tag.end(), tag.end(), tag.end()))
    return spans


def _prefixed(element: Element, name: str) -> str:
    return f"{element.prefix}:{name}" if element.prefix else name


def _set_attributes(start_tag: str, attributes: dict[str, str]) -> str:
    """The tag with these values, each in the place of its old one or else at the end."""
    left = dict(attributes)

    def changed(old: re.Match[str]) -> str:
        return f'{old[1]}="{left.pop(old[1])}"' if old[1] in left else old[0]

    tag = re.sub(r"""([^\s=]+)\s*=\s*(?:"[^"]*"|'[^']*')""", changed, start_tag)
    added = "".join(f' {key}="{value}"' for key, value in left.items())
    return re.sub(r"\s*/?>$", lambda end: added + end[0], tag, count=1)
