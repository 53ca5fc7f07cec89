"""The inline codes of TMX and XLIFF, which stand for the original document's markup."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Literal, NamedTuple

from .xml_stream import Element, tag_of

# These hold the original document's markup. Other inline elements (g, pc, hi, mrk) wrap text.
_CODES = {"bpt", "ept", "it", "ph", "ut", "x", "bx", "ex", "sc", "ec"}
_SPACING_TYPES = {"lb", "pb", "xlf:lb", "xlf:pb", "x-br", "x-html-br", "tab", "x-tab"}
_SPACING_MARKUP = re.compile(
    r"(<|&lt;)/?(\w+:)?(br|hr|p|li|div|td|tr|h[1-6]|tab|line-break)(?![\w:-])"  # HTML and Office
    r"|\\(line|par|tab)\b"  # RTF
    r"|\A(\s|\\[nrt]|&nbsp;|&#(9|10|13|160|x[9ad]);)+\Z",
    re.IGNORECASE,
)
_DELETED = {"x-sdl-deleted", "x-sdl-feedback-deleted"}  # under Trados's change tracking
_STARTS, _ENDS = {"bpt", "bx", "sc", "sm"}, {"ept", "ex", "ec", "em"}
_ANGULAR = re.compile(r"(START|CLOSE)_(\w+?)(_\d+)?")  # in the id of an <x/>
Markup = Mapping[str | None, str]  # that codes refer to, by its id


def plain_text(element: Element | None, markup: Markup) -> str:
    """An element's text on one line, without its inline codes."""
    return "" if element is None else unindented("".join(_without_codes(element, markup)))


def unindented(text: str) -> str:
    """A text on one line, without the file's own indentation."""
    return " ".join(filter(None, (line.strip(" \t\r") for line in text.split("\n"))))


def _without_codes(element: Element, markup: Markup) -> Iterator[str]:
    """The pieces of an element's text. A segment's start, or a code for a break, gives a break."""
    yield element.text or ""
    for child in element:
        is_comment = not isinstance(child.tag, str)
        if is_comment or child.get("mtype") in _DELETED:
            pass
        elif _breaks_line(child, markup):
            yield "\n"
        elif tag_of(child) not in _CODES:
            if child.get("mtype") == "seg":
                yield "\n"
            yield from _without_codes(child, markup)
        yield child.tail or ""


def _breaks_line(code: Element, markup: Markup) -> bool:
    if _SPACING_TYPES.intersection(map(code.get, ("type", "ctype", "subType"))):
        return True
    apart = markup.get(code.get("dataRef") or code.get("id", ""))
    forms = code.text, apart, *map(code.get, ("equiv-text", "equiv", "disp"))
    return tag_of(code) in _CODES and any(map(_SPACING_MARKUP.search, filter(None, forms)))


class Code(NamedTuple):
    element: Element
    part: Literal["whole", "start", "end"]
    until: Element | None = None  # the end of a span that is not to be translated


class Tags:
    """Short tags in place of one entry's codes: <g1> and </g1> for a pair, and <x2/> for any other.

    A line break is <lb3/>, and a paragraph <p4>. They are numbered in the order of the source, so
    that a model meets the same few in every file.
    """

    def __init__(self, source: Element, markup: Markup) -> None:
        self.markup, self.codes = markup, dict[str, Code]()  # the source's, by their tags
        self._names: dict[tuple[object, int], str] = {}
        taken = set(re.findall(r"<[a-z]+(\d+)", "".join(map(str, source.itertext()))))
        self._numbers = (number for number in count(1) if str(number) not in taken)
        self.source = "".join(self._pieces(source, Counter(), {}, is_source=True))

    def target(self, element: Element) -> str:
        """A code that the source lacks is left out."""
        return "".join(self._pieces(element, Counter(), {}, is_source=False))

    def _pieces(
        self,
        element: Element,
        seen: Counter[object],
        unclosed: dict[object, list[str]],
        is_source: bool,
    ) -> Iterator[str]:
        def tag(form: str, name: str, code: Code) -> str:
            if is_source:
                self.codes[form.format(name)] = code
            return form.format(name) if name else ""

        def name_of(code: Element, is_pair: bool) -> str:
            return self._name(code, is_pair, seen, is_source)

        yield element.text or ""
        for child in (children := iter(element)):
            role, link = _role(child)
            if (
                role == "start"
                and child.get("translate") == "no"
                and (end := _end_of(child, link)) is not None
            ):
                yield tag("<{}/>", name_of(child, False), Code(child, "whole", end))
                child = next(each for each in children if each is end)
            elif role == "end" and unclosed.get(link):
                yield tag("</{}>", unclosed[link].pop(), Code(child, "whole"))
            elif role == "start":
                unclosed.setdefault(link, []).append(name := name_of(child, True))
                yield tag("<{}>", name, Code(child, "whole"))
            elif role == "wrapper":
                yield tag("<{}>", name := name_of(child, True), Code(child, "start"))
                yield from self._pieces(child, seen, unclosed, is_source)
                yield tag("</{}>", name, Code(child, "end"))
            elif role:
                yield tag("<{}/>", name_of(child, False), Code(child, "whole"))
            yield child.tail or ""

    def _name(self, code: Element, is_pair: bool, seen: Counter[object], is_source: bool) -> str:
        """A code of the target is the source's that has the same id, or else the same content."""
        ids = map(code.get, ("x", "equiv", "equivStart", "id", "mid", "i"))
        identity = is_pair, next(filter(None, ids), code.text if tag_of(code) in _CODES else None)
        seen[identity] += 1
        if is_source:
            breaks = _breaks_line(code, self.markup) or code.get("mtype") == "seg"
            letters = (("x", "lb"), ("g", "p"))[is_pair][breaks]
            self._names[identity, seen[identity]] = f"{letters}{next(self._numbers)}"
        return self._names.get((identity, seen[identity]), "")


def _end_of(start: Element, link: object) -> Element | None:
    return next((each for each in start.itersiblings() if _role(each) == ("end", link)), None)


def _role(code: Element) -> tuple[str, object]:
    """What a code is, and for the two ends of a pair, what they have in common."""
    if not isinstance(code.tag, str) or code.get("mtype") in _DELETED:  # the first is a comment
        return "", None
    if angular := tag_of(code) == "x" and _ANGULAR.fullmatch(code.get("id", "")):
        return "start" if angular[1] == "START" else "end", angular[2]
    if tag_of(code) in _STARTS | _ENDS:
        link = next(filter(None, map(code.get, ("i", "rid", "startRef", "id"))), None)
        return "start" if tag_of(code) in _STARTS else "end", link
    protected = code.get("translate") == "no" or code.get("mtype") == "protected"
    wraps = tag_of(code) not in _CODES and (code.text or len(code)) and not protected
    return "wrapper" if wraps else "alone", None
