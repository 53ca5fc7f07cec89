"""What must come through a translation unchanged: tags, format fields, addresses and emoji."""

import html
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from itertools import accumulate, takewhile
from typing import NamedTuple

import regex

# An address ends at a space or a quotation mark, and where a script without spaces begins.
_NOT_IN_ADDRESS = r'\s<>"«»\u0e00-\u0eff\u2000-\u206f\u2e80-\ud7af\uff00-\uffef'
_ADDRESS = rf"\b(?:(?:https?|ftp)://|www\.)[^{_NOT_IN_ADDRESS}]*[^{_NOT_IN_ADDRESS}.,;:!?')\]]"
_PRINTF = r"[-+0\#',]*(?:\d+|\*)?(?:\.(?:\d+|\*))?(?:hh|ll|[hlLjzt])?[A-Za-z@]"  # after the %
PLACEHOLDER = re.compile(
    _ADDRESS
    + r"""
    | (?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+                       # e-mail
    | \{\{[^{}]{1,80}\}\} | [$%]?\{[^{}\s]{0,80}\}                   # {{ name }}, {0}, ${name}
    | \{\w*(?:[:!]|,\s*(?:number|date|time)\b)[^{}]{0,80}\} | \{\ \$\w+\ \} | \{%[^{}]{1,200}%\}
    | %(?:\([^()\s]{1,80}\)|\d+\$)PRINTF | %% | (?<!\d)%L\d          # %(name)s, %1$d, %L1
    | (?<!\d)(?<!\d\s)%(?!-[A-Z]\w)PRINTF                            # %s, %.2f, %dms
    | %(?!-[A-Z])PRINTF(?![a-z])(?<![G-WYZ])                         # 100%s, but not 5 %iger
    | (?<!\d)[%$]\d(?![.,]?\d) | \$\w+\$ | \$[A-Za-z_]\w*            # %1, $1, $NAME$, $name
    | !?\[(?=[^][]{1,500}\]\([^()\s]+\)) | \]\([^()\s]{1,500}\) | \*\*  # Markdown
    | \#\w+\# | `[^`]{1,200}`                                        # #name#, `code`
    | \b(?=\w*_)(?=\w*[A-Za-z])(?!(?:_[A-Za-z]|[A-Z][a-z]*_)[a-z]*\b)\w+  # JAVA_HOME, but not _Open
    | &(?:[A-Za-z]\w{1,30}|\#\d{1,7}|\#[xX][\da-fA-F]{1,6});         # &amp;
    | </?\w[\w:.-]*(?:\s+[\w:.@-]+(?:\s*=\s*(?:"[^"]*"|'[^']*'|[^\s"'<>]+))?)*\s*/?>  # <b>, <0>
    | <!--.{0,1000}?--> | <\?.{0,1000}?\?>
    | \[/?(?i:b|i|u|s|br|url|img|code|quote|color|size|font|list|center|spoiler)(?:=[^][]*)?\]
    """.replace("PRINTF", _PRINTF),
    re.VERBOSE | re.ASCII,
)
_MAY_HOLD_ONE = re.compile(r"[<{%$&@\[_#`*]|\]\(|://|www\.")
_EMOJI = regex.compile(
    r"(?:(?=[\p{Extended_Pictographic}\p{Regional_Indicator}\u2600-\u27bf]|.\ufe0f)\X)+"
)
_TAG = re.compile(r"[<\[](/?)([\w:.-]+)")
_BLOCK_TAG = re.compile(r"p\d*|div|li|[uod]l|d[dt]|h[1-6r]|t[dhr]|table|title|blockquote|section")
_LINE_BREAK = re.compile(r"br|lb\d+")
_POSITIONAL = re.compile(r"\{(?:[:!].*)?\}|%[^($%{]*[A-Za-z@]")  # %s and {} take values in turn
# ICU's {count, plural, one {...} other {...}}: its head, and what stands between its messages.
_ICU_HEAD = re.compile(r"\{\s*\w+\s*,\s*(?:plural|select|selectordinal)\s*,[^{}]*\{")
_ICU_JOINT = re.compile(r"\}[^{}]*[{}]")
_IN_MESSAGE = re.compile(f"{_ICU_HEAD.pattern}|{PLACEHOLDER.pattern}|[}}#]", PLACEHOLDER.flags)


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
        shown = html.unescape(self.text)
        if self.kind == Kind.BLOCK or shown.isspace() or _LINE_BREAK.fullmatch(self.name):
            return " "
        return shown if shown in ("'", "’") else ""


def parse(text: str, placeholders: bool = True, emoji: bool = True) -> list[Part]:
    """The text, cut into its placeholders and what stands between them."""
    parts, end = [], 0
    for start, stop, kind in _spans(text) if placeholders and _MAY_HOLD_ONE.search(text) else ():
        parts += [*_plain(text[end:start], emoji), Part(kind, text[start:stop])]
        end = stop
    parts += _plain(text[end:], emoji)
    return _settled(parts) if end else parts


def _plain(text: str, emoji: bool) -> Iterator[Part]:
    end = 0
    for found in _EMOJI.finditer(text) if emoji and not text.isascii() else ():
        yield from [Part(Kind.TEXT, text[end : found.start()])] * (found.start() > end)
        yield Part(Kind.VOID, found[0])
        end = found.end()
    yield from [Part(Kind.TEXT, text[end:])] * (len(text) > end)


def _spans(text: str) -> Iterator[tuple[int, int, Kind]]:
    at = depth = 0  # of ICU messages within one another
    pattern = _IN_MESSAGE if _ICU_HEAD.search(text) else PLACEHOLDER
    while found := pattern.search(text, at):
        (start, end), kind = found.span(), Kind.BLOCK
        if _ICU_HEAD.fullmatch(found[0]):
            depth += 1
        elif found[0] == "}" and depth and (joint := _ICU_JOINT.match(text, start)):
            end, depth = joint.end(), depth - joint[0].endswith("}")
        elif found[0] in ("}", "#") and not depth:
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
        return Kind.VOID if placeholder[0] in "&<![]*" and placeholder != "&amp;" else Kind.FIELD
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
    pairs, unclosed = {}, list[int]()
    for at, part in enumerate(parts):
        if part.kind == Kind.OPEN:
            unclosed.append(at)
        elif part.kind == Kind.CLOSE and part.name in (names := [parts[n].name for n in unclosed]):
            nearest = len(names) - 1 - names[::-1].index(part.name)
            pairs[unclosed[nearest]] = at
            del unclosed[nearest:]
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


UNSPACED = (
    r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
)
# Of a script whose words end at a space. Korean's do not, since it adds particles to them.
WORD_CHARACTER = rf"[^\W{UNSPACED}]"
is_word_character = regex.compile(WORD_CHARACTER).match


def whole_word(text: str) -> str:
    """A pattern, for the module `regex`, that finds this text but not as a part of a word."""
    before = f"(?<!{WORD_CHARACTER})" * bool(is_word_character(text[0]))
    after = f"(?!{WORD_CHARACTER})" * bool(is_word_character(text[-1]))
    return f"{before}{regex.escape(text)}{after}"
