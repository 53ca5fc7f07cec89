"""Stream the elements of an XML file, in bounded memory."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from lxml import etree

from ... import InputError
from .text import WholeText, document_text, whole_text
from .unpack import CHUNK_BYTES, Document

Element = etree._Element

XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
ROOTS = ("tmx", "xliff", "dataset", "martif", "tbx")
# What XML forbids, raw or as a reference. Word's line break (U+000B) is the usual one. libxml2's
# own recovery would join the words on either side, and pass over a file that is cut short.
_CONTROL = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_REFERENCE = re.compile(r"&#(?:x([0-9a-fA-F]{1,8})|([0-9]{1,8}));")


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
        raise _invalid(document, error) from error


def whole_tree(document: Document, encoding: str) -> tuple[Element, WholeText]:
    """Read a whole file into memory, and give its root element and its text."""
    content = whole_text(document, _encoding_of(document, encoding))
    parser = etree.XMLParser(encoding="utf-8", resolve_entities="internal", no_network=True)
    try:
        return etree.fromstring(content.text.encode(), parser), content
    except etree.XMLSyntaxError as error:
        raise _invalid(document, error) from error


def root_name(document: Document) -> str:
    """The name of a file's root element, or "" if the file does not begin as XML."""
    root = _start_of(document)
    return "" if root is None else tag_of(root)


def tag_of(element: Element) -> str:
    """An element's name, without its namespace."""
    return str(element.tag).rpartition("}")[2]


def _invalid(document: Document, error: etree.XMLSyntaxError) -> InputError:
    cause = error.msg.partition("\n")[0].partition(", line ")[0]
    message = f"{document.name}:{error.lineno or 1}: the XML is not valid ({cause})."
    if error.lineno == 1:
        message += " If it states a wrong encoding, correct that or set the source's `encoding`."
    return InputError(message)


def _parse(document: Document, encoding: str, tags: Iterable[str]) -> Iterator[Element]:
    parser = etree.XMLPullParser(
        tag=[f"{{*}}{tag}" for tag in tags],
        resolve_entities="internal",
        load_dtd=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
    )
    # The parser gets text, and not bytes, since forbidden characters are mended on the way.
    for text in _allowed(document_text(document, _encoding_of(document, encoding))):
        parser.feed(text)
        for _, found in parser.read_events():
            _check_root(found.getroottree().getroot(), document)
            yield found
    _check_root(parser.close(), document)
    yield from (found for _, found in parser.read_events())


def _encoding_of(document: Document, setting: str) -> str:
    """The encoding that the user has set, or else the one that lxml reads in the file."""
    root = _start_of(document) if setting == "utf-8" else None
    return setting if root is None else root.getroottree().docinfo.encoding or setting


def _start_of(document: Document) -> Element | None:
    """The root element, with as much of its content as the file's first bytes hold."""
    with document.open() as stream:
        start = stream.read(CHUNK_BYTES)
    parser = etree.XMLParser(recover=True, resolve_entities=False)
    return etree.fromstring(start, parser) if start else None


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
