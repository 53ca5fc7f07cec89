"""Mending pairs as they are read: wrongly decoded UTF-8, HTML entities, and Moses's escapes.

One pattern, run over thousands of pairs at once, finds the few that need a closer look.
"""

import html
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache
from html.entities import html5

import numpy as np
import pyarrow as pa

from ..readers import Pair, Skipped
from ..readers.records import one_line
from ..source import Languages, Roles
from .text import matches

BATCH_ITEMS = 5000
BATCH_CHARACTERS = 4_000_000
TELLING_SHARE = 0.02  # of a batch's pairs, above which a source counts as markup or as Moses's
FEWEST_WITH_TAGS = 10
MISTAKEN_ENCODINGS = ("latin-1", "cp1250", "cp1251", "cp1252", "cp1257", "mac-roman", "cp437")

_ENTITY = re.compile(r"&(?:amp;)*(#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]{1,31});")
_TAG = re.compile(r"</[A-Za-z][\w:.-]*>|<[A-Za-z][^<>]*/>|<br>")
_SPLIT_MARK = re.compile(r" @([-,.])@ ")
_SPLIT_WORD = re.compile(r"\w @[-,.]@ \w")
# Unlike those of HTML, the escapes of Moses begin or end a token: don &apos;t, e @-@ book.
_MOSES = re.compile(
    r"(^|\s)(@[-,.]@|&(quot|bar|bra|ket|#91|#93|#124);)(\s|$)"
    r"| &apos;(\s|(s|t|d|m|ll|re|ve) )|\b\w{1,2}&apos; "
    r"|&(amp|lt|gt); [^&]*\w [.!?](\t|$)"
)
# Portuguese in capitals, as in “IRMÃ”, is valid UTF-8 by chance, and ftfy would change it.
_TRUE_A_TILDE = re.compile(r"(?<=[A-ZÇ])Ã[\u2019”»…\u2013—\xa0®™](?!\w)")
_OLDER_MOSES = {"bar": "|", "bra": "[", "ket": "]"}


class Mended(Pair):
    """A pair whose text was garbled in its file."""

    __slots__ = ()


class Unescaped(Mended):
    """A pair that had the escapes of Moses's tokenizer in its file."""

    __slots__ = ()


def mended(items: Iterable[Pair | Skipped], sides: Languages) -> Iterator[Pair | Skipped]:
    """Yield the entries of one source, with each garbled translation pair mended.

    The texts of other tasks stay as they are, since they have no second side to be held against.
    """
    if isinstance(sides, Roles):
        yield from items
        return
    is_moses = False
    is_markup = False
    for batch in _batches(items):
        texts = [
            f"{item.source}\t{item.target}" if isinstance(item, Pair) else "" for item in batch
        ]
        column = pa.chunked_array([texts], pa.string())
        suspects = np.flatnonzero(matches(column, _suspect_pattern()))
        telling = TELLING_SHARE * len(batch)
        is_moses = is_moses or sum(bool(_MOSES.search(texts[row])) for row in suspects) > telling
        if len(suspects) and not is_markup:
            is_markup = bool(matches(column, _TAG.pattern).sum() >= max(telling, FEWEST_WITH_TAGS))
        for row in suspects:
            item = batch[row]
            if isinstance(item, Pair):
                batch[row] = _mend(item, is_moses, is_markup)
        yield from batch


def _batches(items: Iterable[Pair | Skipped]) -> Iterator[list[Pair | Skipped]]:
    """Yield the entries in lists of a bounded size."""
    batch: list[Pair | Skipped] = []
    characters = 0
    for item in items:
        batch.append(item)
        if isinstance(item, Pair):
            characters += len(item.source) + len(item.target)
        if len(batch) == BATCH_ITEMS or characters > BATCH_CHARACTERS:
            yield batch
            batch = []
            characters = 0
    if batch:
        yield batch


@cache
def _mojibake_pattern() -> str:
    """Return a pattern for a character's UTF-8 bytes, as a single-byte encoding would show them."""
    alternatives = ["Ã  "]  # This is "à", whose no-break space has become a plain one.
    for encoding in MISTAKEN_ENCODINGS:
        first_of_two = bytes(range(0xC2, 0xE0)).decode(encoding, "ignore")
        first_of_more = bytes(range(0xE0, 0xF5)).decode(encoding, "ignore")
        # Windows gives a control character for each byte that its encoding lacks.
        later = bytes(range(0x80, 0xC0)).decode(encoding, "ignore") + "\x81\x8d\x8f\x90\x9d"
        alternatives += [f"[{first_of_two}][{later}]", f"[{first_of_more}][{later}]{{2}}"]
    return "|".join(alternatives)


def _suspect_pattern() -> str:
    """Return an RE2 pattern that matches all text that might need mending, and little else."""
    decomposed = "[\u0300-\u0328][^\x00-\x7f]"  # as macOS may save mojibake
    return rf"&#?\w+;|@[-,.]@|{decomposed}|{_mojibake_pattern()}"


def _mend(pair: Pair, is_moses: bool, is_markup: bool) -> Pair:
    """Return a pair with both sides mended, or the pair itself if nothing is wrong with it."""
    both = f"{pair.source}\t{pair.target}"
    has_moses_escapes = is_moses or bool(_SPLIT_WORD.search(both))
    if has_moses_escapes:
        source = _without_moses_escapes(pair.source)
        target = _without_moses_escapes(pair.target)
    else:
        is_markup = is_markup or bool(_TAG.search(both))
        source = _without_entities(pair.source, pair.target, is_markup)
        target = _without_entities(pair.target, pair.source, is_markup)
    was_escaped = (source, target) != (pair.source, pair.target)
    source = _decoded_again(source)
    target = _decoded_again(target)
    if (source, target) == (pair.source, pair.target):
        return pair
    kind = Unescaped if has_moses_escapes and was_escaped else Mended
    return kind(one_line(source), one_line(target), pair.line)


def _character_of(entity: re.Match[str]) -> str:
    """Return what an entity stands for, however often it was escaped. An unknown one stays."""
    name = entity[1]
    if name.startswith("#"):
        return html.unescape(f"&{name};")
    return html5.get(f"{name};", entity[0])


def _without_moses_escapes(text: str) -> str:
    """Undo all the escapes of Moses's tokenizer, and join the words that it split at a hyphen."""
    text = _SPLIT_MARK.sub(r"\1", text)
    return _ENTITY.sub(lambda entity: _OLDER_MOSES.get(entity[1]) or _character_of(entity), text)


def _without_entities(text: str, other_side: str, is_markup: bool) -> str:
    """Replace the entities of a text, but for those that belong to it.

    An entity belongs in markup, or where both sides have it, as when they speak of `&nbsp;`.
    One that spells a word never belongs.
    """
    shared = {entity[0] for entity in _ENTITY.finditer(other_side)}

    def replacement(entity: re.Match[str]) -> str:
        character = _character_of(entity)
        start, end = entity.span()
        is_in_word = text[max(0, start - 1) : start].isalnum() or text[end : end + 1].isalnum()
        is_shared = entity[0] in shared
        if character.isalpha():
            belongs = is_shared and not is_in_word
        else:
            belongs = is_markup or (is_shared and (character in "&<>" or not is_in_word))
        return entity[0] if belongs else character

    return _ENTITY.sub(replacement, text)


def _decoded_again(text: str) -> str:
    """Return a text whose UTF-8 was read in another encoding as it was written. ftfy decides."""
    composed = unicodedata.normalize("NFC", text)
    if text.isascii() or not re.search(_mojibake_pattern(), _TRUE_A_TILDE.sub("", composed)):
        return text
    import ftfy

    decoded = ftfy.fix_encoding(composed, fix_c1_controls=False)
    return text if decoded == composed else decoded
