"""From what a recipe names to files: globs, catalogues, a mirror and downloads."""

from .address import Part, is_address
from .checksums import check_checksums, pinned, verify
from .download import fetch, version_of
from .locating import locate

__all__ = [
    "Part",
    "check_checksums",
    "fetch",
    "is_address",
    "locate",
    "pinned",
    "verify",
    "version_of",
]
