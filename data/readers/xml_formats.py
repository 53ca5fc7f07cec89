"""Pairs from the XML formats: TMX, XLIFF 1.2 and 2, TBX, and WMT's test sets."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ..source import Languages, ReadOptions
from . import tbx, xliff
from .inline_codes import Markup, Tags, plain_text, unindented
from .languages import SeenTags, is_reversed, side_of, wrong_languages
from .message_keys import KeyCheck
from .records import Pair, Skipped, pair_or_skipped
from .unpack import Document
from .xml_stream import XML_LANG, Element, elements, tag_of

_MACHINE_AUTHOR = "MT!"  # what translation memories name as the author of machine output

Outcome = tuple[str, str] | str  # an entry's two texts, or the reason to skip it


@dataclass(kw_only=True)
class XmlFile(SeenTags):
    """What is known of an XML file from the units that have been read so far."""

    keys: KeyCheck
    keeps_codes: bool
    markup: Markup = field(default_factory=dict)

    def text(self, element: Element | None) -> str:
        """Return an element's text, without its inline codes."""
        return plain_text(element, self.markup)

    def texts(self, source: Element | None, target: Element | None) -> tuple[str, str]:
        """Return an entry's two texts, with tags for their inline codes if those are to be kept."""
        if source is None or target is None or not self.keeps_codes:
            return self.text(source), self.text(target)
        tags = Tags(source, self.markup)
        return unindented(tags.source), unindented(tags.target(target))


def read_xml(
    document: Document, options: ReadOptions, languages: Languages
) -> Iterator[Pair | Skipped]:
    """Stream the pairs of a TMX, XLIFF, TBX or WMT XML file."""
    readers = {"tu": _read_tmx_unit, "doc": _read_wmt_document}
    readers |= dict.fromkeys(xliff.UNITS, _read_xliff_unit)
    readers |= dict.fromkeys(tbx.CONCEPTS, _read_tbx_concept)
    keys = KeyCheck(document.name, "source")
    file = XmlFile(languages, keys=keys, keeps_codes=options.keep_codes)
    number = 0
    has_languages = False
    for unit in elements(document, options.encoding, readers):
        for outcome in readers[tag_of(unit)](unit, file):
            number += 1
            if outcome != "missing_language":
                has_languages = True
            if isinstance(outcome, str):
                yield Skipped(outcome, number)
            else:
                yield pair_or_skipped(*outcome, number)
    if number and not has_languages:
        raise wrong_languages(document.name, file.stated - {""}, languages)
    keys.finish()


def _read_tmx_unit(unit: Element, file: XmlFile) -> Iterator[Outcome]:
    """Yield the two texts of a TMX translation unit, or the reason to skip it.

    A unit is skipped as fuzzy if a machine was the last to write either text.
    """
    variants = unit.findall("{*}tuv")
    tags = [variant.get(XML_LANG) or variant.get("lang", "") for variant in variants]
    source_at = file.choose(tags, side=0)
    target_at = file.choose(tags, side=1)
    if isinstance(source_at, str) or isinstance(target_at, str):
        yield "missing_language" if "missing_language" in (source_at, target_at) else "other_script"
        return
    source = variants[source_at]
    target = variants[target_at]
    if _MACHINE_AUTHOR in (_last_author(source, unit), _last_author(target, unit)):
        yield "fuzzy"
    else:
        yield file.texts(source.find("{*}seg"), target.find("{*}seg"))


def _last_author(variant: Element, unit: Element) -> str:
    """Return who last changed, or else created, one language's text in a TMX unit, in capitals."""
    for attribute in ("changeid", "creationid"):
        if author := variant.get(attribute) or unit.get(attribute):
            return author.upper()
    return ""


def _read_tbx_concept(concept: Element, file: XmlFile) -> Iterator[Outcome]:
    """Yield each source term of a TBX concept with the best target term, or a reason to skip it."""
    source = tbx.terms_of(concept, file, side=0)
    target = tbx.terms_of(concept, file, side=1)
    if isinstance(source, str) or isinstance(target, str):
        yield "missing_language" if "missing_language" in (source, target) else "other_script"
        return
    for term in source:
        if term.status == tbx.Status.REJECTED:
            yield "obsolete"
        else:
            yield term.text, tbx.best_term(target)


def _read_xliff_unit(unit: Element, file: XmlFile) -> Iterator[Outcome]:
    """Yield the two texts of each confirmed segment of an XLIFF unit, or the reason to skip it."""
    file.markup = xliff.markup_of(unit, file.markup)
    tags = xliff.languages_of(unit)
    file.stated.update(tags)
    swap = is_reversed(*tags, file.languages)
    sides = (1, 0) if swap else (0, 1)
    for segment in xliff.segments_of(unit):
        if swap is None:
            yield "missing_language"
            continue
        if not segment.is_excluded:
            file.keys.add(file.text(segment.source), segment.source.sourceline or 1)
        if not all(map(file.keeps_script, sides, tags)):
            yield "other_script"
        elif segment.is_excluded or segment.state == xliff.State.NEW:
            text = file.text(segment.source)
            yield ("", text) if swap else (text, "")
        elif segment.state == xliff.State.DRAFT:
            yield "fuzzy"
        elif swap:
            yield file.texts(segment.target, segment.source)
        else:
            yield file.texts(segment.source, segment.target)


def _read_wmt_document(document: Element, file: XmlFile) -> Iterator[Outcome]:
    """Yield each segment of a WMT test document with its reference, or the reason to skip it.

    The reference is A, or else the first. Systems' outputs (`hyp`) are not read.
    """
    source = document.find("src")
    if source is None:
        return
    segments = list(source.iter("seg"))
    if document.get("testsuite"):  # sacreBLEU leaves these out too.
        yield from ["test_suite"] * len(segments)
        return
    references = document.findall("ref")
    references.sort(key=lambda reference: reference.get("translator") not in ("A", "refA"))
    source_tag = source.get("lang", "")
    reference_tags = [reference.get("lang", "") for reference in references]
    file.stated.update([source_tag, *reference_tags])
    side = side_of(source_tag, file.languages)
    chosen = "missing_language" if side is None else file.choose(reference_tags, 1 - side)
    if isinstance(chosen, str):
        yield from [chosen] * len(segments)
        return
    reference_by_id = {segment.get("id"): segment for segment in references[chosen].iter("seg")}
    for segment in segments:
        original = file.text(segment)
        translation = file.text(reference_by_id.get(segment.get("id")))
        yield (original, translation) if side == 0 else (translation, original)
