"""Pairs from gettext's PO catalogues."""

from collections.abc import Iterator

from ... import InputError
from ..source import Languages, ReadOptions
from ..text.languages import matches
from .languages import is_reversed, label_language, wrong_languages
from .po_file import PoFile, parse_po, plural_rule
from .records import Pair, Skipped, pair_or_skipped
from .unpack import Document


def read_po(
    document: Document, options: ReadOptions, languages: Languages
) -> Iterator[Pair | Skipped]:
    """Yield each message of a PO file with its translation, or the reason to skip it.

    A message with plural forms gives two pairs: a singular and a plural.
    """
    catalogue = parse_po(document, options.encoding)
    swap = _is_reversed(catalogue, document, languages)
    singular, plural = _singular_and_plural(catalogue, document)
    for number, message in enumerate(catalogue.messages, 1):
        if message.is_obsolete or message.is_fuzzy:
            yield Skipped("obsolete" if message.is_obsolete else "fuzzy", number)
        elif message.msgid_plural:
            # A language with one form shows the number in it, as only the plural is sure to do.
            sources = {singular: message.msgid, plural: message.msgid_plural}
            for form, source in sorted(sources.items()):
                yield pair_or_skipped(source, message.translation(form), number, swap=swap)
        else:
            yield pair_or_skipped(message.msgid, message.translation(), number, swap=swap)


def _is_reversed(catalogue: PoFile, document: Document, languages: Languages) -> bool:
    """Return whether a catalogue translates from our target language. Refuse other languages."""

    def stated_language(field: str) -> str:
        stated = catalogue.header.get(field, "")
        return label_language(stated, languages) or stated

    source = stated_language("X-Source-Language")
    target = stated_language("Language")
    if not source and not target and matches("en", languages.target):
        raise InputError(
            f"{document.name}: it does not state its language, and most catalogues translate "
            "from English, not into it. Add a Language line to its header."
        )
    swap = is_reversed(source, target, languages)
    if swap is None:
        raise wrong_languages(document.name, filter(None, (source, target)), languages)
    return swap


def _singular_and_plural(catalogue: PoFile, document: Document) -> tuple[int, int]:
    """Return the indexes of a catalogue's plural forms for one thing and for several.

    They are not always 0 and 1: in Arabic the first form is for none.
    """
    if not any(message.msgid_plural for message in catalogue.messages):
        return 0, 1
    rule = plural_rule(catalogue.header.get("Plural-Forms", ""), document.name)
    return (rule.form_of(1), rule.form_of(3)) if rule else (0, 1)
