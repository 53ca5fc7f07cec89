"""Locations: what kind they are, and how to name them in a message."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any
from urllib.parse import unquote

from ..source import ReadOptions

WEB = ("http", "https")
SCHEMES = (*WEB, "s3", "hf", "opus", "sacrebleu", "synthetic")
WITHIN_TEXT = re.compile(r"""\w+://(?:(?!,\s*\w+://|, )[^\s"])+""")


@dataclass(frozen=True)
class Part:
    """One file, or one pair of files, that a source names, with the options for reading it."""

    locations: tuple[str, ...]
    """One file that holds both sides, or the source side and the target side."""
    options: ReadOptions
    checksum: str | None = None
    """What a catalogue publishes for a single location, such as `md5:...`."""
    addresses: tuple[str, ...] = field(default=(), compare=False)
    """The locations as they were before a mirror's copies took their places."""


def scheme_of(location: str) -> str | None:
    """Return what stands before `://` in a location, in lower case, or None for a local path."""
    match = re.match(r"([a-z][a-z0-9+.-]*)://", location, re.IGNORECASE)
    return match[1].lower() if match else None


def is_address(location: str) -> bool:
    """Return whether a location has a scheme that can be fetched, and so is no local path."""
    return scheme_of(location) in SCHEMES


def shown(location: str) -> str:
    """Return a location as it may be shown or logged: without credentials or a signed query."""
    scheme = scheme_of(location)
    if scheme in WEB:
        without_query = re.split(r"[?#]", location)[0]
        return re.sub(r"(?<=://)[^/]*@", "", without_query, count=1)
    if scheme in (None, "hf"):  # In an hf:// address, @ introduces the revision.
        return location
    # The secret in `s3://key:secret@bucket` may hold a slash.
    return re.sub(r"(?<=://)[^/:]*:[^@]*@", "", location, count=1)


def without_secrets(value: Any, show: Callable[[str], str] = shown) -> Any:
    """Return a copy of plain data, such as a recipe, with the secrets taken out of its addresses.

    `show` rewrites each address. The value under a key `description` is left as it is.
    """
    if isinstance(value, dict):
        return {
            without_secrets(key, show): (
                item if key == "description" else without_secrets(item, show)
            )
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [without_secrets(item, show) for item in value]
    if not isinstance(value, str):
        return value
    if scheme_of(value):
        return show(value)
    return WITHIN_TEXT.sub(lambda address: show(address[0]), value)


def path_of(address: str) -> str:
    """Return an address without its scheme and secrets: its host or bucket, and its path."""
    path = shown(address).partition("://")[2]
    return unquote(path) if scheme_of(address) in WEB else path


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the nearest known name, or "" if none is near."""
    nearest = get_close_matches(name, sorted(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""
