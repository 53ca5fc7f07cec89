"""The segments of XLIFF 1.2 and 2, and how far each has come. Training and filling in share them.

Trados, memoQ and Phrase keep a segment's state in attributes of their own, which are read too.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from itertools import chain

from .inline_codes import Markup, plain_text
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
    """How far the translation of a segment has come."""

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
    """Return the source and target language that are stated for a unit, with "" for no language."""
    if tag_of(unit) == "unit":
        root = unit.getroottree().getroot()
        source = root.get("srcLang", "")
        target = root.get("trgLang", "")
        first_target = unit.find("{*}segment/{*}target")
    else:
        file = _file_of(unit)
        source = file.get("source-language", "")
        target = file.get("target-language", "")
        first_target = unit.find("{*}target")
    if not target and first_target is not None:
        target = first_target.get(XML_LANG, "")
    return source, target


def _file_of(unit: Element) -> Element:
    """Return the <file> element that holds a unit, or the unit itself if none does."""
    return next(unit.iterancestors("{*}file"), unit)


def markup_of(unit: Element, earlier: Markup) -> Markup:
    """Return the original markup that a unit's inline codes refer to, by its id.

    Trados lists it in the file's header, which a streaming reader sees only with the first unit.
    The later units get it as `earlier`.
    """
    if tag_of(unit) == "unit":
        return {data.get("id"): data.text or "" for data in unit.iter("{*}data")}
    header = next(_file_of(unit).iterchildren("{*}header"), None)
    if header is None:
        return earlier
    return {tag.get("id"): tag.findtext("{*}ph", "") for tag in header.iter("{*}tag")}


def segments_of(unit: Element) -> Iterator[Segment]:
    """Yield the segments of a unit of XLIFF 1.2 or 2, in the order of the source."""
    if tag_of(unit) == "trans-unit":
        yield from _segments_of_version_1(unit)
        return
    suggestions = _machine_suggestions(unit)
    for holder in unit.iterfind("{*}segment"):
        source = holder.find("{*}source")
        target = holder.find("{*}target")
        if source is not None:
            state = _stated_state(holder, target, suggestions)
            is_excluded = _is_excluded(holder)
            yield Segment(
                holder, source, target, state, is_excluded, is_locked=False, trados_records=[]
            )


def _segments_of_version_1(unit: Element) -> Iterator[Segment]:
    """Yield the marked segments of an XLIFF 1.2 trans-unit, or else the whole unit as one."""
    whole_source = unit.find("{*}source")
    whole_target = unit.find("{*}target")
    record_by_id = {record.get("id", ""): record for record in unit.iterfind("{*}seg-defs/{*}seg")}
    source_marks = segment_marks(unit.find("{*}seg-source"))
    target_marks = segment_marks(whole_target)
    unit_state = _stated_state(unit, whole_target, _machine_suggestions(unit))
    is_unit_excluded = _is_excluded(unit)

    def make_segment(source: Element, target: Element | None, records: list[Element]) -> Segment:
        state = _trados_state(records, source, target) if record_by_id else unit_state
        locks = [*map(unit.get, _TOOL_LOCKS), *(record.get("locked") for record in records)]
        is_locked = not _LOCKED.isdisjoint(locks)
        is_excluded = is_unit_excluded or source.get("translate") == "no"
        return Segment(unit, source, target, state, is_excluded, is_locked, records)

    if _can_be_paired(source_marks, target_marks, whole_target):
        target_by_id = {_id_of(mark): mark for mark in target_marks}
        for mark in source_marks:
            mark_id = _id_of(mark)
            records = [record_by_id[mark_id]] if mark_id in record_by_id else []
            yield make_segment(mark, target_by_id.get(mark_id), records)
    elif whole_source is not None:
        yield make_segment(whole_source, whole_target, list(record_by_id.values()))


def segment_marks(side: Element | None) -> list[Element]:
    """Return the <mrk> elements that cut a seg-source or a target into segments."""
    return [] if side is None else side.findall(".//{*}mrk[@mtype='seg']")


def _id_of(mark: Element) -> str:
    """Return the id of a segment's <mrk> element.

    Trados spells the space in the id of a split segment, such as "2 a", as _x0020_ here.
    """
    return mark.get("mid", "").replace("_x0020_", " ")


def _can_be_paired(
    source_marks: list[Element], target_marks: list[Element], whole_target: Element | None
) -> bool:
    """Return whether the marks' ids tell which target segment translates which source segment.

    Their positions cannot tell, since a target may reorder its segments.
    """
    if not source_marks:
        return False
    if not target_marks:
        return not plain_text(whole_target, {})
    source_ids = set(map(_id_of, source_marks))
    target_ids = set(map(_id_of, target_marks))
    are_unique = len(source_ids) == len(source_marks) and len(target_ids) == len(target_marks)
    return are_unique and target_ids <= source_ids


def _is_excluded(holder: Element) -> bool:
    """Return whether an element has translate="no", itself or by inheritance."""
    flags = (element.get("translate") for element in chain([holder], holder.iterancestors()))
    return next(filter(None, flags), "yes") == "no"


def _trados_state(records: list[Element], source: Element, target: Element | None) -> State:
    """Return a segment's state by the confirmation levels in Trados's records of it."""
    levels = {record.get("conf") for record in records} or {None}
    if levels <= _TRADOS_CONFIRMED:
        return State.CONFIRMED
    text = plain_text(target, {})
    is_copied_source = levels == {None} and text == plain_text(source, {})
    return State.NEW if is_copied_source or not text else State.DRAFT


def _stated_state(holder: Element, target: Element | None, suggestions: set[str]) -> State:
    """Return a segment's state by the attributes of the standard, of memoQ or of Phrase.

    A target that equals one of the machine's `suggestions` is a draft, unless it has been reviewed.
    """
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
    """Return the texts of the machine translations that a unit lists beside its target."""
    texts = set()
    for candidate in unit.iter("{*}alt-trans", "{*}match"):
        labels = (candidate.get(key, "") for key in ("origin", "type", "match-quality", "tool-id"))
        if _MACHINE.search(" ".join(labels)):
            texts.add(plain_text(candidate.find("{*}target"), {}))
    return texts - {""}
