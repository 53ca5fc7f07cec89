"""PO and POT. The text is edited in place, since writing it anew would wrap every entry again."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from babel import UnknownLocaleError
from babel.messages.plurals import get_plural

from ... import InputError
from ..readers.languages import label_language
from ..readers.po_file import Message, escape, parse_po, plural_rule
from ..readers.unpack import Document
from ..source import Languages
from ..text.languages import UNKNOWN, base_language, parse_tag
from .entries import CountedEntry, Edit, Entry, edited
from .plurals import NumberedText, numbers_by_form, source_for
from .shortcuts import PieceCounter, ShortcutFinder

_TEMPLATE_LANGUAGES = ("LANGUAGE", "LL")  # what a template has where the language is to go


class Gap(NamedTuple):
    """A message that lacks a form. Each form is its translation, or else what to translate."""

    message: Message
    forms: list[Entry | str]


class PoCatalogue:
    """A PO or POT file to fill in."""

    def __init__(self, document: Document, encoding: str) -> None:
        self._name = document.name
        self._file = parse_po(document, encoding)
        self._messages = [each for each in self._file.messages if not each.is_obsolete]
        self._gaps: list[Gap] = []
        self.source = self._stated_language("X-Source-Language")
        self.target = self._stated_language("Language")

    def untranslated(self, target: str, count_pieces: PieceCounter) -> list[Entry]:
        stated_mark = self._file.header.get("X-Accelerator-Marker", "")
        texts = (message.msgid for message in self._messages)
        self._gaps = list(self._find_gaps(target, ShortcutFinder(texts, count_pieces, stated_mark)))
        return [form for gap in self._gaps for form in gap.forms if isinstance(form, Entry)]

    def filled(self, translations: Sequence[str], target: str) -> bytes:
        answers = iter(translations)
        edits = []
        for message, forms in self._gaps:
            lines = []
            for index, form in enumerate(forms):
                keyword = f"msgstr[{index}]" if message.msgid_plural else "msgstr"
                text = form.restored(next(answers)) if isinstance(form, Entry) else form
                lines.append(f'{keyword} "{escape(text)}"')
            edits += self._marking_fuzzy(message)
            edits.append(Edit(message.translations_start, message.end, self._newline.join(lines)))

        content = self._file.content
        stated = self._file.header.get("Content-Type", "")
        if re.search(r"charset=[\w-]", stated) and "CHARSET" not in stated:
            text = edited(content.text, [*self._completing_header(target, {}), *edits])
            with suppress(UnicodeError):  # a charset that cannot hold the translations is changed
                return text.encode("utf-8" if content.byte_order_mark else content.encoding)
        in_utf8 = {"Content-Type": "text/plain; charset=UTF-8"}
        edits += self._rewriting_byte_escapes()
        return edited(content.text, [*self._completing_header(target, in_utf8), *edits]).encode()

    @cached_property
    def _newline(self) -> str:
        first = re.search(r"\r\n|\n|\r", self._file.content.text)
        return first[0] if first else "\n"

    def _stated_language(self, field: str) -> str:
        """The tag in a field of the header, which some editors fill with a name, such as German."""
        stated = self._file.header.get(field, "")
        if stated in _TEMPLATE_LANGUAGES:
            return ""
        is_name = len(base_language(stated)) > 3
        return (is_name and label_language(stated, Languages("en", "en"))) or stated

    def _find_gaps(self, target: str, shortcuts: ShortcutFinder) -> Iterator[Gap]:
        has_plurals = any(message.msgid_plural for message in self._messages)
        numbers = self._numbers_by_form(target) if has_plurals else []
        for message in filter(lambda message: message.msgid, self._messages):
            count = len(numbers) if message.msgid_plural else 1
            forms: list[Entry | str] = [message.translation(index) for index in range(count)]
            missing = [index for index, form in enumerate(forms) if not form]
            for index in missing:
                source: NumberedText | str = message.msgid
                if message.msgid_plural:
                    source = source_for(message.msgid, message.msgid_plural, numbers[index])
                if isinstance(source, NumberedText):
                    forms[index] = CountedEntry(source, message.line, shortcuts)
                else:
                    forms[index] = Entry(source, message.line, shortcuts)
            if missing:
                yield Gap(message, forms)

    def _numbers_by_form(self, target: str) -> list[list[int]]:
        """Some numbers that take each plural form of the file."""
        plural_forms = self._plural_forms(target)
        rule = plural_rule(plural_forms, self._name)
        assert rule is not None
        is_stated = plural_forms == self._file.header.get("Plural-Forms")
        for message in self._messages:
            texts = [text for key, text in message.values.items() if key.startswith("msgstr[")]
            would_be_lost = any(texts[rule.forms :]) and not all(texts[: rule.forms])
            follows_another_rule = not is_stated and any(texts) and len(texts) != rule.forms
            if would_be_lost or follows_another_rule:
                raise InputError(
                    f"{self._name}:{message.line}: this entry has {len(texts)} plural forms, where "
                    f"{rule.forms} are expected. Give the right Plural-Forms in the header."
                )
        return numbers_by_form(rule)

    def _plural_forms(self, target: str) -> str:
        """The header's Plural-Forms, or else that of the language."""
        stated = self._file.header.get("Plural-Forms", "")
        if plural_rule(stated, self._name):
            return stated
        tag = parse_tag(self.target or target)
        for locale in (f"{tag.language}_{tag.region}", tag.language):
            with suppress(UnknownLocaleError, ValueError):
                return get_plural(locale).plural_forms
        raise InputError(
            f"{self._name}: add Plural-Forms to its header, as those of {target} are not known."
        )

    def _marking_fuzzy(self, message: Message) -> list[Edit]:
        if message.is_fuzzy:
            return []
        for comment in message.comments:
            if comment.text.startswith("#,"):
                return [Edit(comment.start + 2, comment.start + 2, " fuzzy,")]
        # The flags come before the message's earlier msgid.
        earlier = (comment.start for comment in message.comments if comment.text.startswith("#|"))
        at = next(earlier, message.start)
        return [Edit(at, at, f"#, fuzzy{self._newline}")]

    def _rewriting_byte_escapes(self) -> Iterator[Edit]:
        """Edits that spell out the letters written as bytes of a charset that is given up."""
        text = self._file.content.text
        filled = {gap.message.start for gap in self._gaps}
        for message in self._messages:
            is_filled = message.start in filled
            end = message.translations_start if is_filled else message.end
            if re.search(r"\\[23][0-7]{2}|\\x[89a-fA-F]", text[message.start : end]):
                values = message.values.items()
                kept = [each for each in values if not (is_filled and "msgstr" in each[0])]
                lines = [f'{keyword} "{escape(value)}"' for keyword, value in kept]
                ending = self._newline if is_filled else ""
                yield Edit(message.start, end, self._newline.join(lines) + ending)

    def _completing_header(self, target: str, changes: dict[str, str]) -> list[Edit]:
        """The edit that adds what a template's header lacks. A complete header gets none."""
        fields = self._file.header | changes
        if not self.target and target != UNKNOWN:
            fields["Language"] = target.replace("-", "_")
        if "Plural-Forms" in fields or any(message.msgid_plural for message in self._messages):
            fields["Plural-Forms"] = self._plural_forms(target)
        if fields == self._file.header:
            return []
        lines = (f'"{key}: {escape(value)}\\n"' for key, value in fields.items())
        text = self._newline.join(['msgstr ""', *lines])
        if old := self._file.header_message:
            return [Edit(old.translations_start, old.end, text)]
        return [Edit(0, 0, self._newline.join(['msgid ""', text, "", ""]))]
