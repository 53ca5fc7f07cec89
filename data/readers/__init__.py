"""Read sentence pairs from the files that people have. docs/data.md is the manual."""

from .formats import read_lines, read_one_side, read_pairs, revision
from .records import InputFile, Pair, Skipped
from .text import decode_lines

__all__ = [
    "InputFile",
    "Pair",
    "Skipped",
    "decode_lines",
    "read_lines",
    "read_one_side",
    "read_pairs",
    "revision",
]
