"""Figures, each with a value for every round: printed as they come, and kept as a table."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path


@dataclass
class Figure:
    what: str
    who: str
    values: list[float | str] = field(default_factory=list)

    def cells(self) -> list[str]:
        if any(isinstance(value, str) for value in self.values):
            middle, spread = "; ".join(dict.fromkeys(map(number, self.values))), ""
        else:
            middle = number(statistics.median(self.values))
            spread = f"{number(min(self.values))} to {number(max(self.values))}"
        rounds = len(self.values)
        return [self.what, self.who, middle, spread if rounds > 1 else "", str(rounds)]


def number(value: float | str) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,.{0 if value >= 1000 else 1 if value >= 10 else 2}f}"


class Results:
    def __init__(self, path: Path | None, **conditions: object) -> None:
        self.path, self.conditions = path, conditions
        self.figures: dict[tuple[str, str], Figure] = {}
        self.trials: list[dict] = []  # what the figures were made from
        self.failures: list[str] = []

    def add(self, what: str, who: str, value: float | str) -> None:
        self.figures.setdefault((what, who), Figure(what, who)).values.append(value)
        print(f"{what}: {who}: {number(value)}", flush=True)
        self.save()

    def fail(self, message: str) -> None:
        self.failures.append(message)
        print(f"FAILED: {message}", flush=True)
        self.save()

    def compare(self, what: str, rounds: list[dict[str, float]], best) -> None:
        """Ours over the peer with the `best` median, round by round, so that drift cancels."""
        peers = {who for each in rounds for who in each} - {"ours"}
        medians = {
            who: statistics.median(each[who] for each in rounds if who in each) for who in peers
        }
        peer = best(medians, key=medians.get, default=None)
        for each in rounds:
            if peer in each and "ours" in each:
                self.add(what, f"ours / {peer}", each["ours"] / each[peer])

    def table(self) -> str:
        order = list(dict.fromkeys(what for what, _ in self.figures))
        figures = sorted(self.figures.values(), key=lambda figure: order.index(figure.what))
        rows = [["Figure", "Of", "Median", "Range", "Rounds"], ["---"] * 5]
        lines = [f"| {' | '.join(row)} |" for row in [*rows, *map(Figure.cells, figures)]]
        notes = [f"- {name}: {value}" for name, value in self.conditions.items()]
        return "\n".join([*lines, "", *notes, *(f"- failed: {each}" for each in self.failures), ""])

    def save(self) -> None:
        if self.path:
            figures = [asdict(figure) for figure in self.figures.values()]
            everything = {"figures": figures, "failures": self.failures, "trials": self.trials}
            self.path.with_suffix(".json").write_text(json.dumps(self.conditions | everything))
            self.path.with_suffix(".md").write_text(self.table())
