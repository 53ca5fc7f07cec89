"""What must come through a translation unchanged: tags, format fields, addresses and emoji."""

import html
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from itertools import accumulate, takewhile
from typing import NamedTuple

from .placeholder_syntax import (
    CHOICE_HEAD,
    CHOICE_JOINT,
    EMOJI,
    ICU_HEAD,
    ICU_JOINT,
    IN_MESSAGES,
    MAY_HOLD_PLACEHOLDER,
    PLACEHOLDER,
)
from .words import is_word_character

_TAG = re.compile(r"[<\[](/?)([\w:.-]+)")
_BLOCK_TAG = re.compile(r"p\d*|div|li|[uod]l|d[dt]|h[1-6r]|t[dhr]|table|title|blockquote|section")
_LINE_BREAK = re.compile(r"br|lb\d+")
# %s and {} take their values in turn. %1$s, %(name)s, %<name>s and %#@files@ name theirs.
_POSITIONAL = re.compile(r"\{(?:[:!].*)?\}|%(?![(\[{]|<(?!PRI)\w+>|\d+[$!]|#@\w)[^%]*[A-Za-z@>]")


class Kind(Enum):
    TEXT = auto()
    FIELD = auto()  # stands for a word, as {name} or an address does
    TERM = auto()  # of a glossary
    OPEN = auto()
    CLOSE = auto()
    VOID = auto()  # stands between words, as an emoji does
    BLOCK = auto()  # stands between sentences, as <p> does


MARKUP = (Kind.OPEN, Kind.CLOSE, Kind.VOID, Kind.BLOCK)  # a sentence is whole without these


class Part(NamedTuple):
    kind: Kind
    text: str
    translation: str = ""  # a term's

    @property
    def output(self) -> str:
        return self.translation or self.text

    @property
    def name(self) -> str:
        """A tag's, and otherwise nothing."""
        found = None if self.kind == Kind.TEXT else _TAG.match(self.text)
        return found[2].lower() if found else ""

    @property
    def keeps_its_turn(self) -> bool:
        """Whether it may not change places with others of which this is true."""
        positional = self.kind == Kind.FIELD and _POSITIONAL.fullmatch(self.text)
        return bool(positional) or self.kind in (Kind.VOID, Kind.BLOCK)

    @property
    def plain(self) -> str:
        """What is left of markup in the bare text."""
        shown = html.unescape(self.text) if self.text[0] == "&" else self.text
        if self.kind == Kind.BLOCK or shown.isspace() or _LINE_BREAK.fullmatch(self.name):
            return " "
        return shown if shown in ("'", "’") else ""


def parse(text: str, placeholders: bool = True, emoji: bool = True) -> list[Part]:
    """The text, cut into its placeholders and what stands between them."""
    parts, end = [], 0
    for start, stop, kind in (
        _spans(text) if placeholders and MAY_HOLD_PLACEHOLDER.search(text) else ()
    ):
        parts += [*_plain(text[end:start], emoji), Part(kind, text[start:stop])]
        end = stop
    parts += _plain(text[end:], emoji)
    return _settled(parts) if end else parts


def _plain(text: str, emoji: bool) -> Iterator[Part]:
    end = 0
    for found in EMOJI.finditer(text) if emoji and not text.isascii() else ():
        if found.start() > end:
            yield Part(Kind.TEXT, text[end : found.start()])
        yield Part(Kind.VOID, found[0])
        end = found.end()
    if len(text) > end:
        yield Part(Kind.TEXT, text[end:])


def _spans(text: str) -> Iterator[tuple[int, int, Kind]]:
    """Where each placeholder starts and ends. The frame around a field's messages is a block."""
    has_messages = ICU_HEAD.search(text) or CHOICE_HEAD.search(text)
    pattern = IN_MESSAGES if has_messages else PLACEHOLDER
    joints: list[re.Pattern[str]] = []  # of each field whose messages have begun, outermost first
    at = 0
    while found := pattern.search(text, at):
        start, end = found.span()
        kind = Kind.BLOCK
        if ICU_HEAD.fullmatch(found[0]):
            joints.append(ICU_JOINT)
        elif CHOICE_HEAD.fullmatch(found[0]):
            joints.append(CHOICE_JOINT)
        elif joints and (joint := joints[-1].match(text, start)):
            end = joint.end()
            if joint[0].endswith("}"):
                joints.pop()
        elif found[0] == "|" or (found[0] in ("}", "#") and not joints):
            at = end
            continue
        elif found[0][0] == "&" and html.unescape(found[0]).isalpha():  # caf&eacute; is one word
            start -= len(re.findall(r"^\w*", text[at:start][::-1])[0])
            rest = re.findall(r"\w+|&#?\w+;|.", text[end : end + 200])
            end += sum(map(len, takewhile(lambda each: html.unescape(each).isalnum(), rest)))
            kind = Kind.FIELD
        else:
            kind = _kind(found[0], text[end : end + 10].lstrip()[:1])
        yield start, end, kind
        at = end


def _kind(placeholder: str, following: str) -> Kind:
    if not (tag := _TAG.match(placeholder)):
        is_word = placeholder[0] not in "&<![]*" or placeholder.startswith(("&amp;", "<%="))
        return Kind.FIELD if is_word else Kind.VOID
    if _LINE_BREAK.fullmatch(name := tag[2].lower()):
        return Kind.VOID if following.islower() else Kind.BLOCK  # or else it ends a sentence
    if _BLOCK_TAG.fullmatch(name):
        return Kind.BLOCK
    return Kind.CLOSE if tag[1] else Kind.VOID if placeholder.endswith("/>") else Kind.OPEN


def _settled(parts: list[Part]) -> list[Part]:
    """A tag that has no partner and touches no word stands for a word, as in "Dear <x1/>,"."""
    settled = unpaired_as_void(parts)
    for at, part in enumerate(settled):
        if part.kind == Kind.VOID and part.name and not part.plain and part.text[1] != "/":
            is_word = not any(map(is_word_character, neighbours(parts, at)))
            settled[at] = part._replace(kind=Kind.FIELD if is_word else Kind.VOID)
    return settled


def tag_pairs(parts: Sequence[Part]) -> dict[int, int]:
    """The place of each opening tag's closing one. These pairs never cross."""
    pairs = {}
    unclosed: list[int] = []
    unclosed_by_name = defaultdict[str, list[int]](list)
    for at, part in enumerate(parts):
        if part.kind == Kind.OPEN:
            unclosed.append(at)
            unclosed_by_name[part.name].append(at)
        elif part.kind == Kind.CLOSE and unclosed_by_name[part.name]:
            opening = unclosed_by_name[part.name][-1]
            pairs[opening] = at
            while unclosed and unclosed[-1] >= opening:
                unclosed_by_name[parts[unclosed.pop()].name].pop()
    return dict(sorted(pairs.items()))


def unpaired_as_void(parts: Sequence[Part]) -> list[Part]:
    paired = {at for pair in tag_pairs(parts).items() for at in pair}
    return [
        part._replace(kind=Kind.VOID)
        if part.kind in (Kind.OPEN, Kind.CLOSE) and at not in paired
        else part
        for at, part in enumerate(parts)
    ]


def joined(parts: Sequence[Part]) -> str:
    return "".join(part.text for part in parts)


def neighbours(parts: Sequence[Part], at: int) -> tuple[str, str]:
    """The characters on either side of a part. At an end of the text there is none."""
    return joined(parts[max(0, at - 1) : at])[-1:], joined(parts[at + 1 : at + 2])[:1]


def starts_of(parts: Sequence[Part]) -> list[int]:
    """Where each part starts in the text, and where the last one ends."""
    return list(accumulate((len(part.text) for part in parts), initial=0))


def sliced(parts: Sequence[Part], starts: list[int], start: int, end: int) -> list[Part]:
    """The parts of these characters."""
    if start == end or (start, end) == (0, starts[-1]):  # as for most lines
        return list(parts) if start < end else []
    places = range(bisect_right(starts, start) - 1, bisect_left(starts, end))
    cuts = ((parts[at], slice(max(0, start - starts[at]), end - starts[at])) for at in places)
    return [part._replace(text=part.text[cut]) for part, cut in cuts]


def outside_placeholders(change: Callable[[str], str], text: str) -> str:
    return "".join(change(p.text) if p.kind == Kind.TEXT else p.text for p in parse(text))
