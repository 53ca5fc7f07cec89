"""Find a table's text, and its label or summary, by what such columns are usually called."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..source import DOCUMENTS, LABELS, SUMMARIES, Languages, ReadOptions, Roles
from .columns import HEADER_ROWS, Columns, Row, holds_sentences, usual_width
from .records import Pair, Skipped, one_line

NAMES = {  # the likeliest first
    "text": "text sentence document article content body review question message comment tweet "
    r"utterance dialogue [\w.]+_text abstract description headline title input source",
    "label": "label labels class category sentiment intent topic tag target output",
    "summary": "summary summaries highlights tldr abstract target headline title output",
}


def columns_of(name: str, options: ReadOptions, sides: Languages) -> Columns:
    columns = (RoleColumns if isinstance(sides, Roles) else Columns)(name, options.columns, sides)
    if options.columns and len(options.columns) != len(columns.wanted):
        raise columns.unclear(f"`columns` must name {' and '.join(columns.wanted)}", ())
    return columns


@dataclass(frozen=True)
class RoleColumns(Columns):
    """A document's one column stands for both sides."""

    @property
    def wanted(self) -> tuple[str, ...]:
        return ("text",) if self.languages == DOCUMENTS else self.languages

    def find(self, labels: Sequence[str]) -> tuple[int, int] | None:
        found: list[int] = []
        for side, role in enumerate(self.wanted):
            places = (
                self.named(self.given[side], labels) if self.given else self._usual(role, labels)
            )
            if (place := next((at for at in places if at not in found), None)) is None:
                return None
            found.append(place)
        return found[0], found[-1]

    def _usual(self, role: str, labels: Sequence[str]) -> list[int]:
        names, plain = NAMES[role].split(), [label.strip().casefold() for label in labels]
        if role == "text" and self.languages == SUMMARIES:
            names = [name for name in names if name not in ("headline", "title")]
        return [at for name in names for at, label in enumerate(plain) if re.fullmatch(name, label)]

    def header(self, rows: Sequence[Row]) -> tuple[Row, tuple[int, int]] | None:
        for row in () if self._numbered else rows[:HEADER_ROWS]:
            if positions := self.find(row.cells):
                return row, positions
        if not rows or not (positions := self._unnamed(rows)):
            return None
        # A header of other words than ours has short cells, whose second no later row repeats.
        (first, *others), (text, answer) = rows, positions
        if len(first.cells) <= max(positions) or len(first.cells[text].split()) > 2:
            return None
        later = [row.cells for row in others if len(row.cells) > max(positions)]
        if self.languages == LABELS:
            labels = [cells[answer] for cells in later]
            is_header = first.cells[answer] not in labels and len(set(labels)) < len(labels) / 2
        else:
            is_header = bool(later) and all(len(cells[text].split()) > 2 for cells in later)
        return (first, positions) if is_header else None

    def without_header(self, rows: Sequence[Row], width: int) -> tuple[int, int]:
        if positions := self._unnamed(rows):
            return positions
        raise self.missing(rows[0].cells, rows[0].line)

    def _unnamed(self, rows: Sequence[Row]) -> tuple[int, int] | None:
        """By number, or else the longer of two columns is the text."""
        width = usual_width(rows)
        if self._numbered:
            return self.find([""] * width)
        if self.given or width != 2 or self.languages == DOCUMENTS:
            return None
        full = [row.cells for row in rows if len(row.cells) == width]
        sizes = [sum(map(len, column)) for column in zip(*full, strict=True)]
        order = sorted(range(len(sizes)), key=lambda column: -sizes[column])
        shorter = [cells[order[1]] for cells in full[1:] or full]  # the first may be a header
        is_an_id = self.languages == SUMMARIES and not holds_sentences(shorter)
        return None if is_an_id else (order[0], order[1])

    def entry(self, source: str, target: str, line: int) -> Pair | Skipped:
        return self.listed_entry([source], [target], line)

    def listed_entry(self, texts: list[str], answers: list[str], line: int) -> Pair | Skipped:
        """A text may come as a list of sentences. Several summaries get a line each."""
        text = " ".join(texts)
        answers = [one_line(each).strip() for each in answers if each.strip()]
        if not text.strip():
            return Skipped("empty", line)
        if self.languages == DOCUMENTS:
            return Pair(text.replace("\r\n", "\n"), "", line)
        if not answers:
            return Skipped(f"no_{self.languages.target}", line)
        if len(answers) > 1 and self.languages == LABELS:
            return Skipped("several_labels", line)
        return Pair(one_line(text), "\n".join(answers), line)
