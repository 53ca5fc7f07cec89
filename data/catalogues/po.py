"""PO and POT. The text is edited in place, since writing it anew would wrap every entry again."""

import gettext
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache

import polib
from babel import UnknownLocaleError
from babel.messages.plurals import get_plural

from ... import InputError
from ..readers.po import parse, stated_encoding
from ..readers.text import document_text, split_lines
from ..readers.unpack import Document
from ..text.languages import base_language
from .entries import Edit, Entry, edited

_VALUE = r'[ \t]*".*"(?:\s*\n[ \t]*".*")*'  # on any number of lines
_ENTRY = re.compile(
    rf"""(?P<comments>(?:^[ \t]*\#(?!~).*\n\s*?)*)
    ^[ \t]*(?:msgctxt{_VALUE}\s*)? msgid(?P<one>{_VALUE})\s* (?:msgid_plural(?P<many>{_VALUE})\s*)?
    (?P<translations>msgstr(?:\[\d+\])?{_VALUE}(?:\s*msgstr\[\d+\]{_VALUE})*)""",
    re.VERBOSE | re.MULTILINE,
)
_ESCAPE = re.compile(r"""\\(?:[0-3][0-7]{0,2}|x[\da-fA-F]{2}|[abfnrtv"'\\])""")
_PLURAL_FORMS = re.compile(r"nplurals\s*=\s*([1-9]\d?)\s*;\s*plural\s*=([^;]+)")
_FIELD = re.compile(r"%\(\w+\)|%|\{\w*")


class PoCatalogue:
    def __init__(self, document: Document, encoding: str) -> None:
        self.name, self.encoding = document.name, stated_encoding(document, encoding)
        pieces = list(document_text(document, self.encoding))
        parsed = parse(split_lines(pieces, self.name), self.name)
        self.text, self.header = "".join(pieces), parsed.metadata
        self.newline = "\r\n" if "\r\n" in self.text else "\n"
        self.source = self.header.get("X-Source-Language", "")
        self.target = self.header.get("Language", "")
        self.messages = list(_ENTRY.finditer(self.text))
        self._gaps = cache(lambda target: list(self._find_gaps(target)))
        found = [_unquote(message["one"]) for message in self.messages]
        if len(wanted := [e for e in parsed if e.msgid and not e.obsolete]) > sum(map(bool, found)):
            line = next((entry.linenum for entry in wanted if entry.msgid not in found), 1) or 1
            raise InputError(
                f"{self.name}:{line}: this entry is not laid out as gettext writes it. Save the "
                "file with line feeds, or pass it through msgcat."
            )

    def untranslated(self, target: str) -> list[Entry]:
        return [
            each for _, forms in self._gaps(target) for each in forms if isinstance(each, Entry)
        ]

    def filled(self, translations: Sequence[str], target: str) -> bytes:
        answers, edits = iter(translations), []
        for message, forms in self._gaps(target):
            texts = [f.restored(next(answers)) if isinstance(f, Entry) else f for f in forms]
            keys = [f"msgstr[{n}]" for n in range(len(forms))] if message["many"] else ["msgstr"]
            lines = (f'{key} "{_escaped(t)}"' for key, t in zip(keys, texts, strict=True))
            edits += [
                *self._fuzzy(message),
                Edit(*message.span("translations"), self.newline.join(lines)),
            ]
        stated = self.header.get("Content-Type", "")
        if re.search(r"charset=[\w-]", stated) and "CHARSET" not in stated:
            with suppress(UnicodeError):
                encoding = "ascii" if "ascii" in stated.lower() else self.encoding
                return edited(self.text, [*self._header(target, {}), *edits]).encode(encoding)
        in_utf8 = {"Content-Type": "text/plain; charset=UTF-8"}
        return edited(self.text, [*self._header(target, in_utf8), *edits]).encode()

    def _find_gaps(self, target: str) -> Iterator[tuple[re.Match[str], list[Entry | str]]]:
        """Each message that lacks a form. A form is its translation, or else what to translate."""
        line, counted, rule = 1, 0, None
        for message in self.messages:
            sources = [one := _unquote(message["one"])]
            if message["many"]:
                count, singular, only_for_one = rule = rule or self._plural_rule(target)
                many = _unquote(message["many"])
                # Russian's singular is also for 21, so its source has to show the number.
                fits = only_for_one or (count > 1 and _FIELD.findall(one) == _FIELD.findall(many))
                sources = [one if n == singular and fits else many for n in range(count)]
            given = re.split(r"(?m)^\s*msgstr", message["translations"])[1:]
            given = [*map(_unquote, given), *[""] * len(sources)][: len(sources)]
            if sources[0] and not all(given):
                line += self.text.count("\n", counted, message.start("one"))
                counted = message.start("one")
                yield message, [g or Entry(s, line) for g, s in zip(given, sources, strict=True)]

    def _plural_rule(self, target: str) -> tuple[int, int, bool]:
        """How many forms there are, which is for the number 1, and whether it is for no other."""
        count, expression = _PLURAL_FORMS.findall(self._plural_forms(target))[0]
        try:
            form = gettext.c2py(expression.strip())
            return int(count), form(1), form(1) not in map(form, range(2, 202))
        except (ValueError, ZeroDivisionError):
            raise InputError(f"{self.name}: the rule in its Plural-Forms is not valid.") from None

    def _plural_forms(self, target: str) -> str:
        if _PLURAL_FORMS.search(stated := self.header.get("Plural-Forms", "")):
            return stated
        for language in (target.replace("-", "_"), base_language(target)):
            with suppress(UnknownLocaleError, ValueError):
                return get_plural(language).plural_forms
        raise InputError(
            f"{self.name}: add Plural-Forms to its header, as those of {target} are not known."
        )

    def _fuzzy(self, message: re.Match[str]) -> Iterator[Edit]:
        start, comments = message.start(), message["comments"]
        if not (flags := re.search(r"(?m)^[ \t]*#,(.*)", comments)):
            earlier = re.search(r"(?m)^#\|", comments)  # the flags come before the old msgid
            at = start + (earlier.start() if earlier else len(comments))
            yield Edit(at, at, f"#, fuzzy{self.newline}")
        elif not re.search(r"(?m)^[ \t]*#,.*\bfuzzy\b", comments):
            yield Edit(at := start + flags.start(1), at, " fuzzy,")

    def _header(self, target: str, changes: dict[str, str]) -> Iterator[Edit]:
        """The edit that adds what a template's header lacks. A complete header gets none."""
        if not self.target and target != "und":
            changes = changes | {"Language": target.replace("-", "_")}
        if "Plural-Forms" in self.header or any(message["many"] for message in self.messages):
            changes = changes | {"Plural-Forms": self._plural_forms(target)}
        if (fields := self.header | changes) == self.header:
            return
        lines = (f'"{key}: {_escaped(value)}\\n"' for key, value in fields.items())
        text = self.newline.join(['msgstr ""', *lines])
        if old := next((m for m in self.messages if not _unquote(m["one"])), None):
            yield Edit(*old.span("translations"), text)
        else:
            yield Edit(0, 0, f'msgid ""{self.newline}{text}{self.newline * 2}')


def _unquote(lines: str) -> str:
    """The text of some quoted lines. Their escapes are C's, and so Python's."""

    def unescape(escape: re.Match[str]) -> str:
        return escape[0].encode().decode("unicode_escape")

    return _ESCAPE.sub(unescape, "".join(re.findall(r'"(.*)"', lines)))


def _escaped(text: str) -> str:
    return re.sub(r"[\x00-\x1f]", lambda code: f"\\{ord(code[0]):03o}", polib.escape(text))
