"""The segments of XLIFF 1.2 and 2, and how far each has come. Training and filling in share them.

Trados, memoQ and Phrase keep a segment's state in attributes of their own, which are read too.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from itertools import chain

from .codes import Markup, plain_text
from .xml_stream import XML_LANG, Element, tag_of

UNITS = ("trans-unit", "unit")
MEMOQ_STATUS = "{MQXliff}status"
PHRASE_CONFIRMED = "{http://www.memsource.com/mxlf/2.0}confirmed"
_TOOL_LOCKS = ("{MQXliff}locked", "{http://www.memsource.com/mxlf/2.0}locked")
_LOCKED = {"true", "1", "locked"}

_NEW = {"new", "needs-translation", "initial"}
_REVIEWED = {"reviewed", "final", "signed-off"}
_TRADOS_CONFIRMED = {"Translated", "ApprovedTranslation", "ApprovedSignOff"}
_MEMOQ_CONFIRMED = re.compile("confirmed|proofread", re.IGNORECASE)
# In a state, its qualifier or an origin: mt-suggestion, leveraged-mt, x-tool:machineTranslated.
_MACHINE = re.compile(
    r"(?<![A-Za-z])(?i:n?mt)(?![a-z])"
    r"|(?i:machine|auto[-_ ]?translat|deepl|(google|microsoft).?transl)"
)
_UNCHECKED_MATCH = re.compile("fuzzy-match|id-match|tm-suggestion|rejected")


class State(Enum):
    NEW = auto()  # whatever its target holds is no translation
    DRAFT = auto()  # no person has confirmed its target
    CONFIRMED = auto()


@dataclass(frozen=True, eq=False)
class Segment:
    """A source text and its target: a segment, or a whole unit that has no segments."""

    holder: Element  # the trans-unit of XLIFF 1.2, or the segment of XLIFF 2
    source: Element
    target: Element | None
    state: State
    is_excluded: bool  # by translate="no"
    is_locked: bool  # by a translation tool, against changes
    trados_records: list[Element]  # the <sdl:seg> elements that hold its state


def languages_of(unit: Element) -> tuple[str, str]:
    """The source and target language that are stated for a unit. One that is not stated is ""."""
    if tag_of(unit) == "unit":
        root = unit.getroottree().getroot()
        source, target = root.get("srcLang", ""), root.get("trgLang", "")
        first_target = unit.find("{*}segment/{*}target")
    else:
        file = next(unit.iterancestors("{*}file"), unit)
        source, target = file.get("source-language", ""), file.get("target-language", "")
        first_target = unit.find("{*}target")
    if not target and first_target is not None:
        target = first_target.get(XML_LANG, "")
    return source, target


def markup_of(unit: Element, earlier: Markup) -> Markup:
    """The original markup that a unit's codes refer to.

    Trados lists it in the file's header, which a streaming reader sees only with the first unit.
    The later units get it as `earlier`.
    """
    if tag_of(unit) == "unit":
        return {data.get("id"): data.text or "" for data in unit.iter("{*}data")}
    header = next(next(unit.iterancestors("{*}file"), unit).iterchildren("{*}header"), None)
    if header is None:
        return earlier
    return {tag.get("id"): tag.findtext("{*}ph", "") for tag in header.iter("{*}tag")}


def segments_of(unit: Element) -> Iterator[Segment]:
    """The segments of a unit of either version, in the order of the source."""
    if tag_of(unit) == "trans-unit":
        yield from _segments_of_version_1(unit)
        return
    suggestions = _machine_suggestions(unit)
    for holder in unit.iterfind("{*}segment"):
        source, target = holder.find("{*}source"), holder.find("{*}target")
        if source is not None:
            state = _stated_state(holder, target, suggestions)
            yield Segment(holder, source, target, state, _is_excluded(holder), False, [])


def _segments_of_version_1(unit: Element) -> Iterator[Segment]:
    whole_source, whole_target = unit.find("{*}source"), unit.find("{*}target")
    records = {each.get("id", ""): each for each in unit.iterfind("{*}seg-defs/{*}seg")}
    sources, targets = segment_marks(unit.find("{*}seg-source")), segment_marks(whole_target)
    sides: list[tuple[Element, Element | None, list[Element]]]
    if _can_be_paired(sources, targets, whole_target):
        target_by_id = {_id_of(mark): mark for mark in targets}
        sides = []
        for mark in sources:
            mid = _id_of(mark)
            sides.append((mark, target_by_id.get(mid), [records[mid]] if mid in records else []))
    elif whole_source is not None:
        sides = [(whole_source, whole_target, list(records.values()))]
    else:
        return
    unit_state = _stated_state(unit, whole_target, _machine_suggestions(unit))
    is_excluded = _is_excluded(unit)
    for source, target, own_records in sides:
        state = _trados_state(own_records, source, target) if records else unit_state
        locks = [*map(unit.get, _TOOL_LOCKS), *(record.get("locked") for record in own_records)]
        is_locked = not _LOCKED.isdisjoint(locks)
        is_own_excluded = is_excluded or source.get("translate") == "no"
        yield Segment(unit, source, target, state, is_own_excluded, is_locked, own_records)


def segment_marks(side: Element | None) -> list[Element]:
    """The mrk elements that cut a seg-source or a target into segments."""
    return [] if side is None else side.findall(".//{*}mrk[@mtype='seg']")


def _id_of(mark: Element) -> str:
    """A segment's id. Trados spells the space in that of a split one, "2 a", here as _x0020_."""
    return mark.get("mid", "").replace("_x0020_", " ")


def _can_be_paired(sources: list[Element], targets: list[Element], whole: Element | None) -> bool:
    """Whether ids tell which segment translates which. Position cannot: a target may reorder."""
    if not sources or not targets:
        return bool(sources) and not plain_text(whole, {})
    source_ids, target_ids = set(map(_id_of, sources)), set(map(_id_of, targets))
    are_unique = len(source_ids) == len(sources) and len(target_ids) == len(targets)
    return are_unique and target_ids <= source_ids


def _is_excluded(holder: Element) -> bool:
    """Whether an element, or the nearest one above it that says, has translate="no"."""
    flags = (element.get("translate") for element in chain([holder], holder.iterancestors()))
    return next(filter(None, flags), "yes") == "no"


def _trados_state(records: list[Element], source: Element, target: Element | None) -> State:
    levels = {record.get("conf") for record in records} or {None}
    if levels <= _TRADOS_CONFIRMED:
        return State.CONFIRMED
    text = plain_text(target, {})
    is_copied_source = levels == {None} and text == plain_text(source, {})
    return State.NEW if is_copied_source or not text else State.DRAFT


def _stated_state(holder: Element, target: Element | None, suggestions: set[str]) -> State:
    """The state that the standard's attributes give, or those of memoQ or Phrase."""
    if target is None:
        return State.NEW
    memoq_status = holder.get(MEMOQ_STATUS)
    if memoq_status == "NotStarted":
        return State.NEW
    if memoq_status:
        return State.CONFIRMED if _MEMOQ_CONFIRMED.search(memoq_status) else State.DRAFT
    if phrase_level := holder.get(PHRASE_CONFIRMED):
        return State.DRAFT if phrase_level in ("0", "false") else State.CONFIRMED

    state = target.get("state") or holder.get("state", "")
    if state in _NEW:
        return State.NEW
    if state.startswith("needs-"):  # review, adaptation or localisation
        return State.DRAFT
    if state in _REVIEWED or holder.get("approved") == "yes":
        return State.CONFIRMED
    details = f"{state} {target.get('state-qualifier', '')} {holder.get('subState', '')}"
    if _MACHINE.search(details) or _UNCHECKED_MATCH.search(details):
        return State.DRAFT
    return State.DRAFT if suggestions and plain_text(target, {}) in suggestions else State.CONFIRMED


def _machine_suggestions(unit: Element) -> set[str]:
    """The machine translations that a unit lists beside its target."""
    texts = set()
    for candidate in unit.iter("{*}alt-trans", "{*}match"):
        labels = (candidate.get(key, "") for key in ("origin", "type", "match-quality", "tool-id"))
        if _MACHINE.search(" ".join(labels)):
            texts.add(plain_text(candidate.find("{*}target"), {}))
    return texts - {""}
