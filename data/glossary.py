"""Reading a glossary, from a table in any format or from TBX."""

from collections.abc import Sequence
from pathlib import Path

from .. import InputError
from .readers import InputFile, Pair, read_pairs
from .readers.languages import OtherLanguages
from .source import Languages, ReadOptions

HARMLESS = ("untranslated", "missing_language", "other_script", "fuzzy", "obsolete", "above_header")
Terms = dict[str, str]


def read_glossary(path: str, directions: Sequence[tuple[str, str]]) -> dict[str, str | Terms]:
    """The terms of one direction. Those of several stand under their names, such as en-de."""
    if not Path(path).expanduser().is_file():
        raise InputError(f"{path}: there is no such glossary.")
    found, refusals = dict[str, Terms](), []
    for languages in map(Languages._make, directions):
        try:
            found[languages.name] = _terms(path, languages)
        except OtherLanguages as error:
            refusals.append(error)
    if not found:
        raise refusals[0]
    first, *others = found.values()
    if first in others and any(term != first[term] for term in first):  # as names alone may be
        raise InputError(f"{path}:1: name the language of each column, as the model has several.")
    return dict(found) if len(directions) > 1 else dict(first)


def _terms(path: str, languages: Languages) -> Terms:
    """Of several translations of a term, the first counts."""
    terms: Terms = {}
    for item in read_pairs([InputFile(Path(path).expanduser(), path)], ReadOptions(), languages):
        if isinstance(item, Pair):
            terms.setdefault(item.source.strip(), item.target.strip())
        elif item.reason not in HARMLESS:
            cause = item.reason.replace("_", " ")
            raise InputError(
                f"{path}:{item.line}: this is not a term and its translation: {cause}."
            )
    if not terms:
        raise OtherLanguages(f"{path}: it has no terms from {' to '.join(languages)}.")
    return terms
