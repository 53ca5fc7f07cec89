"""synthetic://demo/SPLIT.LANGUAGE: the demo's corpus, made on the spot."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import islice

from .... import InputError
from ..address import path_of, suggestion
from ..patterns import File, Matches
from ..transfer import ResumePoint, Transfer
from .grammar import Phrase, distinct_sentences

VERSION = "1"
"""Raise it with any change to the text, so that stored copies are made again."""

SEED = 1706
PAIRS = {"test": 200, "valid": 200, "train": 12_000}
FILES = {
    f"demo/{split}.{language}": (split, language) for split in PAIRS for language in Phrase._fields
}


def find(address: str) -> Matches:
    """Return the demo's file at an address as its only match. Refuse an unknown address."""
    _split_and_language(address)
    return {(): File(address)}


def version(address: str) -> str:
    """Return the version of the demo's corpus, after checking that the address is in it."""
    _split_and_language(address)
    return VERSION


@contextmanager
def read(address: str, resume: ResumePoint | None) -> Iterator[Transfer]:
    """Generate one file of the demo's corpus, as a download of one chunk. It never resumes."""
    split, language = _split_and_language(address)
    text = "".join(f"{getattr(pair, language)}\n" for pair in _corpus()[split]).encode()
    yield Transfer([text], size=len(text))


def _split_and_language(address: str) -> tuple[str, str]:
    """Return the split and the language that an address names, or raise InputError."""
    name = path_of(address)
    if name not in FILES:
        raise InputError(
            f"{address} does not exist. The synthetic corpus is synthetic://demo/train.{{lang}}, "
            f"valid.{{lang}} and test.{{lang}}, in en and de.{suggestion(name, FILES)}"
        )
    return FILES[name]


@cache
def _corpus() -> dict[str, list[Phrase]]:
    """Generate the demo's sentence pairs, by split."""
    sentences = distinct_sentences(SEED)
    return {split: list(islice(sentences, count)) for split, count in PAIRS.items()}
