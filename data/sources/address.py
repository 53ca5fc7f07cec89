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
    """One thing to read."""

    locations: tuple[str, ...]
    """One file that holds both sides, or the source side and the target side."""
    options: ReadOptions
    checksum: str | None = None
    """What a catalogue publishes for a single location, such as `md5:...`."""
    addresses: tuple[str, ...] = field(default=(), compare=False)
    """The locations as they were before a mirror's copies took their places."""


def scheme_of(location: str) -> str | None:
    """What stands before `://`, or None for a local path."""
    match = re.match(r"([a-z][a-z0-9+.-]*)://", location, re.IGNORECASE)
    return match[1].lower() if match else None


def is_address(location: str) -> bool:
    """Whether a location is fetched, and so is not a local path."""
    return scheme_of(location) in SCHEMES


def shown(location: str) -> str:
    """A location without its credentials and query, which may hold a signature."""
    if scheme_of(location) in WEB:
        return re.sub(r"(?<=://)[^/]*@", "", re.split(r"[?#]", location)[0], count=1)
    if scheme_of(location) in (None, "hf"):
        return location
    # The secret in `s3://key:secret@bucket` may hold a slash.
    return re.sub(r"(?<=://)[^/:]*:[^@]*@", "", location, count=1)


def without_secrets(value: Any, show: Callable[[str], str] = shown) -> Any:
    """Plain data, such as a recipe or a command, with `show` applied to every address in it."""
    if isinstance(value, dict):
        return {k: v if k == "description" else without_secrets(v, show) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [without_secrets(each, show) for each in value]
    if not isinstance(value, str):
        return value
    return show(value) if scheme_of(value) else WITHIN_TEXT.sub(lambda at: show(at[0]), value)


def path_of(address: str) -> str:
    """An address without its scheme, as folders and a file name."""
    path = shown(address).partition("://")[2]
    return unquote(path) if scheme_of(address) in WEB else path


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing if none is near."""
    nearest = get_close_matches(name, sorted(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""
