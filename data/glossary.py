"""Reading a glossary, from a table in any format or from a TBX term base."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from .. import InputError
from .readers import InputFile, Pair, read_pairs, tbx
from .readers.formats import single_document
from .readers.languages import OtherLanguages, SeenTags, side_of, wrong_languages
from .readers.unpack import Document
from .readers.xml_stream import elements, root_name
from .source import Languages, ReadOptions
from .text.limits import check_term

HARMLESS = ("untranslated", "missing_language", "other_script", "fuzzy", "obsolete", "above_header")
Terms = dict[str, str]


def read_glossary(path: str, directions: Sequence[tuple[str, str]]) -> dict[str, str | Terms]:
    """The terms of one direction. Those of several stand under their names, such as en-de."""
    if not Path(path).expanduser().is_file():
        raise InputError(f"{path}: there is no such glossary.")
    found: dict[str, Terms] = {}
    refusals = []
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
    """Each term's translation in one direction. Of several, the first counts."""
    file = InputFile(Path(path).expanduser(), path)
    document = single_document(file) if _may_be_term_base(file) else None
    if document and root_name(document) in tbx.ROOTS:
        pairs = _term_base_pairs(document, languages)
    else:
        pairs = _table_pairs(file, languages)
    terms: Terms = {}
    for pair in pairs:
        term, translation = pair.source.strip(), pair.target.strip()
        try:
            check_term(term, translation)
        except InputError as error:
            raise InputError(f"{path}:{pair.line}: {error}") from None
        terms.setdefault(term, translation)
    if not terms:
        raise OtherLanguages(f"{path}: it has no terms from {' to '.join(languages)}.")
    return terms


def _may_be_term_base(file: InputFile) -> bool:
    """Whether a file is named as TBX or XML, or is an archive of one such file."""
    document = Document(file)
    if document.is_named_archive and document.is_archive():
        return any(member.lower().endswith((".tbx", ".xml")) for member in document.members())
    return document.suffix in (".tbx", ".xml")


def _table_pairs(file: InputFile, languages: Languages) -> Iterator[Pair]:
    for item in read_pairs([file], ReadOptions(), languages):
        if isinstance(item, Pair):
            yield item
        elif item.reason not in HARMLESS:
            cause = item.reason.replace("_", " ")
            raise InputError(
                f"{file.name}:{item.line}: this is not a term and its translation: {cause}."
            )


def _term_base_pairs(document: Document, languages: Languages) -> Iterator[Pair]:
    """Each term with its translation, from the concept that recommends the term the most."""
    seen = SeenTags(languages)
    entries: list[tuple[tbx.Term, str, int]] = []  # with a translation, and the concept's number
    allowing_concepts: dict[str, set[int]] = defaultdict(set)
    for number, concept in enumerate(elements(document, "utf-8", tbx.CONCEPTS)):
        sides = (tbx.terms_of(concept, seen, side) for side in (0, 1))
        sources, targets = ([] if isinstance(terms, str) else terms for terms in sides)
        best = tbx.best_of(targets)
        # A name that needs no translation is often listed in one language alone.
        for term in sources or [term for term in targets if not term.needs_translation]:
            entries.append((term, best if term.needs_translation else term.text, number))
            if term.status != tbx.Status.REJECTED:
                allowing_concepts[term.text.casefold()].add(number)

    stated = seen.stated - {""}
    if len(stated) > 1 and not {0, 1} <= {side_of(tag, languages) for tag in stated}:
        raise wrong_languages(document.name, stated, languages)
    for term, translation, number in sorted(entries, key=lambda entry: -entry[0].status):
        allowing = allowing_concepts[term.text.casefold()]
        is_anothers = term.status == tbx.Status.REJECTED and allowing and number not in allowing
        if translation and not is_anothers:
            yield Pair(term.text, translation, term.line)
