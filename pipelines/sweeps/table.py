"""The one table and the one plot with which a sweep ends."""

import json
import statistics
from collections.abc import Sequence
from typing import Any

from ...data.sources.address import without_secrets
from ...infra.tracking.tracker import Point, Tracker
from ...model.metrics import Scores, signature_key
from ...model.metrics.names import METRICS, Metric, leading, main_key, metric_for
from ..console.terminal import quantity
from ..recipe.schema import Recipe
from ..recipe.sweep import Changes
from ..records.record import Record
from ..reports.presentation import all_figures, link_of
from ..reports.ranking import Row, caveat, leaders, main_score, verdict
from .plan import Trial


def table_of(recipe: Recipe, trials: Sequence[Trial], records: Sequence[Record]) -> list[Row]:
    """Return a row for each variant, best first by its mean validation score if those compare."""
    runs = list(zip(trials, records, strict=True))
    rows = [
        _row_of(recipe, variant, changes, runs)
        for variant, changes in recipe.sweep.expanded().items()
    ]
    main = main_score(rows)
    scored = [row for row in rows if row["scores"]]
    if not caveat(rows):
        scored.sort(key=lambda row: -metric_for(main).sign * row["scores"]["valid"][main]["mean"])
    return scored + [row for row in rows if not row["scores"]]


def _row_of(
    recipe: Recipe, variant: str, changes: Changes, all_runs: list[tuple[Trial, Record]]
) -> Row:
    """Return one variant's row: its scores and perplexity over the seeds, and each of its runs."""
    runs = [(trial, record) for trial, record in all_runs if trial.variant == variant]
    done = [record for _, record in runs if record.state == "finished"]
    first = done[0] if done else None
    losses = (record.stages["train"].facts["valid_loss"] for record in done)
    return {
        "name": variant,
        "changes": without_secrets(changes),
        "scores": _scores_over_seeds(done) if done else {},
        "perplexity": _spread(recipe.as_task().perplexities(losses)),
        "parameters": first.stages["train"].facts["parameters"] if first else None,
        "valid_text": first.stages["clean"].facts["valid_text"] if first else None,
        "signature": _main_signature(first.scores["valid"]) if first else None,
        "published": recipe.sweep.published.get(variant, {}),
        "runs": [_describe_run(trial, record) for trial, record in runs],
    }


def _main_signature(scores: Scores) -> str:
    """Return the signature of a set's main score, which variants must share to be ranked."""
    return str(scores.get(signature_key(main_key(scores)), scores["signature"]))


def _scores_over_seeds(records: list[Record]) -> dict[str, dict[str, Any]]:
    """Return the spread over these finished runs of each leading score, by set and by metric."""
    spreads: dict[str, dict[str, Any]] = {}
    for name, scores in records[0].scores.items():
        spreads[name] = {
            metric: _spread([record.scores[name][metric] for record in records])
            for metric in leading(scores)
        }
    return spreads


def _spread(values: list[float]) -> dict[str, Any] | None:
    """Return the mean, standard deviation and values of a figure over the seeds, or None.

    One seed has no standard deviation.
    """
    deviation = statistics.stdev(values) if len(values) > 1 else None
    return {"mean": statistics.mean(values), "sd": deviation, "values": values} if values else None


def _describe_run(trial: Trial, record: Record) -> dict[str, Any]:
    """Return one run's entry in its variant's row: its seed, name, state and main score."""
    state = "not begun" if record.state == "running" else record.state
    facts = {"name": record.name, "run_id": record.run_id, "state": state, "cause": record.cause}
    valid = record.scores["valid"] if state == "finished" else None
    score = valid[main_key(valid)] if valid else None
    return {"seed": trial.recipe.train.seed, **facts, "score": score}


def cells(rows: Sequence[Row]) -> list[list[str]]:
    """Return the table of variants as rows of text, with its heading first."""
    sets = list(dict.fromkeys(name for row in rows for name in row["scores"]))
    published = list(dict.fromkeys(name for row in rows for name in row["published"]))
    main = main_score(rows)
    metric = metric_for(main)
    measured = [f"{name} {metric.title}" for name in sets]
    table = [["Variant", "Runs", *measured, "Perplexity", "Parameters", *published]]
    for row in rows:
        done = sum(run["state"] == "finished" for run in row["runs"])
        table.append(
            [
                row["name"],
                str(done) if done == len(row["runs"]) else f"{done} of {len(row['runs'])}",
                *(_format_spread(row["scores"].get(name, {}).get(main), metric) for name in sets),
                _format_spread(row["perplexity"], METRICS["perplexity"]),
                quantity(row["parameters"]) if done else "",
                *(str(row["published"].get(name, "")) for name in published),
            ]
        )
    if not any(row["perplexity"] for row in rows):
        perplexity_column = 2 + len(sets)
        for line in table:
            del line[perplexity_column]
    return table


def _format_spread(spread: dict[str, Any] | None, metric: Metric) -> str:
    """Format a figure's mean over the seeds, with its deviation if it has one."""
    if spread is None:
        return ""
    mean = metric.written(spread["mean"])
    return mean if spread["sd"] is None else f"{mean} ± {metric.written(spread['sd'])}"


def log_table(record: Record, tracker: Tracker, rows: list[Row], runs: Sequence[Record]) -> None:
    """Put a sweep's table in its record, write its report, and log both to MLflow."""
    from ..reports.pages import render
    from ..reports.plots import Dot, dots

    record.variants = rows
    main = main_score(rows)
    metric = metric_for(main)
    valid = {row["name"]: row["scores"]["valid"][main] for row in rows if row["scores"]}
    points = [
        Dot(name, spread["mean"], spread["sd"] or 0, spread["values"])
        for name, spread in valid.items()
    ]
    title = f"Validation {metric.title}: mean, deviation, and each seed"
    page = render(
        "sweep.html",
        record=record,
        figure=metric,
        table=cells(rows),
        plot=dots(title, points, metric.decimals - 1),
        caveat=caveat(rows),
        verdict=verdict(rows),
        trials={run.name: run for run in runs},
        figures=all_figures,
        link=link_of,
    )
    (record.folder / "report.html").write_text(page, encoding="utf-8")
    tracker.text("report.html", page)
    tracker.text("sweep.json", json.dumps(rows, indent=1, ensure_ascii=False))
    best = leaders(rows)
    tracker.tags({"sweep.best": ", ".join(row["name"] for row in best)})
    if best:
        tracker.points([Point(f"sweep/best_valid_{main}", points[0].value, record.attempt - 1)])
