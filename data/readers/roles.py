"""Find a table's text, and its label or summary, by what such columns are usually called."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..source import DOCUMENTS, LABELS, SUMMARIES, Languages, ReadOptions, Roles
from .columns import (
    HEADER_ROWS,
    Columns,
    Header,
    Positions,
    Row,
    holds_sentences,
    positions_of_column,
    usual_width,
)
from .records import Pair, Skipped, one_line

# Patterns for the labels of each role's column, with the likeliest first.
USUAL_LABELS = {
    "text": "text sentence document article content body review question message comment tweet "
    r"utterance dialogue [\w.]+_text abstract description headline title input source",
    "label": "label labels class category sentiment intent topic tag target output",
    "summary": "summary summaries highlights tldr abstract target headline title output",
}
_MAX_HEADER_WORDS = 2  # in the label of the text's column


def column_finder(file_name: str, options: ReadOptions, sides: Languages) -> Columns:
    """Return the finder of one file's columns: by language, or by role for the other tasks."""
    finder_class = RoleColumns if isinstance(sides, Roles) else Columns
    columns = finder_class(file_name, options.columns, sides)
    if options.columns and len(options.columns) != len(columns.wanted):
        raise columns.unclear_error(f"`columns` must name {' and '.join(columns.wanted)}", ())
    return columns


@dataclass(frozen=True)
class RoleColumns(Columns):
    """Finds a table's text column, and its column of labels or summaries.

    A table of documents has one wanted column, which stands for both sides.
    """

    @property
    def wanted(self) -> tuple[str, ...]:
        """The roles of the wanted columns, such as "text" and "label"."""
        return ("text",) if self.languages == DOCUMENTS else self.languages

    def make_pair(self, source: str, target: str, line: int) -> Pair | Skipped:
        """Return the pair of a text and its label or summary, or the reason to skip the row."""
        return self.make_pair_from_lists([source], [target], line)

    def make_pair_from_lists(
        self, sentences: list[str], answers: list[str], line: int
    ) -> Pair | Skipped:
        """Return the pair of a text's sentences and its answers, or the reason to skip the row.

        An answer is a label or a summary. Several summaries get a line each.
        """
        text = " ".join(sentences)
        answers = [one_line(answer).strip() for answer in answers if answer.strip()]
        if not text.strip():
            return Skipped("empty", line)
        if self.languages == DOCUMENTS:
            return Pair(text.replace("\r\n", "\n"), "", line)
        if not answers:
            return Skipped(f"no_{self.languages.target}", line)
        if len(answers) > 1 and self.languages == LABELS:
            return Skipped("several_labels", line)
        return Pair(one_line(text), "\n".join(answers), line)

    def find(self, labels: Sequence[str]) -> Positions | None:
        """Return the positions of the text and its answer, if these column labels name both."""
        chosen: list[int] = []
        for side, role in enumerate(self.wanted):
            if self.given:
                candidates = positions_of_column(self.given[side], labels)
            else:
                candidates = self._positions_by_usual_label(role, labels)
            free = [position for position in candidates if position not in chosen]
            if not free:
                return None
            chosen.append(free[0])
        return Positions(chosen[0], chosen[-1])

    def find_header(self, rows: Sequence[Row]) -> Header | None:
        """Return the header among a table's first rows, or None if it seems to have none."""
        if not self._given_by_number:
            for row in rows[:HEADER_ROWS]:
                if positions := self.find(row.cells):
                    return Header(row, positions)
        positions = self._positions_without_labels(rows) if rows else None
        if positions and self._starts_with_unknown_header(rows, positions):
            return Header(rows[0], positions)
        return None

    def find_without_header(self, rows: Sequence[Row], width: int) -> Positions:
        """Return the positions of the columns in a table with no header, or raise InputError."""
        if positions := self._positions_without_labels(rows):
            return positions
        raise self.missing_error(rows[0].cells, rows[0].line)

    def _positions_by_usual_label(self, role: str, labels: Sequence[str]) -> list[int]:
        """Return the positions of the labels that are usual for a role, the likeliest first."""
        patterns = USUAL_LABELS[role].split()
        if role == "text" and self.languages == SUMMARIES:
            patterns = [pattern for pattern in patterns if pattern not in ("headline", "title")]
        names = [label.strip().casefold() for label in labels]
        positions = []
        for pattern in patterns:
            positions += [index for index, name in enumerate(names) if re.fullmatch(pattern, name)]
        return positions

    def _starts_with_unknown_header(self, rows: Sequence[Row], positions: Positions) -> bool:
        """Return whether the first row is a header, although it has none of the usual labels.

        Such a header has a short cell above the texts. Above labels, it has a cell that no later
        row repeats. In other tables, all the later texts are longer.
        """
        text_at, answer_at = positions
        first = rows[0].cells
        if len(first) <= max(positions) or len(first[text_at].split()) > _MAX_HEADER_WORDS:
            return False
        later = [row.cells for row in rows[1:] if len(row.cells) > max(positions)]
        if self.languages == LABELS:
            labels = [cells[answer_at] for cells in later]
            return first[answer_at] not in labels and len(set(labels)) < len(labels) / 2
        word_counts = [len(cells[text_at].split()) for cells in later]
        return min(word_counts, default=0) > _MAX_HEADER_WORDS

    def _positions_without_labels(self, rows: Sequence[Row]) -> Positions | None:
        """Return the columns given by number, or else take the longer of just two as the text."""
        width = usual_width(rows)
        if self._given_by_number:
            return self.find([""] * width)
        if self.given or width != 2 or self.languages == DOCUMENTS:
            return None
        full_rows = [row.cells for row in rows if len(row.cells) == width]
        first_size = sum(len(cells[0]) for cells in full_rows)
        second_size = sum(len(cells[1]) for cells in full_rows)
        positions = Positions(0, 1) if first_size >= second_size else Positions(1, 0)
        body = full_rows[1:] or full_rows  # The first row may be a header.
        answers = [cells[positions.target] for cells in body]
        if self.languages == SUMMARIES and not holds_sentences(answers):
            return None  # The shorter column holds ids.
        return positions
