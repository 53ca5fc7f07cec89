"""Pairs from gettext's PO catalogues."""

from collections.abc import Iterator

from ... import InputError
from ..source import Languages, ReadOptions
from ..text.languages import matches
from .languages import is_reversed, label_language, wrong_languages
from .po_file import PoFile, parse_po, plural_rule
from .records import Pair, Skipped, entry
from .unpack import Document


def read_po(
    document: Document, options: ReadOptions, languages: Languages
) -> Iterator[Pair | Skipped]:
    """Each message with its translation. One with plural forms gives a singular and a plural."""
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
                yield entry(source, message.translation(form), number, swap=swap)
        else:
            yield entry(message.msgid, message.translation(), number, swap=swap)


def _is_reversed(catalogue: PoFile, document: Document, languages: Languages) -> bool:
    stated = (catalogue.header.get(key, "") for key in ("X-Source-Language", "Language"))
    source, target = (label_language(name, languages) or name for name in stated)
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
    """Which forms are for one thing and for several. In Arabic the first is for none."""
    if not any(message.msgid_plural for message in catalogue.messages):
        return 0, 1
    rule = plural_rule(catalogue.header.get("Plural-Forms", ""), document.name)
    return (rule.form_of(1), rule.form_of(3)) if rule else (0, 1)
