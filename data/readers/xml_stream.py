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
_REFERENCE = re.compile(r"&#(?:x(?P<hex>[0-9a-fA-F]{1,8})|(?P<decimal>[0-9]{1,8}));")
_LONGEST_REFERENCE = 12  # characters


def elements(document: Document, encoding: str, tags: Iterable[str]) -> Iterator[Element]:
    """Yield each element of an XML file that has one of these names, with all its content.

    An element is freed when the next is asked for, and so is all that came before it.
    """
    try:
        for element in _parse(document, encoding, tags):
            yield element
            _free_through(element)
    except etree.XMLSyntaxError as error:
        raise _syntax_error(document, error) from error


def _free_through(element: Element) -> None:
    """Empty an element, and remove from its tree all that has ended before it."""
    element.clear()
    child = element
    for parent in element.iterancestors():
        while parent[0] is not child:
            del parent[0]
        child = parent


def whole_tree(document: Document, encoding: str) -> tuple[Element, WholeText]:
    """Read a whole file into memory, and give its root element and its text."""
    content = whole_text(document, _encoding_of(document, encoding))
    parser = etree.XMLParser(encoding="utf-8", resolve_entities="internal", no_network=True)
    try:
        return etree.fromstring(content.text.encode(), parser), content
    except etree.XMLSyntaxError as error:
        raise _syntax_error(document, error) from error


def root_name(document: Document) -> str:
    """Return the name of a file's root element, or "" if the file does not begin as XML."""
    root = _partial_root(document)
    return "" if root is None else tag_of(root)


def tag_of(element: Element) -> str:
    """Return an element's name, without its namespace."""
    return str(element.tag).rpartition("}")[2]


def _syntax_error(document: Document, error: etree.XMLSyntaxError) -> InputError:
    """Return the error that names the file, the line and the cause of a fault in XML's syntax."""
    cause = error.msg.partition("\n")[0].partition(", line ")[0]
    message = f"{document.name}:{error.lineno or 1}: the XML is not valid ({cause})."
    if error.lineno == 1:
        message += " If it states a wrong encoding, correct that or set the source's `encoding`."
    return InputError(message)


def _parse(document: Document, encoding: str, tags: Iterable[str]) -> Iterator[Element]:
    """Parse an XML file piece by piece, and yield each element of these names as it ends."""
    parser = etree.XMLPullParser(
        tag=[f"{{*}}{tag}" for tag in tags],
        resolve_entities="internal",
        load_dtd=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
    )
    # The parser gets text, and not bytes, since forbidden characters are replaced on the way.
    texts = document_text(document, _encoding_of(document, encoding))
    for text in _without_forbidden_characters(texts):
        parser.feed(text)
        for _, element in parser.read_events():
            _check_root(element.getroottree().getroot(), document)
            yield element
    _check_root(parser.close(), document)
    yield from (element for _, element in parser.read_events())


def _encoding_of(document: Document, setting: str) -> str:
    """Return the encoding that the user has set, or else the one that lxml reads in the file."""
    root = _partial_root(document) if setting == "utf-8" else None
    if root is None:
        return setting
    return root.getroottree().docinfo.encoding or setting


def _partial_root(document: Document) -> Element | None:
    """Return the root element that a file's first bytes hold, or None if they are not XML."""
    with document.open() as stream:
        start = stream.read(CHUNK_BYTES)
    parser = etree.XMLParser(recover=True, resolve_entities=False)
    return etree.fromstring(start, parser) if start else None


def _without_forbidden_characters(texts: Iterable[str]) -> Iterator[str]:
    """Yield pieces of XML with a space for each character, or reference, that XML forbids."""
    held_back = ""
    # The spaces at the end push out whatever is still held back.
    for text in chain(texts, [" " * _LONGEST_REFERENCE]):
        text = held_back + text
        # A reference near the end may go on in the next piece.
        last_ampersand = text.rfind("&", -_LONGEST_REFERENCE)
        end = last_ampersand if last_ampersand >= 0 else len(text)
        held_back = text[end:]
        yield _REFERENCE.sub(_space_if_forbidden, _CONTROL.sub(" ", text[:end]))


def _space_if_forbidden(reference: re.Match[str]) -> str:
    """Return a space for a character reference that XML forbids, and any other as it is."""
    code = int(reference["hex"], 16) if reference["hex"] else int(reference["decimal"])
    is_forbidden = code > 0x10FFFF or 0xD800 <= code <= 0xDFFF or _CONTROL.match(chr(code))
    return " " if is_forbidden else reference[0]


def _check_root(root: Element, document: Document) -> None:
    """Raise InputError unless the root element is that of a format that can be read."""
    if tag_of(root) not in ROOTS:
        raise InputError(
            f"{document.name}: its root element is <{tag_of(root)}>, so it is not TMX, XLIFF, TBX "
            "or a WMT test set with both sides. If it holds one side, give both files."
        )
