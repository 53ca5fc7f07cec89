"""What a sweep's table allows one to conclude. The terminal, MLflow and the report all say this."""

from collections.abc import Sequence
from typing import Any

from ...model.metrics.names import metric_for
from ..console.terminal import plural

Row = dict[str, Any]  # a variant, as `attnflow sweep --json` gives it


def main_score(rows: Sequence[Row]) -> str:
    """Return the key of the metric that ranks a sweep's variants, or BLEU's if none has scores."""
    keys = (key for row in rows for key in row["scores"].get("valid", ()))
    return next(keys, "bleu")  # A row has its main score first.


def valid_score(row: Row) -> str:
    """Format a variant's main validation score, the mean of its seeds, as "valid BLEU 27.31"."""
    metric = metric_for(main_score([row]))
    mean = row["scores"]["valid"][metric.key]["mean"]
    return f"valid {metric.title} {metric.written(mean)}"


def caveat(rows: Sequence[Row]) -> str | None:
    """Return a warning if the variants' scores cannot be compared, or None if they can."""
    if len({(row["valid_text"], row["signature"]) for row in rows if row["scores"]}) > 1:
        return "The variants were scored on different text, or in different ways: do not rank them."
    return None


def leaders(rows: Sequence[Row]) -> list[Row]:
    """Return the best of these ranked variants, with any whose score is written the same."""
    if caveat(rows):
        return []
    scored = [row for row in rows if row["scores"]]
    return [row for row in scored if valid_score(row) == valid_score(scored[0])]


def verdict(rows: Sequence[Row]) -> str:
    """Return the sentence that says which of a sweep's variants is best, or that none is ranked."""
    total = plural(len(rows), "variant")
    if unscored := sum(not row["scores"] for row in rows):
        total += f", {unscored} without a score"
    if caveat(rows):
        return f"Not ranked: {total}. Their scores do not compare."
    best = leaders(rows)
    if not best:
        return f"Not ranked: {total}."
    *others, last = (row["name"] for row in best)
    winner = f"a tie between {', '.join(others)} and {last}" if others else last
    return f"Best of {total}: {winner}, {valid_score(best[0])}."
