"""A description that both we and people write to. What a person wrote is never erased.

It ends with a comment, which MLflow does not display, that holds a hash of each line of ours. Any
other line is a person's, and so is one of ours that they have edited.
"""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING
from zlib import crc32

if TYPE_CHECKING:
    from mlflow import MlflowClient

MARKER = re.compile(r"<!-- attnflow ([0-9a-f ]*) -->")
# Three tags of a run:
NOTE = "mlflow.note.content"  # its description, which a person's stale copy may replace
OUR_TEXT = "mlflow.note.attnflow"  # our part of that; MLflow's UI hides a tag with this prefix
STANDING = "champion.standing"  # the latest decision about its version, as "Title. Reason."
LONGEST_NOTE = 8000  # MLflow's limit


def describe_run(client: "MlflowClient", run_id: str, tags: Mapping[str, str]) -> None:
    """Put our text and its version's standing into the description of the run with these tags.

    Nothing is written if that is up to date, or if people's text leaves no room.
    """
    if OUR_TEXT not in tags and STANDING not in tags:
        return
    ours = tags.get(OUR_TEXT)
    if ours is None:  # An earlier release kept its text in the description alone.
        ours = _our_lines(tags.get(NOTE, "")) or tags.get("mlflow.runName", run_id)
        client.set_tag(run_id, OUR_TEXT, ours)
    if STANDING in tags:
        title, _, reason = tags[STANDING].partition(". ")
        opening, _, rest = ours.partition("\n\n")
        news = "" if reason in rest else f"As it stands: {reason}\n\n"
        ours = f"{title} · {opening}\n\n{news}{rest}".rstrip()
    note = rewritten(tags.get(NOTE, ""), ours)
    if note != tags.get(NOTE) and len(note) <= LONGEST_NOTE:
        client.set_tag(run_id, NOTE, note)


def rewritten(note: str, ours: str) -> str:
    """Return an MLflow description with attnflow's earlier lines replaced by the text `ours`.

    The lines that a person wrote stay above or below it, where they were.
    """
    above, below, marker = _take_apart(note, ours)
    return _paragraphs(above, ours, below, marker)


def on_top(note: str, ours: str) -> str:
    """Return a description that opens with the text `ours`, in place of our earlier lines."""
    above, below, marker = _take_apart(note, ours)
    return _paragraphs(ours, above, below, marker)


def _take_apart(note: str, ours: str) -> tuple[str, str, str]:
    """Return the people's text above and below our first line, and the marker for `ours`."""
    hashes = [_hash(line) for line in ours.splitlines() if line.strip()]
    our_hashes = set(hashes)
    for listed in MARKER.findall(note):
        our_hashes.update(listed.split())
    above: list[str] = []
    below: list[str] = []
    side = above
    for line in MARKER.sub("", note).splitlines():
        if line.strip() and _hash(line) in our_hashes:
            side = below
        else:
            side.append(line)
    return "\n".join(above), "\n".join(below), f"<!-- attnflow {' '.join(hashes)} -->"


def _our_lines(note: str) -> str:
    """Return the paragraphs of a description that its marker lists as ours."""
    hashes = " ".join(MARKER.findall(note)).split()
    paragraphs = (
        "\n".join(line for line in paragraph.splitlines() if _hash(line) in hashes)
        for paragraph in note.split("\n\n")
    )
    return _paragraphs(*paragraphs)


def _paragraphs(*parts: str) -> str:
    """Join the parts that are not empty, with one blank line between them."""
    return "\n\n".join(filter(None, (part.strip("\n") for part in parts)))


def _hash(line: str) -> str:
    """Return the CRC-32 of a line, as eight hexadecimal digits."""
    return f"{crc32(line.encode(errors='replace')):08x}"
