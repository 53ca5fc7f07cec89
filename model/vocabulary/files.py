"""A tokenizer's files, as one string of bytes."""

import io
from collections.abc import Mapping
from zipfile import ZipFile, ZipInfo

FILE = "sentencepiece.model"
PAIRED_FILES = ("source.spm", "target.spm", "vocab.json")  # of a Marian model
_ZIP = b"PK\x03\x04"  # no SentencePiece model begins so


def pack(files: Mapping[str, bytes]) -> bytes:
    """The vocabulary among these files, as the one string of bytes that is passed around.

    A tokenizer for `transformers` is all of them.
    """
    if FILE in files and "tokenizer_config.json" not in files:
        return files[FILE]
    packed = io.BytesIO()
    with ZipFile(packed, "w") as archive:
        for name in PAIRED_FILES if PAIRED_FILES[0] in files else sorted(files):
            archive.writestr(ZipInfo(name), files[name])  # undated, so always the same bytes
    return packed.getvalue()


def unpack(serialized: bytes) -> dict[str, bytes]:
    if is_plain(serialized):
        return {FILE: serialized}
    with ZipFile(io.BytesIO(serialized)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def is_plain(serialized: bytes) -> bool:
    """Whether it is one SentencePiece model."""
    return not serialized.startswith(_ZIP)


def is_paired(serialized: bytes) -> bool:
    return PAIRED_FILES[0] in unpack(serialized)
