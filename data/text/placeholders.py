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
    """What a part of a text is: ordinary text, a glossary's term or a kind of placeholder."""

    TEXT = auto()
    FIELD = auto()  # stands for a word, as {name} or an address does
    TERM = auto()  # of a glossary
    OPEN = auto()  # a tag such as <b>
    CLOSE = auto()  # a tag such as </b>
    VOID = auto()  # stands between words, as an emoji does
    BLOCK = auto()  # stands between sentences, as <p> does


MARKUP = (Kind.OPEN, Kind.CLOSE, Kind.VOID, Kind.BLOCK)  # a sentence is whole without these


class Part(NamedTuple):
    """A stretch of a text: a placeholder, a term, or the ordinary text between those."""

    kind: Kind
    text: str
    translation: str = ""  # a term's

    @property
    def output(self) -> str:
        """What a translation holds for this part: a term's translation, or else the text."""
        return self.translation or self.text

    @property
    def name(self) -> str:
        """The name of a tag in lower case, or "" for any other part."""
        tag = None if self.kind == Kind.TEXT else _TAG.match(self.text)
        return tag[2].lower() if tag else ""

    @property
    def keeps_its_turn(self) -> bool:
        """Whether it may not change places with others of which this is true."""
        positional = self.kind == Kind.FIELD and _POSITIONAL.fullmatch(self.text)
        return bool(positional) or self.kind in (Kind.VOID, Kind.BLOCK)

    @property
    def plain(self) -> str:
        """What is left of this markup in the bare text: a space, an apostrophe or nothing."""
        shown = html.unescape(self.text) if self.text[0] == "&" else self.text
        if self.kind == Kind.BLOCK or shown.isspace() or _LINE_BREAK.fullmatch(self.name):
            return " "
        return shown if shown in ("'", "’") else ""


def parse(text: str, placeholders: bool = True, emoji: bool = True) -> list[Part]:
    """Cut a text into its placeholders and what stands between them. Either kind may be off."""
    parts = []
    done = 0
    if placeholders and MAY_HOLD_PLACEHOLDER.search(text):
        for start, end, kind in _placeholder_spans(text):
            parts += [*_text_and_emoji(text[done:start], emoji), Part(kind, text[start:end])]
            done = end
    parts += _text_and_emoji(text[done:], emoji)
    return _classify_unpaired_tags(parts) if done else parts


def _text_and_emoji(text: str, emoji: bool) -> Iterator[Part]:
    """Yield a text without placeholders as one part, or with `emoji` cut at each of those."""
    done = 0
    if emoji and not text.isascii():
        for match in EMOJI.finditer(text):
            if match.start() > done:
                yield Part(Kind.TEXT, text[done : match.start()])
            yield Part(Kind.VOID, match[0])
            done = match.end()
    if len(text) > done:
        yield Part(Kind.TEXT, text[done:])


def _placeholder_spans(text: str) -> Iterator[tuple[int, int, Kind]]:
    """Yield each placeholder's start, end and kind. The frame of a field's messages is a block."""
    has_messages = ICU_HEAD.search(text) or CHOICE_HEAD.search(text)
    pattern = IN_MESSAGES if has_messages else PLACEHOLDER
    joints: list[re.Pattern[str]] = []  # of each field whose messages have begun, outermost first
    done = 0
    while match := pattern.search(text, done):
        placeholder = match[0]
        start, end = match.span()
        kind = Kind.BLOCK
        joint = joints[-1].match(text, start) if joints else None
        if ICU_HEAD.fullmatch(placeholder):
            joints.append(ICU_JOINT)
        elif CHOICE_HEAD.fullmatch(placeholder):
            joints.append(CHOICE_JOINT)
        elif joint:
            end = joint.end()
            if joint[0].endswith("}"):
                joints.pop()
        elif placeholder == "|" or (placeholder in ("}", "#") and not joints):
            done = end
            continue
        elif placeholder[0] == "&" and html.unescape(placeholder).isalpha():
            # An entity for a letter takes its whole word, as in caf&eacute;.
            start -= len(re.findall(r"^\w*", text[done:start][::-1])[0])
            rest = re.findall(r"\w+|&#?\w+;|.", text[end : end + 200])
            end += sum(map(len, takewhile(lambda piece: html.unescape(piece).isalnum(), rest)))
            kind = Kind.FIELD
        else:
            kind = _kind_of(placeholder, text[end : end + 10].lstrip()[:1])
        yield start, end, kind
        done = end


def _kind_of(placeholder: str, following: str) -> Kind:
    """Return a placeholder's kind, given the next character after it that is no space."""
    tag = _TAG.match(placeholder)
    if not tag:
        is_word = placeholder[0] not in "&<![]*" or placeholder.startswith(("&amp;", "<%="))
        return Kind.FIELD if is_word else Kind.VOID
    name = tag[2].lower()
    if _LINE_BREAK.fullmatch(name):
        return Kind.VOID if following.islower() else Kind.BLOCK  # or else it ends a sentence
    if _BLOCK_TAG.fullmatch(name):
        return Kind.BLOCK
    if tag[1]:
        return Kind.CLOSE
    return Kind.VOID if placeholder.endswith("/>") else Kind.OPEN


def _classify_unpaired_tags(parts: list[Part]) -> list[Part]:
    """Make each tag without a partner void, or a field if it touches no word: "Dear <x1/>,"."""
    classified = unpaired_as_void(parts)
    for index, part in enumerate(classified):
        if part.kind == Kind.VOID and part.name and not part.plain and part.text[1] != "/":
            is_word = not any(map(is_word_character, neighbours(parts, index)))
            classified[index] = part._replace(kind=Kind.FIELD if is_word else Kind.VOID)
    return classified


def tag_pairs(parts: Sequence[Part]) -> dict[int, int]:
    """Return the index of each closing tag by that of its opening tag. The pairs never cross."""
    pairs = {}
    unclosed: list[int] = []
    unclosed_by_name: dict[str, list[int]] = defaultdict(list)
    for index, part in enumerate(parts):
        if part.kind == Kind.OPEN:
            unclosed.append(index)
            unclosed_by_name[part.name].append(index)
        elif part.kind == Kind.CLOSE and unclosed_by_name[part.name]:
            opening = unclosed_by_name[part.name][-1]
            pairs[opening] = index
            while unclosed and unclosed[-1] >= opening:
                unclosed_by_name[parts[unclosed.pop()].name].pop()
    return dict(sorted(pairs.items()))


def unpaired_as_void(parts: Sequence[Part]) -> list[Part]:
    """Return the parts with each opening or closing tag that has no partner among them as void."""
    paired = {index for pair in tag_pairs(parts).items() for index in pair}
    return [
        part._replace(kind=Kind.VOID)
        if part.kind in (Kind.OPEN, Kind.CLOSE) and index not in paired
        else part
        for index, part in enumerate(parts)
    ]


def joined(parts: Sequence[Part]) -> str:
    """Return the text that these parts make up."""
    return "".join(part.text for part in parts)


def neighbours(parts: Sequence[Part], index: int) -> tuple[str, str]:
    """Return the characters on either side of a part. At an end of the text there is none."""
    return joined(parts[max(0, index - 1) : index])[-1:], joined(parts[index + 1 : index + 2])[:1]


def starts_of(parts: Sequence[Part]) -> list[int]:
    """Return where each part starts in the text, and where the last one ends."""
    return list(accumulate((len(part.text) for part in parts), initial=0))


def sliced(parts: Sequence[Part], starts: list[int], start: int, end: int) -> list[Part]:
    """Return the characters `start` to `end` of a text as parts. `starts` is from `starts_of`."""
    if start == end or (start, end) == (0, starts[-1]):  # as for most lines
        return list(parts) if start < end else []
    pieces = []
    for index in range(bisect_right(starts, start) - 1, bisect_left(starts, end)):
        offset = starts[index]
        text = parts[index].text[max(0, start - offset) : end - offset]
        pieces.append(parts[index]._replace(text=text))
    return pieces


def outside_placeholders(change: Callable[[str], str], text: str) -> str:
    """Apply `change` to what stands between a text's placeholders, and keep those as they are."""
    parts = parse(text)
    return "".join(change(part.text) if part.kind == Kind.TEXT else part.text for part in parts)
