"""The data report: what was kept and dropped of each training source, and why."""

import json
from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from ... import InputError
from ...data.cleaning.rules import SETTINGS
from ...data.shards import EXAMPLE_LENGTH
from .pages import render

Row = dict[str, Any]  # part, rule, count, examples


@dataclass(frozen=True)
class DataReport:
    """The counts of kept and dropped training pairs, by source and by rule, with examples."""

    sources: list[str]
    rows: list[Row]
    histograms: dict[str, list[int]] = field(default_factory=dict)  # pairs by length in tokens
    unit: str = "pair"
    languages: tuple[str, str] = ("", "")
    dropped_file: str = ""  # the path of the Parquet file with all that `clean` dropped

    def after_tokenizing(
        self, dropped: list[Row], histograms: dict[str, list[int]], **_: object
    ) -> Self:
        """Return a copy with the length histograms, and with the pairs that tokenizing dropped."""
        lost_by_part = {row["part"]: row["count"] for row in dropped}
        rows = [dict(row) for row in self.rows]
        for row in rows:
            if row["rule"] == "kept":
                row["count"] -= lost_by_part.get(row["part"], 0)
        return replace(self, rows=rows + dropped, histograms=histograms)

    @property
    def kept(self) -> int:
        """The number of pairs that are kept for training, over all sources."""
        return sum(row["count"] for row in self.rows if row["rule"] == "kept")

    @property
    def dropped(self) -> Counter[str]:
        """The number of pairs that each rule dropped. Split-off pairs do not count."""
        counts: Counter[str] = Counter()
        for row in self.rows:
            if row["rule"] not in ("kept", "split_off"):
                counts[row["rule"]] += row["count"]
        return counts

    def warning(self) -> str | None:
        """Return a warning if more pairs were dropped than kept, and None otherwise."""
        lost = self.dropped.total()
        if lost <= self.kept:
            return None
        share = f"{lost:,} of {lost + self.kept:,} {self.unit}s"
        return f"MOST OF THE TRAINING TEXT WAS DROPPED: {share}. {self._main_cause()}"

    def nothing_left(self) -> InputError:
        """Build the error for a corpus of which cleaning left nothing, with the main cause."""
        return InputError(f"No training {self.unit} is left. {self._main_cause()}".strip())

    def _main_cause(self) -> str:
        """Return a sentence on the rule that dropped most, with an example and its setting."""
        if not self.dropped:
            return "`attnflow inspect` shows what is read."
        rule, count = self.dropped.most_common(1)[0]
        row = next(row for row in self.rows if row["rule"] == rule)
        place = f"{self.sources[row['part']]}:{row['examples'][0]['line']}"
        advice = f" The setting for it is {SETTINGS[rule]}." if rule in SETTINGS else ""
        return f"The rule `{rule}` took {count:,}, such as {place}.{advice}"

    @staticmethod
    def excerpt(text: str) -> str:
        """Return one side of an example, with an ellipsis if only its start was kept."""
        return f"{text}…" if len(text) >= EXAMPLE_LENGTH else text

    def files(self) -> dict[str, str]:
        """Return the report as an HTML page and as JSON, by their paths among a run's artifacts."""
        return {
            "data/report.html": render("data.html", report=self, keys=SETTINGS),
            "data/report.json": json.dumps(asdict(self), indent=1, ensure_ascii=False),
        }
