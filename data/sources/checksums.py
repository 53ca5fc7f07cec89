"""Checking a file against a published checksum."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from ... import InputError
from .address import is_address, path_of, shown

HEX_DIGITS = {"md5": 32, "sha1": 40, "sha256": 64, "sha512": 128}


def parse(checksum: str) -> tuple[str, str]:
    """Split `md5:...`, `sha256:...` or a bare SHA-256 into its algorithm and its digest."""
    algorithm, _, digest = checksum.lower().rpartition(":")
    algorithm = algorithm or "sha256"
    if len(digest) != HEX_DIGITS.get(algorithm) or not re.fullmatch("[0-9a-f]+", digest):
        raise InputError(
            f"{checksum!r} is not a checksum. Give the 64 hexadecimal digits of a SHA-256, "
            f"or a digest after its kind ({', '.join(HEX_DIGITS)}) and a colon."
        )
    return algorithm, digest


def mismatch(path: Path, checksum: str) -> str | None:
    """Return a phrase that says how a file differs from its checksum, or None if it does not."""
    algorithm, expected = parse(checksum)
    with path.open("rb") as file:
        actual = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
    if actual.hexdigest() == expected:
        return None
    return f"its {algorithm} checksum is {actual.hexdigest()}, not {expected}"


def verify(path: Path, checksum: str) -> None:
    """Raise InputError unless the local file has this checksum."""
    if difference := mismatch(path, checksum):
        raise InputError(
            f"{path}: {difference}. It is damaged, or another file of the same name. "
            "Replace it or correct data.checksums. A mirror's copy is downloaded if you remove it."
        )


def pinned(location: str, checksums: Mapping[str, str]) -> str | None:
    """Return the checksum that `data.checksums` gives for an address or a local file, if any.

    A key that is the bare file name comes before one that is the whole location.
    """
    if not is_address(location):
        return checksums.get(Path(location).name) or checksums.get(location)
    return checksums.get(PurePosixPath(path_of(location)).name) or checksums.get(shown(location))


def check_checksums(checksums: Mapping[str, str]) -> None:
    """Raise InputError for a checksum that is malformed, or whose key is the path of no file."""
    for key, checksum in checksums.items():
        try:
            parse(checksum)
        except InputError as error:
            raise InputError(f"data.checksums: {key}: {error}") from None
        if Path(key).is_absolute() and not Path(key).is_file():
            raise InputError(f"data.checksums: {key} is not a file.")
