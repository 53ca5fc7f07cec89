"""Reading a glossary, from a table in any format or from a TBX term base."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from .. import InputError
from .readers import InputFile, Pair, read_pairs, tbx
from .readers.formats import single_document
from .readers.languages import OtherLanguages, SeenTags, side_of, wrong_languages
from .readers.unpack import Document
from .readers.xml_stream import Element, elements, root_name
from .source import Languages, ReadOptions
from .text.limits import check_term

# A row that is skipped for any other reason makes the glossary an error.
HARMLESS_REASONS = (
    "untranslated",
    "missing_language",
    "other_script",
    "fuzzy",
    "obsolete",
    "above_header",
)

Terms = dict[str, str]
"""Each term's translation."""


class _Candidate(NamedTuple):
    """A term of a term base, with the translation that one concept gives it."""

    term: tbx.Term
    translation: str
    concept_number: int


def read_glossary(path: str, directions: Sequence[tuple[str, str]]) -> dict[str, str | Terms]:
    """Read a glossary file, and return each term's translation.

    For several directions, the result holds the terms of each under its name, such as en-de.
    """
    if not Path(path).expanduser().is_file():
        raise InputError(f"{path}: there is no such glossary.")
    terms_by_direction: dict[str, Terms] = {}
    refusals = []
    for source, target in directions:
        languages = Languages(source, target)
        try:
            terms_by_direction[languages.name] = _read_terms(path, languages)
        except OtherLanguages as error:
            refusals.append(error)
    if not terms_by_direction:
        raise refusals[0]
    first, *others = terms_by_direction.values()
    # Only a list of names that stay as they are can rightly be the same in two directions.
    changes_a_term = any(term != translation for term, translation in first.items())
    if first in others and changes_a_term:
        raise InputError(f"{path}:1: name the language of each column, as the model has several.")
    return dict(terms_by_direction) if len(directions) > 1 else dict(first)


def _read_terms(path: str, languages: Languages) -> Terms:
    """Return each term's translation in one direction. If a term has several, the first counts."""
    file = InputFile(Path(path).expanduser(), path)
    document = single_document(file) if _may_be_term_base(file) else None
    if document and root_name(document) in tbx.ROOTS:
        pairs = _term_base_pairs(document, languages)
    else:
        pairs = _table_pairs(file, languages)
    terms: Terms = {}
    for pair in pairs:
        term = pair.source.strip()
        translation = pair.target.strip()
        try:
            check_term(term, translation)
        except InputError as error:
            raise InputError(f"{path}:{pair.line}: {error}") from None
        terms.setdefault(term, translation)
    if not terms:
        raise OtherLanguages(f"{path}: it has no terms from {' to '.join(languages)}.")
    return terms


def _may_be_term_base(file: InputFile) -> bool:
    """Return whether a file is named as TBX or XML, or is an archive that holds such a file."""
    document = Document(file)
    if document.is_named_archive and document.is_archive():
        return any(member.lower().endswith((".tbx", ".xml")) for member in document.members())
    return document.suffix in (".tbx", ".xml")


def _table_pairs(file: InputFile, languages: Languages) -> Iterator[Pair]:
    """Yield the pairs of a glossary that is not a term base. A malformed row is an error."""
    for item in read_pairs([file], ReadOptions(), languages):
        if isinstance(item, Pair):
            yield item
        elif item.reason not in HARMLESS_REASONS:
            cause = item.reason.replace("_", " ")
            raise InputError(
                f"{file.name}:{item.line}: this is not a term and its translation: {cause}."
            )


def _term_base_pairs(document: Document, languages: Languages) -> Iterator[Pair]:
    """Yield each term of a TBX file with its translation, the most recommended terms first.

    A term that one concept rejects is left to the other concepts, if any of them allows it.
    """
    candidates = _term_base_candidates(document, languages)
    allowing_concepts: dict[str, set[int]] = defaultdict(set)
    for term, _, concept_number in candidates:
        if term.status != tbx.Status.REJECTED:
            allowing_concepts[term.text.casefold()].add(concept_number)

    candidates.sort(key=lambda candidate: candidate.term.status, reverse=True)
    for term, translation, concept_number in candidates:
        allowing = allowing_concepts[term.text.casefold()]
        if term.status == tbx.Status.REJECTED and allowing and concept_number not in allowing:
            continue
        if translation:
            yield Pair(term.text, translation, term.line)


def _term_base_candidates(document: Document, languages: Languages) -> list[_Candidate]:
    """Return every source term of a TBX file, with its concept's best term in the target."""
    seen = SeenTags(languages)

    def terms_in(concept: Element, side: int) -> list[tbx.Term]:
        terms = tbx.terms_of(concept, seen, side)
        return [] if isinstance(terms, str) else terms

    candidates = []
    for number, concept in enumerate(elements(document, "utf-8", tbx.CONCEPTS)):
        sources = terms_in(concept, side=0)
        targets = terms_in(concept, side=1)
        if not sources:
            # A name that needs no translation is often listed in one language alone.
            sources = [term for term in targets if not term.needs_translation]
        best_target = tbx.best_term(targets)
        for term in sources:
            translation = best_target if term.needs_translation else term.text
            candidates.append(_Candidate(term, translation, number))

    stated = seen.stated - {""}
    has_both_sides = {side_of(tag, languages) for tag in stated} >= {0, 1}
    if len(stated) > 1 and not has_both_sides:
        raise wrong_languages(document.name, stated, languages)
    return candidates
