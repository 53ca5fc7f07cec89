"""Where each element stands in the text of an XML file, so that it can be edited in place."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from lxml import etree

from ..readers.xml_stream import Element

# In well-formed XML: what only looks like tags, and then an element's start tag or end tag.
_MARKUP = re.compile(
    r"""<!--.*?--> | <!\[CDATA\[.*?]]> | <\?.*?\?> | <!DOCTYPE(?:[^>[]|\[.*?])*>
    | <(?P<slash>/?)(?:[^>"']|"[^"]*"|'[^']*')*>""",
    re.VERBOSE | re.DOTALL,
)
_ATTRIBUTE = re.compile(r"""(?<!\s)(\s+)([^\s=]+)\s*=\s*(?:"[^"]*"|'[^']*')""")


class Span(NamedTuple):
    """Where an element stands in the text. Its content is what lies between its two tags."""

    start: int
    content_start: int
    content_end: int
    end: int


def element_spans(text: str) -> list[Span]:
    """Return the span of each element of well-formed XML, in the order of the document."""
    spans: list[Span] = []
    unclosed: list[int] = []
    for tag in _MARKUP.finditer(text):
        if tag["slash"] is None:
            continue
        if tag["slash"]:
            index = unclosed.pop()
            spans[index] = spans[index]._replace(content_end=tag.start(), end=tag.end())
            continue
        if not tag[0].endswith("/>"):
            unclosed.append(len(spans))
        spans.append(Span(tag.start(), tag.end(), tag.end(), tag.end()))
    return spans


def indentation_before(text: str, span: Span) -> str:
    """Return the line break and the spaces that stand before an element."""
    before = text[max(0, span.start - 200) : span.start]
    return before[len(before.rstrip()) :]


def written_name(element: Element, name: str) -> str:
    """Return a tag name with an element's own namespace prefix, if that has one."""
    return f"{element.prefix}:{name}" if element.prefix else name


def written_attribute(element: Element, name: str) -> str:
    """Return an attribute's name as the file spells it: mq:status for {MQXliff}status."""
    qualified = etree.QName(name)
    prefix = next(key for key, uri in element.nsmap.items() if key and uri == qualified.namespace)
    return f"{prefix}:{qualified.localname}"


def with_attributes(start_tag: str, attributes: Mapping[str, str | None]) -> str:
    """Return a start tag with these attributes, each in its old place or else at the end.

    An attribute whose value is None is removed.
    """
    unwritten = dict(attributes)

    def changed(old: re.Match[str]) -> str:
        space, name = old.groups()
        if name not in unwritten:
            return old[0]
        value = unwritten.pop(name)
        return "" if value is None else f'{space}{name}="{value}"'

    tag = _ATTRIBUTE.sub(changed, start_tag)
    added = "".join(f' {name}="{value}"' for name, value in unwritten.items() if value is not None)
    end = len(tag.removesuffix(">").removesuffix("/").rstrip())
    return tag[:end] + added + tag[end:]


def as_opening_tag(start_tag: str) -> str:
    """Return a start tag that content can follow: <a> for <a/>, and any other as it is."""
    return start_tag[:-2].rstrip() + ">" if start_tag.endswith("/>") else start_tag
