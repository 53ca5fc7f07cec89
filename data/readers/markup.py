"""The XML formats: TMX, XLIFF 1.2 and 2, TBX, and WMT's test sets."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

from ..source import Languages, ReadOptions
from .codes import Tags, without_codes
from .languages import SeenTags, is_reversed, side_of, wrong_languages
from .records import Pair, Skipped, entry
from .unpack import Document
from .xml_stream import Element, elements, tag_of

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
UNTRANSLATED = {"new", "needs-translation", "initial"}
_CONFIRMED = {"Translated", "ApprovedTranslation", "ApprovedSignOff"}  # in Trados

_STATUS_NOTES = ("administrativeStatus", "normativeAuthorization", "usageStatus")
_REJECTED = ("deprecated", "superseded", "notRecommended", "obsolete", "forbidden")  # in TBX

Outcome = tuple[str, str] | str  # an entry's two texts, or the reason to skip it


def read_xml(
    document: Document, options: ReadOptions, languages: Languages
) -> Iterator[Pair | Skipped]:
    readers = {"tu": _tmx, "trans-unit": _xliff1, "unit": _xliff2, "doc": _wmt}
    readers |= {"termEntry": _tbx, "conceptEntry": _tbx}
    file, number, found = _File(languages, keeps_codes=options.keep_codes), 0, False
    for unit in elements(document, options.encoding, readers):
        for outcome in readers[tag_of(unit)](unit, file):
            number += 1
            found = found or outcome != "missing_language"
            yield Skipped(outcome, number) if isinstance(outcome, str) else entry(*outcome, number)
    if number and not found:
        raise wrong_languages(document.name, file.stated - {""}, languages)


@dataclass
class _File(SeenTags):
    """What the units before this one have told."""

    markup: dict[str | None, str] = field(default_factory=dict)  # that codes refer to, by its id
    keeps_codes: bool = False

    def text(self, element: Element | None) -> str:
        return "" if element is None else unindented("".join(without_codes(element, self.markup)))

    def texts(self, source: Element | None, target: Element | None) -> tuple[str, str]:
        if source is None or target is None or not self.keeps_codes:
            return self.text(source), self.text(target)
        tags = Tags(source, self.markup)
        return unindented(tags.source), unindented(tags.target(target))


def unindented(text: str) -> str:
    """On one line, without the file's own indentation."""
    return " ".join(filter(None, (line.strip(" \t\r") for line in text.split("\n"))))


def _tmx(unit: Element, file: _File) -> Iterator[Outcome]:
    variants = unit.findall("{*}tuv")
    tags = [variant.get(_XML_LANG) or variant.get("lang", "") for variant in variants]
    source, target = (file.choose(tags, side) for side in (0, 1))
    if isinstance(source, int) and isinstance(target, int):
        yield file.texts(variants[source].find("{*}seg"), variants[target].find("{*}seg"))
    else:
        yield "missing_language" if "missing_language" in (source, target) else "other_script"


def _tbx(concept: Element, file: _File) -> Iterator[Outcome]:
    """Each term of the source language, with the target language's preferred one."""
    sections = [*concept.iterfind("{*}langSet"), *concept.iterfind("{*}langSec")]
    tags = [section.get(_XML_LANG, "") for section in sections]
    source, target = (file.choose(tags, side) for side in (0, 1))
    if not (isinstance(source, int) and isinstance(target, int)):
        yield "missing_language" if "missing_language" in (source, target) else "other_script"
        return
    statuses = {term: _status(term) for term in sections[target].iter("{*}term")}
    allowed = [term for term in statuses if not statuses[term].startswith(_REJECTED)]
    best = max(allowed, key=lambda term: statuses[term].startswith("preferred"), default=None)
    yield from ((file.text(term), file.text(best)) for term in sections[source].iter("{*}term"))


def _status(term: Element) -> str:
    """TBX has it in a note's type, or in an element's name."""
    kinds = {note: note.get("type") or tag_of(note) for note in term.itersiblings()}
    return next((note.text or "" for note in kinds if kinds[note] in _STATUS_NOTES), "").strip()


def _xliff1(unit: Element, file: _File) -> Iterator[Outcome]:
    head = next(unit.iterancestors("{*}file"), unit)
    tags = head.get("source-language", ""), head.get("target-language", "")
    if (header := head.find("{*}header")) is not None:  # which only the first unit still sees
        file.markup = {tag.get("id"): tag.findtext("{*}ph", "") for tag in header.iter("{*}tag")}
    target = unit.find("{*}target")
    state = "" if target is None else target.get("state", "")
    sources, targets = segments_of(unit.find("{*}seg-source")), segments_of(target)
    statuses = {seg.get("id"): seg.get("conf") for seg in unit.iterfind("{*}seg-defs/{*}seg")}
    entries: list[tuple[Element | None, Element | None, list[str | None]]]
    if sources and (targets or not file.text(target)):
        entries = [(source, targets.get(mid), [mid]) for mid, source in sources.items()]
    else:  # the unit was translated whole
        entries = [(unit.find("{*}source"), target, list(statuses))]
    for source, translation, ids in entries:
        if statuses:
            confirmed = _CONFIRMED.issuperset(map(statuses.get, ids))
            state = "translated" if confirmed or not file.text(translation) else "needs-review"
        yield _xliff_entry(unit, source, translation, tags, state, file)


def segments_of(side: Element | None) -> dict[str | None, Element]:
    """By id. Trados spells the space in that of a split segment, "2 a", only here as _x0020_."""
    marks = () if side is None else side.iterfind(".//{*}mrk[@mtype='seg']")
    return {mark.get("mid", str(n)).replace("_x0020_", " "): mark for n, mark in enumerate(marks)}


def _xliff2(unit: Element, file: _File) -> Iterator[Outcome]:
    root = unit.getroottree().getroot()
    tags = root.get("srcLang", ""), root.get("trgLang", "")
    file.markup = {data.get("id"): data.text or "" for data in unit.iter("{*}data")}
    for segment in unit.iterfind("{*}segment"):
        source, target = segment.find("{*}source"), segment.find("{*}target")
        yield _xliff_entry(segment, source, target, tags, segment.get("state", ""), file)


def _xliff_entry(
    holder: Element,
    source: Element | None,
    target: Element | None,
    tags: tuple[str, str],
    state: str,
    file: _File,
) -> Outcome:
    if (whole := holder.find("{*}target")) is not None:
        tags = tags[0], tags[1] or whole.get(_XML_LANG, "")
    file.stated.update(tags)
    swap = is_reversed(*tags, file.languages)
    if swap is None:
        return "missing_language"
    if not all(map(file.keeps_script, (1, 0) if swap else (0, 1), tags)):
        return "other_script"
    if is_locked(holder) or state in UNTRANSLATED:
        return "untranslated"
    if state.startswith("needs-"):  # review, adaptation or localisation
        return "fuzzy"
    return file.texts(target, source) if swap else file.texts(source, target)


def is_locked(holder: Element) -> bool:
    """Whether it, or the nearest element above it that says, has translate="no"."""
    flags = (element.get("translate") for element in chain([holder], holder.iterancestors()))
    return next(filter(None, flags), "yes") == "no"


def _wmt(doc: Element, file: _File) -> Iterator[Outcome]:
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
