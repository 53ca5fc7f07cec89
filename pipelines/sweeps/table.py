"""The one table and the one plot with which a sweep ends."""

import json
import math
import statistics
from collections.abc import Sequence
from typing import Any

from ...data.sources.address import without_secrets
from ...infra.tracking.tracker import Point, Tracker
from ...model.metrics.names import METRICS, Metric, headline, leading
from ..recipe.schema import Recipe
from ..records.record import Record
from ..reports.presentation import link_of
from ..reports.ranking import Row, caveat, leaders, main_score, verdict
from .plan import Trial


def table_of(recipe: Recipe, trials: Sequence[Trial], records: Sequence[Record]) -> list[Row]:
    """The variants, best first by the mean of their main validation score, if those compare."""
    rows: list[Row] = []
    for variant, changes in recipe.sweep.expanded().items():
        runs = [(t, r) for t, r in zip(trials, records, strict=True) if t.variant == variant]
        done = [record for _, record in runs if record.state == "finished"]
        scores = {
            name: {key: _spread([r.scores[name][key] for r in done]) for key in leading(first)}
            for name, first in (done[0].scores.items() if done else ())
        }
        facts = [record.stages["train"].facts for record in done]
        losses = [each["valid_loss"] for each in facts if not recipe.as_task().has_labels]
        rows.append(
            {
                "name": variant,
                "changes": without_secrets(changes),
                "scores": scores,
                "perplexity": _spread([math.exp(min(loss, 700)) for loss in losses]),
                "parameters": facts[0]["parameters"] if facts else None,
                "valid_text": done[0].stages["clean"].facts["valid_text"] if done else None,
                "signature": done[0].scores["valid"]["signature"] if done else None,
                "published": recipe.sweep.published.get(variant, {}),
                "runs": [_described(trial, record) for trial, record in runs],
            }
        )
    main = main_score(rows)
    scored = [row for row in rows if row["scores"]]
    if not caveat(rows):
        scored.sort(key=lambda row: -METRICS[main].sign * row["scores"]["valid"][main]["mean"])
    return scored + [row for row in rows if not row["scores"]]


def _spread(values: list[float]) -> dict[str, Any] | None:
    """Over the seeds. One seed has no standard deviation."""
    deviation = statistics.stdev(values) if len(values) > 1 else None
    return {"mean": statistics.mean(values), "sd": deviation, "values": values} if values else None


def _described(trial: Trial, record: Record) -> dict[str, Any]:
    state = "not begun" if record.state == "running" else record.state
    facts = {"name": record.name, "run_id": record.run_id, "state": state, "cause": record.cause}
    valid = record.scores["valid"] if state == "finished" else None
    return {"seed": trial.recipe.train.seed, **facts, "score": valid and valid[headline(valid)]}


def cells(rows: Sequence[Row]) -> list[list[str]]:
    """The table as text, with its heading first."""
    sets = list(dict.fromkeys(name for row in rows for name in row["scores"]))
    theirs = list(dict.fromkeys(name for row in rows for name in row["published"]))
    metric = METRICS[main := main_score(rows)]
    ours = [f"{name} {metric.title}" for name in sets]
    table = [["Variant", "Runs", *ours, "Perplexity", "Parameters", *theirs]]
    for row in rows:
        done = sum(run["state"] == "finished" for run in row["runs"])
        table.append(
            [
                row["name"],
                str(done) if done == len(row["runs"]) else f"{done} of {len(row['runs'])}",
                *(_figure(row["scores"].get(name, {}).get(main), metric) for name in sets),
                _figure(row["perplexity"], METRICS["perplexity"]),
                f"{row['parameters'] / 1e6:.3g}M" if done else "",
                *(str(row["published"].get(name, "")) for name in theirs),
            ]
        )
    if not any(row["perplexity"] for row in rows):
        return [[*line[: 2 + len(sets)], *line[3 + len(sets) :]] for line in table]
    return table


def _figure(spread: dict[str, Any] | None, metric: Metric) -> str:
    if spread is None:
        return ""
    return " ± ".join(metric.written(spread[k]) for k in ("mean", "sd") if spread[k] is not None)


def log_table(record: Record, tracker: Tracker, rows: list[Row]) -> None:
    from ..reports.pages import render
    from ..reports.plots import Dot, dots

    record.variants = rows
    title, decimals = (
        METRICS[main := main_score(rows)].title,
        METRICS[main := main_score(rows)].decimals,
    )
    valid = {row["name"]: row["scores"]["valid"][main] for row in rows if row["scores"]}
    points = [Dot(name, s["mean"], s["sd"] or 0, s["values"]) for name, s in valid.items()]
    page = render(
        "sweep.html",
        record=record,
        figure=METRICS[main],
        table=cells(rows),
        plot=dots(f"Validation {title}: mean, deviation, and each seed", points, decimals - 1),
        caveat=caveat(rows),
        verdict=verdict(rows),
        link=lambda run_id: link_of(record.model_copy(update={"run_id": run_id})),
    )
    (record.folder / "report.html").write_text(page, encoding="utf-8")
    tracker.text("report.html", page)
    tracker.text("sweep.json", json.dumps(rows, indent=1, ensure_ascii=False))
    best = leaders(rows)
    tracker.tags({"sweep.best": ", ".join(row["name"] for row in best)})
    if best:
        tracker.points([Point(f"sweep/best_valid_{main}", points[0].value, record.attempt - 1)])
