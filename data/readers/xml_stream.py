"""Stream the elements of an XML file, in bounded memory."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from lxml import etree

from ... import InputError
from .text import document_text
from .unpack import CHUNK_BYTES, Document

Element = etree._Element

ROOTS = ("tmx", "xliff", "dataset", "martif", "tbx")
# What XML forbids, raw or as a reference. Word's line break (U+000B) is the usual one. libxml2's
# own recovery would join the words on either side, and pass over a file that is cut short.
_CONTROL = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_REFERENCE = re.compile(r"&#(?:x([0-9a-fA-F]{1,8})|([0-9]{1,8}));")
# On the web both names stand for windows-1252. In XML they do not.
_STATED = {"ISO-8859-1": "latin-1", "US-ASCII": "utf-8", "ASCII": "utf-8"}


def elements(document: Document, encoding: str, tags: Iterable[str]) -> Iterator[Element]:
    """Each element of these names, whole. What came before it is then forgotten."""
    try:
        for found in _parse(document, encoding, tags):
            yield found
            found.clear()
            for element in chain([found], found.iterancestors()):
                while (parent := element.getparent()) is not None and parent[0] is not element:
                    del parent[0]
    except etree.XMLSyntaxError as error:
        raise invalid(document, error) from error


def invalid(document: Document, error: etree.XMLSyntaxError) -> InputError:
    cause = error.msg.partition("\n")[0].partition(", line ")[0]
    mend = " If it states a wrong encoding, correct that or set the source's `encoding`."
    return InputError(
        f"{document.name}:{error.lineno or 1}: the XML is not valid ({cause})."
        + mend * (error.lineno == 1)
    )


def tag_of(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def _parse(document: Document, encoding: str, tags: Iterable[str]) -> Iterator[Element]:
    parser = etree.XMLPullParser(
        tag=[f"{{*}}{tag}" for tag in tags],
        resolve_entities="internal",
        load_dtd=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
    )
    encoding = stated_encoding(document) if encoding == "utf-8" else encoding
    for text in _allowed(document_text(document, encoding)):
        parser.feed(text)
        for _, found in parser.read_events():
            _check_root(found.getroottree().getroot(), document)
            yield found
    _check_root(parser.close(), document)
    yield from (found for _, found in parser.read_events())


def stated_encoding(document: Document) -> str:
    with document.open() as stream:
        start = stream.read(CHUNK_BYTES)
    if start.startswith(b"\0<"):  # of which lxml would say only "UTF-16"
        return "utf-16be"
    root = etree.fromstring(start + b" ", etree.XMLParser(recover=True, resolve_entities=False))
    stated = "utf-8" if root is None else root.getroottree().docinfo.encoding or "utf-8"
    return _STATED.get(stated.upper(), stated)


def _allowed(texts: Iterable[str]) -> Iterator[str]:
    """The text with a space for each forbidden character."""

    def mended(reference: re.Match[str]) -> str:
        code = int(reference[1], 16) if reference[1] else int(reference[2])
        forbidden = code > 0x10FFFF or 0xD800 <= code <= 0xDFFF or _CONTROL.match(chr(code))
        return " " if forbidden else reference[0]

    rest = ""
    for text in chain(texts, [" " * 12]):
        text = rest + text
        cut = at if (at := text.rfind("&", -12)) >= 0 else len(text)  # a reference may go on
        rest = text[cut:]
        yield _REFERENCE.sub(mended, _CONTROL.sub(" ", text[:cut]))


def _check_root(root: Element, document: Document) -> None:
    if tag_of(root) not in ROOTS:
        raise InputError(
            f"{document.name}: its root element is <{tag_of(root)}>, so it is not TMX, XLIFF, TBX "
            "or a WMT test set with both sides. If it holds one side, give both files."
        )
