"""Gettext's PO catalogues."""

import codecs
import gettext
import re
from collections.abc import Iterable, Iterator

import polib
import webencodings
from webencodings.labels import LABELS

from ... import InputError
from ..source import Languages, ReadOptions
from ..text.languages import matches
from .languages import is_reversed, label_language, wrong_languages
from .records import Pair, Skipped, entry
from .text import document_lines
from .unpack import CHUNK_BYTES, Document

# polib passes over a charset that Python does not know, such as the web's windows-874.
_WEB = {label.replace("-", "_"): label for label in LABELS}
codecs.register(lambda name: getattr(webencodings.lookup(_WEB.get(name, "")), "codec_info", None))


def read_po(
    document: Document, options: ReadOptions, languages: Languages
) -> Iterator[Pair | Skipped]:
    lines = document_lines(document, stated_encoding(document, options.encoding))
    catalogue = parse(lines, document.name)
    swap = _is_reversed(catalogue, document, languages)
    singular, plural = _singular_and_plural(catalogue)
    for number, message in enumerate(catalogue, 1):
        if message.obsolete or message.fuzzy:
            yield Skipped("obsolete" if message.obsolete else "fuzzy", number)
        elif message.msgid_plural:
            forms = {plural: message.msgid_plural, singular: message.msgid}
            for form, source in sorted(forms.items()):
                yield entry(source, message.msgstr_plural.get(form, ""), number, swap=swap)
        else:
            yield entry(message.msgid, message.msgstr, number, swap=swap)


def stated_encoding(document: Document, encoding: str) -> str:
    if encoding == "utf-8":  # a catalogue states its own. Templates say ASCII, whatever follows
        with document.open() as stream:
            # polib looks for a space before the word, which not every editor writes.
            header = stream.read(CHUNK_BYTES).replace(b";charset=", b"; charset=") + b"\n"
        stated = polib.detect_encoding(header)
        encoding = encoding if stated == "ASCII" else stated
    return encoding


def parse(lines: Iterable[str], name: str) -> polib.POFile:
    # polib takes a path or the text itself. The last line break keeps it from being a path.
    text = "\n".join(lines) + "\n"
    try:
        return polib.pofile(text, encoding="utf-8")
    except (OSError, ValueError) as error:
        line = re.search(r"line (\d+)", str(error))
        raise InputError(
            f"{name}:{line[1] if line else 1}: this is not valid PO ({error})."
        ) from error


def _is_reversed(catalogue: polib.POFile, document: Document, languages: Languages) -> bool:
    stated = (catalogue.metadata.get(key, "") for key in ("X-Source-Language", "Language"))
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


def _singular_and_plural(catalogue: polib.POFile) -> tuple[int, int]:
    """Which translations are for one thing and for several. In Arabic the first is for none."""
    rule = catalogue.metadata.get("Plural-Forms", "").partition("plural=")[2].partition(";")[0]
    try:
        form = gettext.c2py(rule)
        return form(1), form(3)
    except (ValueError, ZeroDivisionError):
        return 0, 1
