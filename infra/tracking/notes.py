"""A description that both we and people write to. What a person wrote is never erased.

It ends with a comment, which MLflow does not display, that holds a hash of each line of ours. Any
other line is a person's, and so is one of ours that they have edited.
"""

import re
from zlib import crc32

MARKER = re.compile(r"<!-- attnflow ([0-9a-f ]*) -->")


def rewritten(note: str, ours: str) -> str:
    """The note with our lines replaced. Those of a person stay above or below them."""
    hashes = [_hash(line) for line in ours.splitlines() if line.strip()]
    known = {*hashes, *" ".join(MARKER.findall(note)).split()}
    above, below = list[str](), list[str]()
    side = above
    for line in MARKER.sub("", note).splitlines():
        if line.strip() and _hash(line) in known:
            side = below
        else:
            side.append(line)
    marker = f"<!-- attnflow {' '.join(hashes)} -->"
    parts = "\n".join(above).strip("\n"), ours, "\n".join(below).strip("\n"), marker
    return "\n\n".join(filter(None, parts))


def _hash(line: str) -> str:
    return f"{crc32(line.encode(errors='replace')):08x}"
