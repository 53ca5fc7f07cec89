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
from .entries import REMARK_START, CountedEntry, Edit, Entry, Translation, confidence_remark, edited
from .plurals import NumberedText, numbers_by_form, source_for
from .shortcuts import PieceCounter, ShortcutFinder

_TEMPLATE_LANGUAGES = ("LANGUAGE", "LL")  # what a template has where the language is to go
_OTHER_COMMENTS = ("#.", "#:", "#,", "#|")  # than a translator's
_NON_ASCII_ESCAPE = re.compile(r"\\[23][0-7]{2}|\\x[89a-fA-F]")


class Gap(NamedTuple):
    """A message that lacks a form. Each form is its translation, or else what to translate."""

    message: Message
    forms: list[Entry | str]


class PoCatalogue:
    """A PO or POT file to fill in."""

    def __init__(self, document: Document, encoding: str) -> None:
        self._name = document.name
        self._file = parse_po(document, encoding)
        self._messages = [message for message in self._file.messages if not message.is_obsolete]
        self._gaps: list[Gap] = []
        self.source = self._stated_language("X-Source-Language")
        self.target = self._stated_language("Language")

    def untranslated(self, target: str, count_pieces: PieceCounter) -> list[Entry]:
        """Return an entry for each msgstr or plural form that is empty, and remember them."""
        stated_mark = self._file.header.get("X-Accelerator-Marker", "")
        texts = (message.msgid for message in self._messages)
        shortcuts = ShortcutFinder(texts, count_pieces, stated_mark)
        self._gaps = list(self._find_gaps(target, shortcuts))
        return [form for gap in self._gaps for form in gap.forms if isinstance(form, Entry)]

    def filled(self, translations: Sequence[Translation], target: str) -> bytes:
        """Return the whole file with these translations put in, each marked as fuzzy.

        A file that states no charset, or one that cannot hold the translations, becomes UTF-8.
        """
        edits = list(self._translation_edits(translations))
        content = self._file.content
        content_type = self._file.header.get("Content-Type", "")
        states_charset = re.search(r"charset=[\w-]", content_type) and "CHARSET" not in content_type
        if states_charset:
            text = edited(content.text, self._header_edits(target, {}) + edits)
            with suppress(UnicodeError):
                return text.encode("utf-8" if content.byte_order_mark else content.encoding)
        header_edits = self._header_edits(target, {"Content-Type": "text/plain; charset=UTF-8"})
        edits += self._byte_escape_edits()
        return edited(content.text, header_edits + edits).encode()

    def _translation_edits(self, translations: Sequence[Translation]) -> Iterator[Edit]:
        """Yield the edits that write the translations into the gaps, and mark those for review."""
        remaining = iter(translations)
        for message, forms in self._gaps:
            lines = []
            confidences = []
            for index, form in enumerate(forms):
                keyword = f"msgstr[{index}]" if message.msgid_plural else "msgstr"
                if isinstance(form, Entry):
                    translation = next(remaining)
                    confidences.append(translation.confidence)
                    form = form.restored(translation.text)
                lines.append(f'{keyword} "{escape(form)}"')
            yield self._confidence_edit(message, min(confidences))
            yield from self._fuzzy_flag_edits(message)
            yield Edit(message.translations_start, message.end, self._newline.join(lines))

    @cached_property
    def _newline(self) -> str:
        """The line ending that the file uses."""
        first = re.search(r"\r\n|\n|\r", self._file.content.text)
        return first[0] if first else "\n"

    def _stated_language(self, field: str) -> str:
        """Return the language tag in a field of the header, or "" if the field states none."""
        stated = self._file.header.get(field, "")
        if stated in _TEMPLATE_LANGUAGES:
            return ""
        is_name = len(base_language(stated)) > 3  # Some editors write a name, such as German.
        if is_name:
            return label_language(stated, Languages("en", "en")) or stated
        return stated

    def _find_gaps(self, target: str, shortcuts: ShortcutFinder) -> Iterator[Gap]:
        """Yield each message that lacks a translation or a plural form, with what to translate."""
        has_plurals = any(message.msgid_plural for message in self._messages)
        numbers = self._numbers_by_form(target) if has_plurals else []
        for message in self._messages:
            if not message.msgid:
                continue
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
        """Return some numbers that take each plural form of the file.

        Raises InputError if a message has forms that do not fit the plural rule.
        """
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
        """Return the header's Plural-Forms, or else the usual value for the target language."""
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

    def _confidence_edit(self, message: Message, confidence: float) -> Edit:
        """Return the edit that gives a confidence in a translator's comment, in place of any other.

        `msgmerge` keeps that kind of comment, and drops extracted comments and unknown flags.
        """
        line = f"# {confidence_remark(confidence)}"
        for comment in message.comments:
            if comment.text.startswith(f"# {REMARK_START}"):
                return Edit(comment.start, comment.start + len(comment.text), line)
        # A translator's comments come before all other kinds.
        others = (each.start for each in message.comments if each.text.startswith(_OTHER_COMMENTS))
        position = next(others, message.start)
        return Edit(position, position, line + self._newline)

    def _fuzzy_flag_edits(self, message: Message) -> list[Edit]:
        """Return the edit that gives a message the flag `fuzzy`, or none if it has it."""
        if message.is_fuzzy:
            return []
        for comment in message.comments:
            if comment.text.startswith("#,"):
                return [Edit(comment.start + 2, comment.start + 2, " fuzzy,")]
        # The flags come before the message's earlier msgid.
        earlier = (comment.start for comment in message.comments if comment.text.startswith("#|"))
        position = next(earlier, message.start)
        return [Edit(position, position, f"#, fuzzy{self._newline}")]

    def _byte_escape_edits(self) -> Iterator[Edit]:
        """Yield edits that spell out the letters written as escaped bytes of the old charset."""
        text = self._file.content.text
        gap_starts = {gap.message.start for gap in self._gaps}
        for message in self._messages:
            # The translations of a message that is being filled in are written anew anyway.
            is_gap = message.start in gap_starts
            end = message.translations_start if is_gap else message.end
            if not _NON_ASCII_ESCAPE.search(text[message.start : end]):
                continue
            values = message.values
            if is_gap:
                values = {key: value for key, value in values.items() if "msgstr" not in key}
            lines = [f'{keyword} "{escape(value)}"' for keyword, value in values.items()]
            ending = self._newline if is_gap else ""
            yield Edit(message.start, end, self._newline.join(lines) + ending)

    def _header_edits(self, target: str, changes: dict[str, str]) -> list[Edit]:
        """Return the edit that makes these changes to the header and adds what it lacks, if any."""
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
