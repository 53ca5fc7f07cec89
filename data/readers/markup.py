"""The XML formats: TMX, XLIFF 1.2 and 2, and WMT's test sets."""

from collections.abc import Iterator
from itertools import chain

from lxml import etree

from ... import InputError
from ..source import Languages, ReadOptions
from .languages import best_matches, is_reversed, side_of, wrong_languages
from .records import Pair, Skipped, entry
from .text import decode
from .unpack import Document

Element = etree._Element

_UNITS = ("tu", "trans-unit", "unit", "doc")
_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
# These hold the original document's markup. Other inline elements (g, pc, hi, mrk) wrap text.
_CODES = {"bpt", "ept", "it", "ph", "ut", "x", "bx", "ex", "sc", "ec"}
_SPACING_CODES = {"lb", "xlf:lb", "x-br", "tab", "x-tab"}
_UNTRANSLATED = {"new", "needs-translation", "initial"}


def read_xml(
    document: Document, options: ReadOptions, languages: Languages
) -> Iterator[Pair | Skipped]:
    readers = {"tu": _tmx, "trans-unit": _xliff1, "unit": _xliff2, "doc": _wmt}
    stated: set[str] = set()  # the readers add each language tag that they meet
    number, found = 0, False
    for unit in _units(document, options.encoding):
        for outcome in readers[_tag(unit)](unit, languages, stated):
            number += 1
            found = found or outcome != "missing_language"
            yield Skipped(outcome, number) if isinstance(outcome, str) else entry(*outcome, number)
    if number and not found:
        raise wrong_languages(document.name, stated - {""}, languages)


def _units(document: Document, encoding: str) -> Iterator[Element]:
    try:
        for unit in _parse(document, encoding):
            yield unit
            # Forget what has been read, or the tree would grow with the file.
            unit.clear()
            for element in chain([unit], unit.iterancestors()):
                while (parent := element.getparent()) is not None and parent[0] is not element:
                    del parent[0]
    except etree.XMLSyntaxError as error:
        cause = error.msg.partition("\n")[0].partition(", line ")[0]
        mend = ""
        if error.lineno == 1 or "encod" in cause.lower():
            mend = " If it states a wrong encoding, correct that or set the source's `encoding`."
        raise InputError(
            f"{document.name}:{error.lineno or 1}: the XML is not valid ({cause}).{mend}"
        ) from error


def _parse(document: Document, encoding: str) -> Iterator[Element]:
    overridden = encoding != "utf-8"  # otherwise the XML states its own
    parser = etree.XMLPullParser(
        tag=[f"{{*}}{unit}" for unit in _UNITS],
        encoding="utf-8" if overridden else None,
        resolve_entities="internal",
        load_dtd=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
    )
    with document.open() as stream:
        texts = decode(stream, document.name, encoding)
        for chunk in map(str.encode, texts) if overridden else iter(stream.read1, b""):
            parser.feed(chunk)
            for _, unit in parser.read_events():
                _check_root(unit.getroottree().getroot(), document)
                yield unit
    _check_root(parser.close(), document)
    yield from (unit for _, unit in parser.read_events())


def _check_root(root: Element, document: Document) -> None:
    if _tag(root) not in ("tmx", "xliff", "dataset"):
        raise InputError(
            f"{document.name}: its root element is <{_tag(root)}>, so it is not TMX, XLIFF or a "
            "WMT test set with both sides. If it holds one side, give both files."
        )


# Each reader gives, for every entry in its unit, the two texts or the reason to skip it.
Outcomes = Iterator[tuple[str, str] | str]


def _tmx(unit: Element, languages: Languages, stated: set[str]) -> Outcomes:
    variants = unit.findall("{*}tuv")
    tags = [variant.get(_XML_LANG) or variant.get("lang", "") for variant in variants]
    stated.update(tags)
    source, target = (best_matches(tags, languages, side) for side in (0, 1))
    if source and target:
        yield _text(variants[source[0]].find("{*}seg")), _text(variants[target[0]].find("{*}seg"))
    else:
        yield "missing_language"


def _xliff1(unit: Element, languages: Languages, stated: set[str]) -> Outcomes:
    file = next(unit.iterancestors("{*}file"), unit)
    tags = file.get("source-language", ""), file.get("target-language", "")
    target = unit.find("{*}target")
    state = "" if target is None else target.get("state", "")
    yield _xliff_entry(unit, tags, state, languages, stated)


def _xliff2(unit: Element, languages: Languages, stated: set[str]) -> Outcomes:
    root = unit.getroottree().getroot()
    tags = root.get("srcLang", ""), root.get("trgLang", "")
    for segment in unit.iterfind("{*}segment"):
        yield _xliff_entry(segment, tags, segment.get("state", ""), languages, stated)


def _xliff_entry(
    holder: Element, tags: tuple[str, str], state: str, languages: Languages, stated: set[str]
) -> tuple[str, str] | str:
    source, target = holder.find("{*}source"), holder.find("{*}target")
    if target is not None:
        tags = tags[0], tags[1] or target.get(_XML_LANG, "")
    stated.update(tags)
    swap = is_reversed(*tags, languages)
    if swap is None:
        return "missing_language"
    flags = (element.get("translate") for element in chain([holder], holder.iterancestors()))
    if next(filter(None, flags), "yes") == "no" or state in _UNTRANSLATED:
        return "untranslated"
    if state.startswith("needs-"):  # review, adaptation or localisation
        return "fuzzy"
    return (_text(target), _text(source)) if swap else (_text(source), _text(target))


def _wmt(doc: Element, languages: Languages, stated: set[str]) -> Outcomes:
    """The source against reference A, or else its first. Systems' outputs (`hyp`) are not read."""
    source, references = doc.find("src"), doc.findall("ref")
    if source is None:
        return
    if doc.get("testsuite"):  # which sacreBLEU leaves out too
        yield from ("test_suite" for _ in source.iter("seg"))
        return
    references.sort(key=lambda reference: reference.get("translator") not in ("A", "refA"))
    stated.update(text.get("lang", "") for text in [source, *references])
    side = side_of(source.get("lang", ""), languages)
    tags = [reference.get("lang", "") for reference in references]
    fitting = [] if side is None else best_matches(tags, languages, 1 - side)
    targets = {seg.get("id"): seg for i in fitting[:1] for seg in references[i].iter("seg")}
    for segment in source.iter("seg"):
        texts = _text(segment), _text(targets.get(segment.get("id")))
        yield "missing_language" if not fitting else (texts[1], texts[0]) if side else texts


def _text(element: Element | None) -> str:
    """The text without inline codes, and without the file's own indentation."""
    if element is None:
        return ""
    lines = (line.strip(" \t\r") for line in "".join(_pieces(element)).split("\n"))
    return " ".join(filter(None, lines))


def _pieces(element: Element) -> Iterator[str]:
    yield element.text or ""
    for child in element:
        if _SPACING_CODES.intersection(map(child.get, ("type", "ctype", "subType"))):
            yield "\n"
        elif _tag(child) not in _CODES:
            yield from _pieces(child)
        yield child.tail or ""


def _tag(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]
