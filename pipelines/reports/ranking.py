"""What a sweep's table allows one to conclude. The terminal, MLflow and the report all say this."""

from collections.abc import Sequence
from typing import Any

from ...model.metrics.names import METRICS, headline
from ..console.terminal import plural

Row = dict[str, Any]  # a variant, as `attnflow sweep --json` gives it


def main_score(rows: Sequence[Row]) -> str:
    return next((headline(row["scores"]["valid"]) for row in rows if row["scores"]), "bleu")


def valid_score(row: Row) -> str:
    """Such as "valid BLEU 27.31"."""
    metric = METRICS[main := main_score([row])]
    return f"valid {metric.title} {metric.written(row['scores']['valid'][main]['mean'])}"


def caveat(rows: Sequence[Row]) -> str | None:
    if len({(row["valid_text"], row["signature"]) for row in rows if row["scores"]}) > 1:
        return "The variants were scored on different text, or in different ways: do not rank them."
    return None


def leaders(rows: Sequence[Row]) -> list[Row]:
    """Of rows that are in order, those whose score is written as the first one's is."""
    scored = [] if caveat(rows) else [row for row in rows if row["scores"]]
    return [row for row in scored if valid_score(row) == valid_score(scored[0])]


def verdict(rows: Sequence[Row]) -> str:
    best, unscored = leaders(rows), sum(not row["scores"] for row in rows)
    total = plural(len(rows), "variant") + f", {unscored} without a score" * bool(unscored)
    if not best:
        return f"Not ranked: {total}." + " Their scores do not compare." * bool(caveat(rows))
    names = ", ".join(row["name"] for row in best)
    return f"{'A tie among' if best[1:] else 'Best of'} {total}: {names}, {valid_score(best[0])}."
