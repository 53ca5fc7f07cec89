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
from .records import Pair, Skipped, entry

SAMPLE_ROWS = 200
HEADER_ROWS = 20  # a title and notes may stand above the header

# Ids, scores, dates, and the credits in Anki's third column.
_NOT_A_SENTENCE = re.compile(r"[\d\s.,:/+-]*$|\s*CC[ -]BY", re.IGNORECASE)


class Row(NamedTuple):
    cells: Sequence[str]
    line: int


@dataclass(frozen=True)
class Columns:
    """The two columns that are wanted from one file."""

    name: str
    given: tuple[str | int, ...] | None
    languages: Languages

    @property
    def wanted(self) -> tuple[str, ...]:
        return "source", "target"

    def entry(self, source: str, target: str, line: int) -> Pair | Skipped:
        return entry(source, target, line)

    def find(self, labels: Sequence[str]) -> tuple[int, int] | None:
        """The positions of the source and the target, if these labels name both."""
        source, target = (self._candidates(labels, side) for side in (0, 1))
        if not source or not target or source == target:
            return None
        if len(source) > 1 or len(target) > 1:
            raise self.unclear("more than one column fits a language", labels)
        return source[0], target[0]

    def header(self, rows: Sequence[Row]) -> tuple[Row, tuple[int, int]] | None:
        for row in rows[:HEADER_ROWS]:
            if (positions := self.find(row.cells)) and (
                not self._numbered or self._looks_like_header(row.cells)
            ):
                return row, positions
            if positions:
                break  # numbers fit any row, so only the first can be their header
        return None

    def without_header(self, rows: Sequence[Row], width: int) -> tuple[int, int]:
        full = [row for row in rows if len(row.cells) == width] or rows
        first = next((row for row in full if sum(map(bool, row.cells)) > 1), full[0])
        if self._numbered and (positions := self.find(first.cells)):
            return positions
        if self.given or self._looks_like_header(first.cells):
            raise self.missing(first.cells, first.line)
        if width == 2:
            return 0, 1
        by_column = zip(*(row.cells for row in full), strict=False)
        texts = [index for index, cells in enumerate(by_column) if holds_sentences(cells)]
        if len(texts) != 2:
            raise self.missing(first.cells, first.line)
        return texts[0], texts[1]

    def missing(self, labels: Iterable[str], line: int | None = None) -> InputError:
        names = " and ".join(map(str, self.given or self.languages[: len(self.wanted)]))
        cause = f"cannot find the column{'s' * (' and ' in names)} {names}"
        return OtherLanguages(*self.unclear(cause, labels, line).args)

    def unclear(self, cause: str, labels: Iterable[str], line: int | None = None) -> InputError:
        shown = ", ".join(repr(label[:40]) for label in islice(labels, 20))
        return InputError(
            f"{self.name}{f':{line}' if line else ''}: {cause}.{shown and f' It has {shown}.'} Set "
            f"the source's `columns` to the {' and the '.join(self.wanted)}, by name or counted "
            "from 1."
        )

    @property
    def _numbered(self) -> bool:
        return self.given is not None and all(isinstance(column, int) for column in self.given)

    def _candidates(self, labels: Sequence[str], side: int) -> list[int]:
        if self.given:
            return self.named(self.given[side], labels)
        tags = [label_language(label, self.languages) for label in labels]
        if found := best_matches(tags, self.languages, side):
            return found
        # Beside a third language, "source" more likely says where a sentence came from.
        if any(tag and side_of(tag, self.languages) is None for tag in tags):
            return []
        return [i for i, label in enumerate(labels) if not tags[i] and label_role(label) == side]

    @staticmethod
    def named(column: str | int, labels: Sequence[str]) -> list[int]:
        if isinstance(column, int):
            return [column - 1] if 1 <= column <= len(labels) else []
        if column in labels:
            return [index for index, label in enumerate(labels) if label == column]
        wanted = column.strip().casefold()
        names = [label.strip().casefold() for label in labels]
        return [at for at, name in enumerate(names) if wanted in (name, name.rpartition(".")[2])]

    def _looks_like_header(self, cells: Sequence[str]) -> bool:
        tags = [tag for cell in cells if (tag := label_language(cell, self.languages))]
        if {label_role(cell) for cell in cells} >= {0, 1} or len(set(tags)) > 1:
            return True
        # One language named twice is a glossary's entry: English, Englisch.
        return len(tags) == 1 and side_of(tags[0], self.languages) is not None


def holds_sentences(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells if cell.strip()]
    return sum(not _NOT_A_SENTENCE.match(cell) for cell in filled) > len(filled) / 5


def usual_width(rows: Iterable[Row]) -> int:
    """The commonest number of cells, titles aside."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(sorted(widths), key=widths.__getitem__, default=1)


def table_pairs(
    rows: Iterable[Row | Skipped], columns: Columns, *, cells_can_shift: bool
) -> Iterator[Pair | Skipped]:
    """Where a stray separator shifts the cells after it, a row that is too wide is skipped."""
    rows = (row for row in rows if isinstance(row, Skipped) or "".join(row.cells).strip())
    start = list(islice(rows, SAMPLE_ROWS))
    sample = [row for row in start if isinstance(row, Row)]
    if not sample:
        yield from (row for row in chain(start, rows) if isinstance(row, Skipped))
        return
    width = usual_width(sample)
    if found := columns.header(sample):
        header, (source, target) = found
        # Rows may be wider than their header only by all ending in a separator.
        surplus = (row.cells[len(header.cells) :] for row in sample if len(row.cells) == width)
        if width < len(header.cells) or any(map(any, surplus)):
            width = len(header.cells)
    else:
        header, (source, target) = Row((), 0), columns.without_header(sample, width)
    for row in chain(start, rows):
        if isinstance(row, Skipped):
            yield row
            continue
        cells, line = row
        if cells == header.cells:
            continue  # files that were joined repeat it
        whole = len(cells) > max(source, target)
        if line < header.line:
            if whole and cells[source].strip() and cells[target].strip():
                yield Skipped("above_header", line)
        elif cells_can_shift and (len(cells) > width or not whole):
            yield Skipped("wrong_column_count", line)
        else:
            yield (
                columns.entry(cells[source], cells[target], line)
                if whole
                else Skipped("untranslated", line)
            )
