"""Find the source and target columns of a table, whatever format its rows came from."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

from ... import InputError
from ..source import Languages
from .languages import OtherLanguages, best_matches, label_language, label_role, side_of
from .records import Pair, Skipped, pair_or_skipped

SAMPLE_ROWS = 200
HEADER_ROWS = 20  # a title and notes may stand above the header

# Ids, scores, dates, and the credits in Anki's third column.
_NOT_A_SENTENCE = re.compile(r"[\d\s.,:/+-]*$|\s*CC[ -]BY", re.IGNORECASE)


class Row(NamedTuple):
    """One row of a table, with the line on which it starts."""

    cells: Sequence[str]
    line: int


class Positions(NamedTuple):
    """The places of the source column and the target column in a row, counted from 0."""

    source: int
    target: int


class Header(NamedTuple):
    """A table's header row, with the places of the wanted columns in it."""

    row: Row
    positions: Positions


@dataclass(frozen=True)
class Columns:
    """Finds the source column and the target column in one file's table of translations."""

    file_name: str
    given: tuple[str | int, ...] | None  # the source's `columns`, by name or counted from 1
    languages: Languages

    @property
    def wanted(self) -> tuple[str, ...]:
        """The words by which messages call the wanted columns."""
        return "source", "target"

    def make_pair(self, source: str, target: str, line: int) -> Pair | Skipped:
        """Return the pair that a row's two cells make, or the reason to skip the row."""
        return pair_or_skipped(source, target, line)

    def find(self, labels: Sequence[str]) -> Positions | None:
        """Return the positions of the source and the target, if these column labels name both."""
        sources = self._candidates(labels, side=0)
        targets = self._candidates(labels, side=1)
        if not sources or not targets or sources == targets:
            return None
        if len(sources) > 1 or len(targets) > 1:
            raise self.unclear_error("more than one column fits a language", labels)
        return Positions(sources[0], targets[0])

    def find_header(self, rows: Sequence[Row]) -> Header | None:
        """Return the header among a table's first rows, or None if no row names both columns."""
        for row in rows[:HEADER_ROWS]:
            positions = self.find(row.cells)
            if positions is None:
                continue
            # Numbers fit any row, so only the first that is wide enough can be their header.
            if self._given_by_number and not self._looks_like_header(row.cells):
                return None
            return Header(row, positions)
        return None

    def find_without_header(self, rows: Sequence[Row], width: int) -> Positions:
        """Return the positions of the two columns in a table that has no header.

        They are those given by number, or else the only two that hold sentences. `width` is the
        usual number of cells in a row. Raises InputError if the columns cannot be told.
        """
        full_rows = [row for row in rows if len(row.cells) == width] or rows
        first = next(filter(has_several_texts, full_rows), full_rows[0])
        positions = self.find(first.cells) if self._given_by_number else None
        if positions:
            return positions
        if self.given or self._looks_like_header(first.cells):
            raise self.missing_error(first.cells, first.line)
        if width == 2:
            return Positions(0, 1)
        by_column = zip(*(row.cells for row in full_rows), strict=False)
        text_columns = [index for index, cells in enumerate(by_column) if holds_sentences(cells)]
        if len(text_columns) != 2:
            raise self.missing_error(first.cells, first.line)
        return Positions(*text_columns)

    def missing_error(self, labels: Iterable[str], line: int | None = None) -> OtherLanguages:
        """Return the error for a table that has these labels and lacks the wanted columns."""
        missing = self.given or self.languages[: len(self.wanted)]
        names = " and ".join(map(str, missing))
        noun = "columns" if " and " in names else "column"
        return OtherLanguages(self._message(f"cannot find the {noun} {names}", labels, line))

    def unclear_error(self, cause: str, labels: Iterable[str]) -> InputError:
        """Return an error that gives a cause, lists the labels, and asks for `columns`."""
        return InputError(self._message(cause, labels, line=None))

    def _message(self, cause: str, labels: Iterable[str], line: int | None) -> str:
        """Return an error's text: the place, the cause, the table's labels and what to set."""
        place = f"{self.file_name}:{line}" if line else self.file_name
        listed = ", ".join(repr(label[:40]) for label in islice(labels, 20))
        contents = f" It has {listed}." if listed else ""
        return (
            f"{place}: {cause}.{contents} Set the source's `columns` to the "
            f"{' and the '.join(self.wanted)}, by name or counted from 1."
        )

    @property
    def _given_by_number(self) -> bool:
        """Whether the user has given the columns, and all of them as numbers."""
        return self.given is not None and all(isinstance(column, int) for column in self.given)

    def _candidates(self, labels: Sequence[str], side: int) -> list[int]:
        """Return the positions of the labels that may name the source (0) or the target (1)."""
        if self.given:
            return positions_of_column(self.given[side], labels)
        tags = [label_language(label, self.languages) for label in labels]
        if by_language := best_matches(tags, self.languages, side):
            return by_language
        # Beside a third language, "source" more likely says where a sentence came from.
        if any(tag and side_of(tag, self.languages) is None for tag in tags):
            return []
        without_language = [index for index, tag in enumerate(tags) if not tag]
        return [index for index in without_language if label_role(labels[index]) == side]

    def _looks_like_header(self, cells: Sequence[str]) -> bool:
        """Return whether a row's cells name languages, or a source and a target."""
        cell_tags = (label_language(cell, self.languages) for cell in cells)
        tags = [tag for tag in cell_tags if tag]
        names_both_roles = {label_role(cell) for cell in cells} >= {0, 1}
        if names_both_roles or len(set(tags)) > 1:
            return True
        # One language named twice is a glossary's entry: English, Englisch.
        return len(tags) == 1 and side_of(tags[0], self.languages) is not None


def positions_of_column(column: str | int, labels: Sequence[str]) -> list[int]:
    """Return the positions among the labels that a column's name or number (from 1) stands for.

    If no label is exactly the name, then case is ignored, and so is a prefix such as `translation.`
    """
    if isinstance(column, int):
        return [column - 1] if 1 <= column <= len(labels) else []
    if column in labels:
        return [index for index, label in enumerate(labels) if label == column]
    wanted = column.strip().casefold()
    names = [label.strip().casefold() for label in labels]
    return [index for index, name in enumerate(names) if wanted in (name, name.rpartition(".")[2])]


def has_several_texts(row: Row) -> bool:
    """Return whether more than one of a row's cells is filled, which is not so in a title."""
    return sum(map(bool, row.cells)) > 1


def holds_sentences(cells: Sequence[str]) -> bool:
    """Return whether over a fifth of a column's filled cells are text, and not ids or dates."""
    filled = [cell for cell in cells if cell.strip()]
    sentences = [cell for cell in filled if not _NOT_A_SENTENCE.match(cell)]
    return len(sentences) > len(filled) / 5


def usual_width(rows: Iterable[Row]) -> int:
    """Return the commonest number of cells in a row. Rows of one cell, such as titles, are out."""
    counts = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(sorted(counts), key=lambda width: counts[width], default=1)


def table_pairs(
    rows: Iterable[Row | Skipped], columns: Columns, *, cells_can_shift: bool
) -> Iterator[Pair | Skipped]:
    """Find a table's header and columns in its first rows, and yield a pair for each other row.

    `cells_can_shift` is for formats in which a stray separator moves the cells after it. A row
    that is too wide or too narrow is then skipped.
    """
    rows = (row for row in rows if isinstance(row, Skipped) or "".join(row.cells).strip())
    first_rows = list(islice(rows, SAMPLE_ROWS))
    rows = chain(first_rows, rows)
    sample = [row for row in first_rows if isinstance(row, Row)]
    if not sample:
        yield from (row for row in rows if isinstance(row, Skipped))
        return
    (header, (source, target)), width = _table_layout(sample, columns)
    last_wanted = max(source, target)
    for row in rows:
        if isinstance(row, Skipped):
            yield row
            continue
        cells, line = row
        if cells == header.cells:
            continue  # Files that were joined repeat their header.
        has_both_cells = len(cells) > last_wanted
        if line < header.line:
            if has_both_cells and cells[source].strip() and cells[target].strip():
                yield Skipped("above_header", line)
        elif cells_can_shift and (len(cells) > width or not has_both_cells):
            yield Skipped("wrong_column_count", line)
        elif has_both_cells:
            yield columns.make_pair(cells[source], cells[target], line)
        else:
            padded = [*cells, *[""] * last_wanted, ""]
            yield pair_or_skipped(padded[source], padded[target], line)


def _table_layout(sample: Sequence[Row], columns: Columns) -> tuple[Header, int]:
    """Return a table's header and the most cells that a row may have, judged by its first rows.

    A table without a header gets an empty one, at line 0.
    """
    width = usual_width(sample)
    header = columns.find_header(sample)
    if header is None:
        return Header(Row((), 0), columns.find_without_header(sample, width)), width
    # Rows may be wider than their header only by all ending in a separator.
    header_width = len(header.row.cells)
    usual_rows = (row for row in sample if len(row.cells) == width)
    has_text_past_header = any(any(row.cells[header_width:]) for row in usual_rows)
    if width < header_width or has_text_past_header:
        return header, header_width
    return header, width
