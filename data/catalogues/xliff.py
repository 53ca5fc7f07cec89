"""XLIFF 1.2 and 2. The text is edited in place, so that a diff shows only the new translations."""

import re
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
_XML_SPACE = "{http://www.w3.org/XML/1998/namespace}space"
UNREVIEWED = {  # on the target in XLIFF 1.2, and on the segment in XLIFF 2
    "trans-unit": {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"},
    "segment": {"state": "translated", "subState": "attnflow:machine-translation"},
}


class Place(NamedTuple):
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
            self.mark = "\ufeff" * stream.read(3).startswith(
                (b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")
            )
        parser = etree.XMLParser(encoding="utf-8", resolve_entities="internal", no_network=True)
        try:
            self.root = etree.fromstring(self.text.encode(), parser)
        except etree.XMLSyntaxError as error:
            raise invalid(document, error) from error
        elements, places = list(self.root.iter("*")), _places(self.text)
        if tag_of(self.root) != "xliff" or len(elements) != len(places):
            cause = (
                f"its root element is <{tag_of(self.root)}>"
                if tag_of(self.root) != "xliff"
                else "its entities hold elements"
            )
            raise InputError(
                f"{document.name}:{self.root.sourceline}: it cannot be read as XLIFF: {cause}."
            )
        self.places = dict(zip(elements, places, strict=True))
        self.is_first_version = not self.root.get("version", "").startswith("2")
        self.heads = self.root.findall("{*}file") if self.is_first_version else [self.root]
        self.language_keys = (
            ("source-language", "target-language")
            if self.is_first_version
            else ("srcLang", "trgLang")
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
        return (self.mark + edited(self.text, edits)).encode(encoding, "xmlcharrefreplace")

    def _filled(self, gap: Gap, content: str) -> Iterator[Edit]:
        holder, whole, state = (
            gap.holder,
            gap.holder.find("{*}target"),
            UNREVIEWED[tag_of(gap.holder)],
        )
        if holder.get("approved") == "yes":
            yield self._with_attributes(holder, {"approved": "no"})
        if not self.is_first_version:
            yield self._with_attributes(holder, state)
        elif whole is not None and whole is not gap.target:  # one of its segments is filled
            yield self._with_attributes(whole, state)
        own = state if self.is_first_version and gap.target is whole else {}
        if gap.target is None:
            name, place = (
                ":".join(filter(None, (gap.source.prefix, "target"))),
                self.places[gap.source],
            )
            indentation = re.findall(r"\s*\Z", self.text[max(0, place.start - 200) : place.start])[
                0
            ]
            opening, start, end = indentation + _set(f"<{name}>", own), place.end, place.end
        else:
            name, place = (
                ":".join(filter(None, (gap.target.prefix, tag_of(gap.target)))),
                self.places[gap.target],
            )
            opening = re.sub(r"\s*/>$", ">", self._with_attributes(gap.target, own).text)
            start, end = place.start, place.end
        yield Edit(start, end, f"{opening}{content}</{name}>")

    def _with_attributes(self, element: Element, attributes: dict[str, str]) -> Edit:
        start, end, *_ = self.places[element]
        return Edit(start, end, _set(self.text[start:end], attributes))

    def _as_xml(self, translation: str, tags: Tags) -> str:
        """Each tag becomes the source's own code again."""
        pieces = re.split(r"(</?[a-z]+\d+/?>)", translation)
        return "".join(
            self._written(tags.codes[p]) if p in tags.codes else escape(p) for p in pieces
        )

    def _written(self, code: Code) -> str:
        start, content, content_end, end = self.places[code.element]
        end = end if code.until is None else self.places[code.until].end
        bounds = {"whole": (start, end), "start": (start, content), "end": (content_end, end)}
        return self.text[slice(*bounds[code.part])]


def _gaps(holder: Element) -> Iterator[Gap]:
    source, target = holder.find("{*}source"), holder.find("{*}target")
    if source is None or is_locked(holder):
        return
    segmented = holder.find("{*}seg-source")
    source = segmented if segmented is not None and segments_of(segmented) else source
    places: list[tuple[Element, Element | None]] = [(source, target)]
    if source is segmented and (marks := segments_of(target)):
        places = [(each, marks[mid]) for mid, each in segments_of(source).items() if mid in marks]
    state = (
        holder.get("state", "") if target is None else target.get("state", holder.get("state", ""))
    )
    spaces = (element.get(_XML_SPACE) for element in (source, *source.iterancestors()))
    keeps_spaces = next(filter(None, spaces), "") == "preserve"
    for own, other in places:
        tags = Tags(
            own,
            {
                data.get("id"): data.text or ""
                for data in holder.xpath("../*/*[local-name()='data']")
            }
            if tag_of(holder) == "segment"
            else {},
        )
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


def _places(text: str) -> list[Place]:
    """Of each element, in the order of the document."""
    places, unclosed = list[Place](), list[int]()
    for tag in (each for each in _MARKUP.finditer(text) if each[1] is not None):
        if tag[1]:
            at = unclosed.pop()
            places[at] = places[at]._replace(content_end=tag.start(), end=tag.end())
        else:
            unclosed += [len(places)] * (not tag[0].endswith("/>"))
            places.append(Place(tag.start(), tag.end(), tag.end(), tag.end()))
    return places


def _set(start_tag: str, attributes: dict[str, str]) -> str:
    """The tag with these values, each in the place of its old one or else at the end."""
    left = dict(attributes)

    def changed(old: re.Match[str]) -> str:
        return f'{old[1]}="{left.pop(old[1])}"' if old[1] in left else old[0]

    tag = re.sub(r"""([^\s=]+)\s*=\s*(?:"[^"]*"|'[^']*')""", changed, start_tag)
    added = "".join(f' {key}="{value}"' for key, value in left.items())
    return re.sub(r"\s*/?>$", lambda end: added + end[0], tag, count=1)
