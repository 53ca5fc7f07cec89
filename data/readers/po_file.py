"""The syntax of gettext's PO files. Training and filling in share this parser.

polib keeps no positions, which editing a file in place needs, and leaves octal escapes unread.
"""

import gettext
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import polib

from ... import InputError
from .message_keys import KeyCheck
from .text import WholeText, whole_text
from .unpack import CHUNK_BYTES, Document

_TOKEN = re.compile(
    r"""
    (?P<obsolete>\#~(?!\|))
    | (?P<comment>\#[^\r\n]*)
    | (?P<keyword>msgctxt|msgid_plural|msgid|msgstr(?:\[\d{1,2}\])?)
    | "(?P<string>(?:[^"\\\n]|\\.)*+)"
    | (?P<other>\S+)
    """,
    re.VERBOSE,
)
_ESCAPE = re.compile(r"""(?P<bytes>(?:\\[0-7]{1,3}|\\x[\da-fA-F]{1,2})+)|\\[abfnrtv"'\\]""")
_PLURAL_FORMS = re.compile(r"nplurals\s*=\s*([1-9]\d?)\s*;\s*plural\s*=([^;]+)")


class Comment(NamedTuple):
    """A comment line of a PO file, with its place in the file's text."""

    start: int
    text: str


@dataclass
class Message:
    """One entry of a PO file, with the places of its parts in the file's text."""

    comments: list[Comment] = field(default_factory=list)
    values: dict[str, str] = field(default_factory=dict)  # by keyword, such as msgstr[1]
    is_obsolete: bool = False
    line: int = 0  # of its msgid
    start: int = 0  # of its first keyword
    translations_start: int = 0
    end: int = 0

    @property
    def msgid(self) -> str:
        """The source text."""
        return self.values["msgid"]

    @property
    def msgid_plural(self) -> str:
        """The plural of the source text, or "" if the message has no plural forms."""
        return self.values.get("msgid_plural", "")

    @property
    def is_fuzzy(self) -> bool:
        """Whether the message has the flag `fuzzy`, which marks a translation as not reviewed."""
        flags = (comment.text for comment in self.comments if comment.text.startswith("#,"))
        return any("fuzzy" in re.split(r"[,\s]+", text) for text in flags)

    def translation(self, form: int = 0) -> str:
        """Return the msgstr, or that of one plural form. One that is missing is ""."""
        without_index = self.values.get("msgstr", "") if form == 0 else ""
        return self.values.get(f"msgstr[{form}]", without_index)


class PluralRule(NamedTuple):
    """How many plural forms a language has, and the function from a count to its form's index."""

    forms: int
    form_of: Callable[[int], int]


class PoFile(NamedTuple):
    """A parsed PO file: its text, the fields of its header, and its messages."""

    content: WholeText
    header: dict[str, str]
    header_message: Message | None
    messages: list[Message]  # all but the header


def parse_po(document: Document, encoding: str) -> PoFile:
    """Read a PO or POT file. One whose msgids are keys is refused."""
    if encoding == "utf-8":  # the default gives way to what the file states
        with document.open() as stream:
            encoding = polib.detect_encoding(stream.read(CHUNK_BYTES) + b"\n")
    content = whole_text(document, encoding)
    header_message = None
    messages = []
    keys = KeyCheck(document.name, "msgid")
    charset = "utf-8" if content.byte_order_mark else encoding
    for message in _parse_messages(content.text, document.name):
        _unescape_values(message, charset, document.name)
        is_header = not (message.msgid or message.is_obsolete or "msgctxt" in message.values)
        if is_header and header_message is None:
            header_message = message
            continue
        messages.append(message)
        if not message.is_obsolete:
            keys.add(message.msgid, message.line)
    keys.finish()
    header_lines = header_message.translation().split("\n") if header_message else []
    fields = (line.partition(":") for line in header_lines)
    header = {key.strip(): value.strip() for key, colon, value in fields if colon}
    return PoFile(content, header, header_message, messages)


def plural_rule(plural_forms: str, file_name: str) -> PluralRule | None:
    """Return the rule in a Plural-Forms header, or None if it is absent or a template's."""
    stated = _PLURAL_FORMS.search(plural_forms)
    if not stated:
        return None
    invalid = InputError(f"{file_name}: the rule in its Plural-Forms is not valid.")
    try:
        compiled = gettext.c2py(stated[2].strip())
    except ValueError:
        raise invalid from None

    def form_of(number: int) -> int:
        try:
            return compiled(number)
        except ZeroDivisionError:
            raise invalid from None

    return PluralRule(int(stated[1]), form_of)


def escape(text: str) -> str:
    """Escape a text for writing between a PO file's quotation marks."""
    return re.sub(r"[\x00-\x1f]", lambda code: f"\\{ord(code[0]):03o}", polib.escape(text))


def _parse_messages(text: str, name: str) -> Iterator[Message]:
    """Parse a PO file's text, and yield each entry with its values still escaped."""
    line_break = "\n" if "\n" in text else "\r"
    message = Message()
    strings: dict[str, list[str]] = {}  # of this message, by keyword
    keyword = ""
    line = 1
    position = 0

    def invalid(cause: str) -> InputError:
        return InputError(f"{name}:{line}: this is not valid PO ({cause}).")

    def finished() -> Message:
        if not keyword.startswith("msgstr") or not all(strings.values()):
            raise invalid("the entry that ends here lacks a msgstr, or a keyword lacks its text")
        message.values = {key: "".join(pieces) for key, pieces in strings.items()}
        return message

    is_obsolete_line = False
    for token in _TOKEN.finditer(text):
        if breaks := text.count(line_break, position, token.start()):
            line += breaks
            is_obsolete_line = False
        position = token.start()
        begins_entry = token["comment"] or token["keyword"] in ("msgctxt", "msgid")
        if begins_entry and keyword.startswith("msgstr"):
            yield finished()
            message = Message()
            strings = {}
            keyword = ""
        if token["obsolete"]:
            is_obsolete_line = True
        elif token["comment"]:
            message.comments.append(Comment(token.start(), token[0]))
        elif token["keyword"]:
            keyword = token["keyword"]
            needs_msgid_before = keyword not in ("msgctxt", "msgid")
            has_msgid_before = "msgid" in strings
            if keyword in strings or has_msgid_before != needs_msgid_before:
                raise invalid(f"{keyword} is out of place")
            if not strings:
                message.start = token.start()
                message.is_obsolete = is_obsolete_line
            if keyword == "msgid":
                message.line = line
            if keyword.startswith("msgstr") and not message.translations_start:
                message.translations_start = token.start()
            strings[keyword] = []
        elif token["string"] is not None and keyword:
            strings[keyword].append(token["string"])
            message.end = token.end()
        else:
            raise invalid(f"{token[0][:40]!r} is neither a keyword, its quoted text nor a comment")
    if strings:
        yield finished()


def _unescape_values(message: Message, charset: str, name: str) -> None:
    """Replace the C escapes in a message's values by their characters, in place.

    Octal and hexadecimal escapes are bytes in the file's charset.
    """

    def unescaped(match: re.Match[str]) -> str:
        text = match[0].encode().decode("unicode_escape")
        return text.encode("latin-1").decode(charset) if match["bytes"] else text

    try:
        message.values = {key: _ESCAPE.sub(unescaped, raw) for key, raw in message.values.items()}
    except UnicodeError:
        raise InputError(
            f"{name}:{message.line}: this entry has escaped bytes that are not valid in {charset}."
        ) from None
