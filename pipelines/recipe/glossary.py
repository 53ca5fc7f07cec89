"""`decode.glossary` names a file. Workers, exports and registered models get its terms instead."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...data.glossary import read_glossary
from ...infra.storage.artifact import digest_of
from ...model.settings import DecodeSettings
from .schema import non_default


def load_glossary(decode: DecodeSettings, directions: Sequence[tuple[str, str]]) -> DecodeSettings:
    if not isinstance(decode.glossary, str):
        return decode
    return replace(decode, glossary=read_glossary(decode.glossary, directions))


def decode_spec(decode: DecodeSettings) -> dict[str, Any]:
    """What the settings add to a cache key."""
    terms = {"glossary": digest_of(decode.glossary)} if decode.glossary else {}
    return non_default(decode) | terms
