"""How a run appears in MLflow: its parameters, its description, and the links to and from it."""

import re
from typing import Any

from ...data.sources.address import shown, without_secrets
from ...infra.home import Home
from ...infra.servers import is_served, mlflow_address
from ...model.tasks.metrics import METRICS, brief, with_interval
from ..recipe.schema import Recipe
from ..records.record import Record

TITLES = {key: figure.title for key, figure in METRICS.items()}
TRAINING_VIEW = "workflowType=machine_learning"  # or MLflow opens the one for generative AI


def mlflow_link(address: str, experiment_id: str | None = None, run_id: str | None = None) -> str:
    page = f"/{experiment_id}/runs" if experiment_id else ""
    return f"{shown(address)}/#/experiments{page}{f'/{run_id}' if run_id else ''}?{TRAINING_VIEW}"


def link_of(record: Record) -> str:
    """With no server named, it works while `attnflow ui` runs."""
    return mlflow_link(mlflow_address(Home(record.home)), record.experiment_id, record.run_id)


def how_to_review(record: Record) -> list[str | tuple[str, str]]:
    """For the terminal."""
    link = link_of(record), "cyan"
    return [link] if is_served(Home(record.home)) else [("attnflow ui", "cyan"), ", then ", link]


def parameters(recipe: Recipe) -> dict[str, Any]:
    """Every key. Sources are plain paths where they can be, so that a filter can name them."""

    def plain(sources: list[dict[str, Any]] | None) -> object:
        if sources and all(each.keys() == {"path"} for each in sources):
            paths = (each["path"] for each in sources)
            return ", ".join(path if isinstance(path, str) else " + ".join(path) for path in paths)
        return sources

    flat = without_secrets(recipe.flat())
    tests = {f"data.test.{name}": each for name, each in (flat["data.test"] or {}).items()}
    sets = {key: flat[key] for key in ("data.train", "data.valid")} | tests
    names = {"data.test": ", ".join(flat["data.test"])} if tests else {}
    return {**flat, **names, **{key: plain(sources) for key, sources in sets.items()}}


def description(record: Record, prefect_link: str | None) -> str:
    """Markdown. Its first line is plain, since the table of runs shows that as it is."""
    scores = record.scores
    headline = ", ".join(f"{name} {brief(each)}" for name, each in scores.items())
    if ranked := [row for row in record.variants if row["scores"]]:
        means = {key: each["mean"] for key, each in ranked[0]["scores"]["valid"].items()}
        headline = f"Best of {len(ranked)} variants: {ranked[0]['name']}, valid {brief(means)}"
    opening = ". ".join(filter(None, [headline or record.name, record.recipe["description"]]))
    files = f"#/experiments/{record.experiment_id}/runs/{record.run_id}/artifacts"
    links = {
        "Report": (scores or record.variants) and f"{files}/report.html?{TRAINING_VIEW}",
        "The recipe in full": f"{files}/recipe.yaml?{TRAINING_VIEW}",
        "Prefect run": prefect_link,
    }
    # MLflow folds all but the first lines away, and draws a table with no room between its cells.
    paragraphs = [
        as_markdown(opening),
        " · ".join(f"[{words}]({link})" for words, link in links.items() if link),
        "\n".join(f"    {line}" for line in record.repeat().splitlines()),
        *(f"**{as_markdown(name)}**: {_figures(each)}" for name, each in scores.items()),
    ]
    return "\n\n".join(paragraphs)


def _figures(scores: dict[str, Any]) -> str:
    keys = [key for key in TITLES if f"{key}_ci" in scores]
    return " · ".join(f"{TITLES[k]} {with_interval(scores, k)}" for k in keys)


def as_markdown(text: str) -> str:
    """One line of Markdown that shows as this text."""
    return re.sub(r"[&<>\\`*_\[\]|~$#]", lambda sign: f"&#{ord(sign[0])};", " ".join(text.split()))
