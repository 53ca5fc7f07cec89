"""Filling in the untranslated entries of PO and XLIFF files, and leaving the rest as it is."""

from pathlib import Path

from ... import InputError
from ..readers import InputFile
from ..readers.formats import FORMAT_OF_SUFFIX, UNSUPPORTED
from ..readers.unpack import Document
from .entries import Catalogue, Entry, Translation

__all__ = ["Catalogue", "Entry", "Translation", "open_catalogue"]

MOST_BYTES = 200 << 20  # since a catalogue is held whole
OTHER_STRUCTURES = (
    *(".yaml", ".yml", ".toml", ".ini", ".properties", ".strings", ".resx", ".arb", ".ts"),
    *(".xcstrings", ".stringsdict", ".xaml", ".rc", ".ftl", ".json5", ".html", ".htm"),
    *(".ass", ".ssa", ".odt", ".pptx", ".epub", *UNSUPPORTED),
)


def open_catalogue(name: str, format: str | None, encoding: str) -> Catalogue | None:
    """Open a PO or XLIFF file. Plain lines give None, and any other structured file is refused."""
    document = Document(InputFile(Path(name), name))
    format = format or _format_by_suffix(document.suffix)
    if format == "lines":
        return None
    if format not in ("po", "xliff"):
        raise InputError(
            f"{name}: this is a file of the format {format}, which translating line by "
            "line would garble. Give PO, XLIFF or plain lines, or insist with --format lines."
        )
    if not Path(name).is_file():
        raise InputError(f"{name}: no such file.")
    if Path(name).stat().st_size > MOST_BYTES:
        raise InputError(f"{name}: it is larger than the limit of {MOST_BYTES >> 20} MB. Split it.")
    from .po import PoCatalogue
    from .xliff import XliffCatalogue

    if format == "po":
        return PoCatalogue(document, encoding)
    return XliffCatalogue(document, encoding)


def _format_by_suffix(suffix: str) -> str:
    """Return the name of the format that a file's suffix tells, or "lines" for an unknown one."""
    if suffix in OTHER_STRUCTURES:
        return suffix.removeprefix(".")
    return FORMAT_OF_SUFFIX.get(suffix, "lines")
