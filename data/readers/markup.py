"""Pairs from the XML formats: TMX, XLIFF 1.2 and 2, TBX, and WMT's test sets."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ..source import Languages, ReadOptions
from . import tbx, xliff
from .codes import Markup, Tags, plain_text, unindented
from .languages import SeenTags, is_reversed, side_of, wrong_languages
from .message_keys import KeyCheck
from .records import Pair, Skipped, entry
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
        """An element's text, without its inline codes."""
        return plain_text(element, self.markup)

    def texts(self, source: Element | None, target: Element | None) -> tuple[str, str]:
        """Both sides of an entry, with tags for their inline codes if those are to be kept."""
        if source is None or target is None or not self.keeps_codes:
            return self.text(source), self.text(target)
        tags = Tags(source, self.markup)
        return unindented(tags.source), unindented(tags.target(target))


def read_xml(
    document: Document, options: ReadOptions, languages: Languages
) -> Iterator[Pair | Skipped]:
    """Stream the pairs of a file in any of the XML formats."""
    readers = {"tu": _tmx, "doc": _wmt}
    readers |= dict.fromkeys(xliff.UNITS, _xliff)
    readers |= dict.fromkeys(tbx.CONCEPTS, _tbx)
    file = XmlFile(
        languages, keys=KeyCheck(document.name, "source"), keeps_codes=options.keep_codes
    )
    number = 0
    has_languages = False
    for unit in elements(document, options.encoding, readers):
        for outcome in readers[tag_of(unit)](unit, file):
            number += 1
            has_languages = has_languages or outcome != "missing_language"
            yield Skipped(outcome, number) if isinstance(outcome, str) else entry(*outcome, number)
    if number and not has_languages:
        raise wrong_languages(document.name, file.stated - {""}, languages)
    file.keys.finish()


def _tmx(unit: Element, file: XmlFile) -> Iterator[Outcome]:
    """The two languages of a translation unit, unless a machine was the last to write it."""
    variants = unit.findall("{*}tuv")
    tags = [variant.get(XML_LANG) or variant.get("lang", "") for variant in variants]
    source, target = (file.choose(tags, side) for side in (0, 1))
    if isinstance(source, str) or isinstance(target, str):
        yield "missing_language" if "missing_language" in (source, target) else "other_script"
    elif _MACHINE_AUTHOR in (_last_author(variants[at], unit) for at in (source, target)):
        yield "fuzzy"
    else:
        yield file.texts(variants[source].find("{*}seg"), variants[target].find("{*}seg"))


def _last_author(variant: Element, unit: Element) -> str:
    authors = (each.get(key) for key in ("changeid", "creationid") for each in (variant, unit))
    return next(filter(None, authors), "").upper()


def _tbx(concept: Element, file: XmlFile) -> Iterator[Outcome]:
    """Each allowed term of the source language, with the target language's preferred one."""
    source, target = (tbx.terms_of(concept, file, side) for side in (0, 1))
    if isinstance(source, str) or isinstance(target, str):
        yield "missing_language" if "missing_language" in (source, target) else "other_script"
        return
    for term in source:
        if term.status == tbx.Status.REJECTED:
            yield "obsolete"
        else:
            yield term.text, tbx.best_of(target)


def _xliff(unit: Element, file: XmlFile) -> Iterator[Outcome]:
    """Each segment of a unit that a person has translated or reviewed."""
    file.markup = xliff.markup_of(unit, file.markup)
    tags = xliff.languages_of(unit)
    file.stated.update(tags)
    swap = is_reversed(*tags, file.languages)
    for segment in xliff.segments_of(unit):
        if swap is None:
            yield "missing_language"
            continue
        if not segment.is_excluded:
            file.keys.add(file.text(segment.source), segment.source.sourceline or 1)
        if not all(map(file.keeps_script, (1, 0) if swap else (0, 1), tags)):
            yield "other_script"
        elif segment.is_excluded or segment.state == xliff.State.NEW:
            yield "untranslated"
        elif segment.state == xliff.State.DRAFT:
            yield "fuzzy"
        elif swap:
            yield file.texts(segment.target, segment.source)
        else:
            yield file.texts(segment.source, segment.target)


def _wmt(doc: Element, file: XmlFile) -> Iterator[Outcome]:
    """The source against reference A, or else its first. Systems' outputs (`hyp`) are not read."""
    source, references = doc.find("src"), doc.findall("ref")
    if source is None:
        return
    if doc.get("testsuite"):  # which sacreBLEU leaves out too
        yield from ("test_suite" for _ in source.iter("seg"))
        return
    references.sort(key=lambda reference: reference.get("translator") not in ("A", "refA"))
    file.stated.update(text.get("lang", "") for text in [source, *references])
    side = side_of(source.get("lang", ""), file.languages)
    tags = [reference.get("lang", "") for reference in references]
    chosen = "missing_language" if side is None else file.choose(tags, 1 - side)
    if isinstance(chosen, str):
        yield from (chosen for _ in source.iter("seg"))
        return
    targets = {seg.get("id"): seg for seg in references[chosen].iter("seg")}
    for segment in source.iter("seg"):
        texts = file.text(segment), file.text(targets.get(segment.get("id")))
        yield texts[::-1] if side else texts
