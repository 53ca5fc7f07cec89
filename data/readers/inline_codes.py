"""The inline codes of TMX and XLIFF, which stand for the original document's markup."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import count
from typing import Literal, NamedTuple

from .xml_stream import Element, tag_of

# These hold the original document's markup. Other inline elements (g, pc, hi, mrk) wrap text.
_CODES = {"bpt", "ept", "it", "ph", "ut", "x", "bx", "ex", "sc", "ec"}
_START_CODES = {"bpt", "bx", "sc", "sm"}
_END_CODES = {"ept", "ex", "ec", "em"}
_SPACING_TYPES = {"lb", "pb", "xlf:lb", "xlf:pb", "x-br", "x-html-br", "tab", "x-tab"}
_SPACING_MARKUP = re.compile(
    r"(<|&lt;)/?(\w+:)?(br|hr|p|li|div|td|tr|h[1-6]|tab|line-break)(?![\w:-])"  # HTML and Office
    r"|\\(line|par|tab)\b"  # RTF
    r"|\A(\s|\\[nrt]|&nbsp;|&#(9|10|13|160|x[9ad]);)+\Z",
    re.IGNORECASE,
)
_DELETED = {"x-sdl-deleted", "x-sdl-feedback-deleted"}  # under Trados's change tracking
# Angular writes the two ends of a pair as <x/> elements, and tells them apart by their ids.
_ANGULAR_ID = re.compile(r"(?P<end>START|CLOSE)_(?P<name>\w+?)(_\d+)?")

Markup = Mapping[str | None, str]
"""The original markup that codes refer to, by its id."""


def plain_text(element: Element | None, markup: Markup) -> str:
    """Return an element's text on one line, without its inline codes. None gives ""."""
    if element is None:
        return ""
    return unindented("".join(_text_pieces(element, markup)))


def unindented(text: str) -> str:
    """Join a text's lines with single spaces, which drops the file's own indentation."""
    lines = (line.strip(" \t\r") for line in text.split("\n"))
    return " ".join(filter(None, lines))


def _text_pieces(element: Element, markup: Markup) -> Iterator[str]:
    """Yield the pieces of an element's text, without its inline codes.

    The start of a segment gives a line break, and so does a code that stands for one.
    """
    yield element.text or ""
    for child in element:
        if _is_comment_or_deleted(child):
            pass
        elif _is_break(child, markup):
            yield "\n"
        elif tag_of(child) not in _CODES:
            if child.get("mtype") == "seg":
                yield "\n"
            yield from _text_pieces(child, markup)
        yield child.tail or ""


def _is_comment_or_deleted(element: Element) -> bool:
    """Return whether an element is an XML comment, or text that change tracking has deleted."""
    return not isinstance(element.tag, str) or element.get("mtype") in _DELETED


def _is_break(code: Element, markup: Markup) -> bool:
    """Return whether an inline code stands for a line break, a tab or other white space."""
    if _SPACING_TYPES.intersection(map(code.get, ("type", "ctype", "subType"))):
        return True
    if tag_of(code) not in _CODES:
        return False
    referenced = markup.get(code.get("dataRef") or code.get("id", ""))
    spellings = [code.text, referenced, code.get("equiv-text"), code.get("equiv"), code.get("disp")]
    return any(_SPACING_MARKUP.search(spelling) for spelling in spellings if spelling)


class Code(NamedTuple):
    """The piece of a source's XML that one short tag stands for."""

    element: Element
    part: Literal["whole", "start", "end"]  # the whole element, or only its start tag or end tag
    until: Element | None = None  # the end of a span that is not to be translated


class _Role(Enum):
    """What an inline element does in its text."""

    IGNORED = auto()
    START = auto()  # of a pair of elements, such as <bpt> and <ept>
    END = auto()
    WRAPPER = auto()  # one element around text to translate
    STANDALONE = auto()


@dataclass
class _Side:
    """The codes that have been met so far in a source text, or in a target text."""

    is_source: bool
    occurrences: Counter[object] = field(default_factory=Counter)  # by a code's identity
    unclosed: dict[str | None, list[str]] = field(default_factory=dict)  # tag names, by pair id


class Tags:
    """Short tags in place of one entry's codes: <g1> and </g1> for a pair, and <x2/> for any other.

    A line break is <lb3/>, and a paragraph <p4>. They are numbered in the order of the source, so
    that a model meets the same few in every file. `source` is the source's text with these tags.
    """

    def __init__(self, source: Element, markup: Markup) -> None:
        self.markup = markup
        self.codes: dict[str, Code] = {}  # the source's, by their tags
        self._names: dict[tuple[object, int], str] = {}  # by a code's identity and occurrence
        text = "".join(map(str, source.itertext()))
        numbers_in_text = set(re.findall(r"<[a-z]+(\d+)", text))
        self._free_numbers = (number for number in count(1) if str(number) not in numbers_in_text)
        self.source = "".join(self._tagged_pieces(source, _Side(is_source=True)))

    def target(self, element: Element) -> str:
        """Return a target's text with the source's tags in place of its codes.

        A code that the source lacks is left out.
        """
        return "".join(self._tagged_pieces(element, _Side(is_source=False)))

    def _tagged_pieces(self, element: Element, side: _Side) -> Iterator[str]:
        """Yield the pieces of an element's text, with a short tag for each inline code."""
        yield element.text or ""
        children = iter(element)
        for child in children:
            role, pair_id = _role_and_pair_id(child)
            span_end = None
            if role is _Role.START and child.get("translate") == "no":
                span_end = _end_code(child, pair_id)

            if span_end is not None:
                name = self._tag_name(child, side, is_pair=False)
                yield self._tag("<{}/>", name, Code(child, "whole", span_end), side)
                while child is not span_end:  # The one tag stands for the whole span.
                    child = next(children)
            elif role is _Role.END and side.unclosed.get(pair_id):
                name = side.unclosed[pair_id].pop()
                yield self._tag("</{}>", name, Code(child, "whole"), side)
            elif role is _Role.START:
                name = self._tag_name(child, side, is_pair=True)
                side.unclosed.setdefault(pair_id, []).append(name)
                yield self._tag("<{}>", name, Code(child, "whole"), side)
            elif role is _Role.WRAPPER:
                name = self._tag_name(child, side, is_pair=True)
                yield self._tag("<{}>", name, Code(child, "start"), side)
                yield from self._tagged_pieces(child, side)
                yield self._tag("</{}>", name, Code(child, "end"), side)
            elif role is not _Role.IGNORED:
                name = self._tag_name(child, side, is_pair=False)
                yield self._tag("<{}/>", name, Code(child, "whole"), side)
            yield child.tail or ""

    def _tag(self, template: str, name: str, code: Code, side: _Side) -> str:
        """Return the tag with this name, or "" without a name. A source's tag is recorded."""
        tag = template.format(name)
        if side.is_source:
            self.codes[tag] = code
        return tag if name else ""

    def _tag_name(self, code: Element, side: _Side, *, is_pair: bool) -> str:
        """Return the name of a code's tag, such as g1. Each code of the source gets a new one.

        A code of the target gets the name of the source's code that has the same id, or else the
        same content. If the source has no such code, the name is "".
        """
        content = code.text if tag_of(code) in _CODES else None
        code_id = _first_attribute(code, "x", "equiv", "equivStart", "id", "mid", "i")
        identity = (is_pair, code_id or content)
        side.occurrences[identity] += 1
        key = (identity, side.occurrences[identity])
        if side.is_source:
            if _is_break(code, self.markup) or code.get("mtype") == "seg":
                letters = "p" if is_pair else "lb"
            else:
                letters = "g" if is_pair else "x"
            self._names[key] = f"{letters}{next(self._free_numbers)}"
        return self._names.get(key, "")


def _end_code(start: Element, pair_id: str | None) -> Element | None:
    """Return the later sibling that closes the pair which a code starts, if there is one."""
    for sibling in start.itersiblings():
        if _role_and_pair_id(sibling) == (_Role.END, pair_id):
            return sibling
    return None


def _role_and_pair_id(code: Element) -> tuple[_Role, str | None]:
    """Return an inline element's role and, for an end of a pair, the id that both ends share."""
    if _is_comment_or_deleted(code):
        return _Role.IGNORED, None
    name = tag_of(code)
    angular = _ANGULAR_ID.fullmatch(code.get("id", "")) if name == "x" else None
    if angular:
        role = _Role.START if angular["end"] == "START" else _Role.END
        return role, angular["name"]
    if name in _START_CODES or name in _END_CODES:
        role = _Role.START if name in _START_CODES else _Role.END
        return role, _first_attribute(code, "i", "rid", "startRef", "id")
    is_protected = code.get("translate") == "no" or code.get("mtype") == "protected"
    has_content = bool(code.text) or len(code) > 0
    if name not in _CODES and has_content and not is_protected:
        return _Role.WRAPPER, None
    return _Role.STANDALONE, None


def _first_attribute(element: Element, *names: str) -> str | None:
    """Return the first value that is not empty among these attributes of an element."""
    return next(filter(None, map(element.get, names)), None)
