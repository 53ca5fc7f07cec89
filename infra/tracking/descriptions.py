"""A description that both we and people write to. What a person wrote is never erased.

It ends with a comment, which MLflow does not display, that holds a hash of each line of ours. Any
other line is a person's, and so is one of ours that they have edited.
"""

import re
from zlib import crc32

MARKER = re.compile(r"<!-- attnflow ([0-9a-f ]*) -->")


def rewritten(note: str, ours: str) -> str:
    """Return an MLflow description with attnflow's earlier lines replaced by the text `ours`.

    The lines that a person wrote stay above or below it, where they were.
    """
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
    marker = f"<!-- attnflow {' '.join(hashes)} -->"
    parts = "\n".join(above).strip("\n"), ours, "\n".join(below).strip("\n"), marker
    return "\n\n".join(part for part in parts if part)


def _hash(line: str) -> str:
    """Return the CRC-32 of a line, as eight hexadecimal digits."""
    return f"{crc32(line.encode(errors='replace')):08x}"
