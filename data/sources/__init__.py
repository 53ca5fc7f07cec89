"""Find and fetch the files that a recipe names, through globs, catalogues and a mirror."""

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
