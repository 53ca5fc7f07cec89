"""The data report: what was kept and dropped of each training source, and why."""

import json
from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from ... import InputError
from ...data.cleaning.rules import SETTINGS
from ...infra.tracking.tracker import Tracker
from .pages import render

Row = dict[str, Any]  # part, rule, count, examples


@dataclass(frozen=True)
class DataReport:
    sources: list[str]
    rows: list[Row]
    histograms: dict[str, list[int]] = field(default_factory=dict)  # pairs by length in tokens
    unit: str = "pair"
    languages: tuple[str, str] = ("", "")

    def after_tokenizing(
        self, dropped: list[Row], histograms: dict[str, list[int]], **_: object
    ) -> Self:
        lost = {row["part"]: row["count"] for row in dropped}
        rows = [
            row | {"count": row["count"] - lost.get(row["part"], 0)}
            if row["rule"] == "kept"
            else row
            for row in self.rows
        ]
        return replace(self, rows=rows + dropped, histograms=histograms)

    @property
    def kept(self) -> int:
        return sum(row["count"] for row in self.rows if row["rule"] == "kept")

    @property
    def dropped(self) -> Counter[str]:
        counts = Counter[str]()
        for row in self.rows:
            if row["rule"] not in ("kept", "split_off"):
                counts[row["rule"]] += row["count"]
        return counts

    def warning(self) -> str | None:
        lost = self.dropped.total()
        if lost <= self.kept:
            return None
        share = f"{lost:,} of {lost + self.kept:,} {self.unit}s"
        return f"MOST OF THE TRAINING TEXT WAS DROPPED: {share}. {self._main_cause()}"

    def nothing_left(self) -> InputError:
        return InputError(f"No training {self.unit} is left. {self._main_cause()}".strip())

    def _main_cause(self) -> str:
        if not self.dropped:
            return "`attnflow inspect` shows what is read."
        ((rule, count),) = self.dropped.most_common(1)
        row = next(row for row in self.rows if row["rule"] == rule)
        place = f"{self.sources[row['part']]}:{row['examples'][0]['line']}"
        mend = f" The setting for it is {SETTINGS[rule]}." if rule in SETTINGS else ""
        return f"The rule `{rule}` took {count:,}, such as {place}.{mend}"

    def log(self, tracker: Tracker) -> None:
        tracker.text("data/report.html", render("data.html", report=self, keys=SETTINGS))
        tracker.text("data/report.json", json.dumps(asdict(self), indent=1, ensure_ascii=False))
