"""One entry of `data.train`, `data.valid` or `data.test`: where text is and how to read it."""

import re
from dataclasses import dataclass, fields
from typing import Literal

from .text.sides import DOCUMENTS, LABELS, SUMMARIES, Languages, Roles

__all__ = [
    "DOCUMENTS",
    "LABELS",
    "SUMMARIES",
    "Languages",
    "ReadOptions",
    "Roles",
    "Source",
    "Synthesis",
    "check_steps",
]


def check_steps(steps: tuple[str, ...]) -> None:
    """Raise ValueError unless each step names a function or class in a Python file."""
    for step in steps:
        if not re.fullmatch(r".+\.py:\w+", step):
            raise ValueError(f"steps must look like file.py:name, not {step!r}")


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The options that decide which pairs a file gives, beside its bytes and its name."""

    member: str | tuple[str, str] | None = None
    """What to read inside an archive: a name or a glob, with `{lang}` or one for each side."""
    format: str | None = None
    """The file's format, where its name does not tell."""
    columns: tuple[str | int, ...] | None = None
    """A table's two columns, or its one column of documents, by name or counted from 1."""
    separator: str | None = None
    """What stands between a table's columns, where the rows do not tell."""
    quoted: bool | None = None
    """Whether quotation marks wrap a table's cells, as in CSV, or are part of the text."""
    sheet: str | None = None
    """The sheet to read, where a workbook has several."""
    encoding: str = "utf-8"
    """The text encoding. A byte order mark overrides it."""
    lines: tuple[int, int] | None = None
    """Only `[first, last]` of each file's lines or entries, counted from 1."""
    keep_codes: bool = False
    """Keep the inline codes of TMX and XLIFF, as tags such as `<g1>` to train on."""
    documents: Literal["passages", "lines", "paragraphs", "file"] = "passages"
    """What counts as a document in plain text. A passage is some hundreds of characters."""
    label_until: str | None = None
    """Keep only what stands before this in each label: `:` makes `NUM` of `NUM:date`."""


@dataclass(frozen=True, kw_only=True)
class Synthesis:
    """The settings by which a model supplies the other side of monolingual text."""

    model: str | None = None
    """A `MODEL` that supplies the other side. The source is then lines in the language it reads."""
    model_checksum: str | None = None
    """The SHA-256 that its weights must have. A run's logged `recipe.yaml` gives it."""
    supplies: Literal["source", "target"] | None = None
    """Which side that is: `source` or `target`. Left out: told by the model's languages."""
    beam: int = 4
    """That model's beam."""
    temperature: float = 0.0
    """Above 0, that model samples instead of searching. 1 is its own odds."""
    top_k: int = 0
    """It samples among this many of the likeliest tokens. 0 is all."""
    tag: str | None = None
    """Put before the source side of each pair so made, such as `<bt>`."""


@dataclass(frozen=True, kw_only=True)
class Source(Synthesis, ReadOptions):
    """One source of text in a recipe: its path, how to read it, and its weight in training."""

    path: str | tuple[str, str]
    """A file, glob or address. Two line-aligned files are a pair of paths, or one with `{lang}`."""
    weight: float = 1.0
    """How often each of its pairs is trained on in an epoch, on average."""
    languages: tuple[str, str] | None = None
    """In a multilingual recipe: the two languages that it is for, in the order of its sides."""
    references: tuple[str, ...] = ()
    """Files with further reference translations, line by line, of a validation or test source."""
    held_out: bool = True
    """Whether the validation and test sets may be split off from this training source."""
    steps: tuple[str, ...] = ()
    """Your own cleaning steps for this training source alone, which follow `clean.steps`."""

    def __post_init__(self) -> None:
        if not 0 < self.weight <= 100:
            raise ValueError(f"weight must be above 0 and at most 100, not {self.weight}")
        check_steps(self.steps)
        if self.lines and not 1 <= self.lines[0] <= self.lines[1]:
            raise ValueError(f"lines must be [first, last], from 1, not {list(self.lines)}")
        line_aligned = isinstance(self.path, tuple) or "{lang}" in self.path
        if self.lines and self.references and not (line_aligned or self.member):
            raise ValueError("lines and references go together only for two line-aligned files")
        if self.columns is not None and len(self.columns) not in (1, 2):
            raise ValueError(f"columns must name one or two, not {list(self.columns)}")
        if self.beam < 1 or self.temperature < 0 or self.top_k < 0:
            raise ValueError("beam must be at least 1, and temperature and top_k at least 0")
        if not self.model and self.synthesis != Synthesis():
            raise ValueError(
                "model_checksum, supplies, beam, temperature, top_k and tag need `model`"
            )
        if self.model and line_aligned:
            raise ValueError("path must name text of one language, as `model` supplies the other")
        if self.model and (self.format or self.member or self.columns or self.sheet):
            raise ValueError("a source with `model` is plain lines: no format, member or columns")

    @property
    def gives_held_out(self) -> bool:
        """Whether sets may be split off from this source. A model's text is never scored."""
        return self.held_out and not self.model

    @property
    def synthesis(self) -> Synthesis:
        """This source's settings for having a model supply its other side."""
        return Synthesis(**{key.name: getattr(self, key.name) for key in fields(Synthesis)})

    def further_reference(self, index: int) -> "Source":
        """Return a source whose target side is the file `references[index]`.

        That file is paired with the source side, if that is a file of its own, or else with itself.
        """
        reference = self.references[index]
        if self.member:
            source_side = reference
        elif isinstance(self.path, str):
            source_side = self.path if "{lang}" in self.path else reference
        else:
            source_side = self.path[0]
        return Source(path=(source_side, reference), encoding=self.encoding, lines=self.lines)
