"""Reading the file that `decode.glossary` names. Workers and stored models get its terms."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...data.glossary import read_glossary
from ...infra.storage.artifact import digest_of
from ...model.settings import DecodeSettings
from .schema import non_default


def load_glossary(decode: DecodeSettings, directions: Sequence[tuple[str, str]]) -> DecodeSettings:
    """Return the decoding settings with the glossary file's terms in place of its path."""
    if not isinstance(decode.glossary, str):
        return decode
    return replace(decode, glossary=read_glossary(decode.glossary, directions))


def decode_spec(decode: DecodeSettings) -> dict[str, Any]:
    """Return the non-default decoding settings for a cache key, with a hash for the glossary."""
    terms = {"glossary": digest_of(decode.glossary)} if decode.glossary else {}
    return non_default(decode) | terms
