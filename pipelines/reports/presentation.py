"""How a run appears in MLflow: its parameters, its description, and the links to and from it."""

import os
import re
from collections.abc import Mapping
from itertools import islice
from typing import Any

from ...data.sources.address import shown, without_secrets
from ...infra.home import Home, is_served
from ...infra.servers.mlflow_ui import is_running, mlflow_address
from ...model.metrics import Scores
from ...model.metrics.names import brief, metrics_in, with_interval
from ..recipe.schema import Recipe
from ..records.record import Record
from ..records.services import with_services
from .ranking import Row, valid_score, verdict
from .views import VIEW, curves_page, run_page, runs_page, version_page

LINE = 80  # characters that MLflow shows without wrapping
ROOM = 4000  # in a description, which leaves as much for people's notes


def mlflow_link(address: str, page: str) -> str:
    """Return the link to a page of the MLflow UI at an address, without any password.

    A hosted service's UI is not at its address, so there the address alone is returned.
    """
    return f"{shown(address)}/{page}" if address.startswith("http") else shown(address)


def link_of(record: Record) -> str:
    """Return the link to a run's page in MLflow.

    If the run names no server, the link works while `attnflow ui` runs.
    """
    address = mlflow_address(Home(record.home), _tracking_uri(record))
    return mlflow_link(address, run_page(record.experiment_id, record.run_id))


def needs_ui(record: Record) -> bool:
    """Return whether a run's MLflow link needs `attnflow ui`, since the run used no server."""
    return not is_served(_tracking_uri(record))


def must_start_ui(record: Record) -> bool:
    """Return whether a run's MLflow link needs `attnflow ui`, and that is not running."""
    return needs_ui(record) and not is_running(Home(record.home))


def _tracking_uri(record: Record) -> str:
    """Return the URI of the MLflow server or database that a run logs to."""
    variables = with_services(record.folder, os.environ, only=False)
    return variables.get("MLFLOW_TRACKING_URI") or Home(record.home).tracking_uri


def how_to_review(record: Record) -> list[str | tuple[str, str]]:
    """Return the styled words that tell a terminal's user how to open a run in MLflow."""
    link = link_of(record), "cyan"
    return [("attnflow ui", "cyan"), ", then ", link] if must_start_ui(record) else [link]


def parameters(recipe: Recipe) -> dict[str, Any]:
    """Return every key of a recipe as an MLflow parameter, with its dotted name and no secrets.

    Sources are plain paths where they can be, so that a filter can name them.
    """
    values = without_secrets(recipe.flat())
    test_sets = values["data.test"] or {}
    plain = {key: _as_paths(values[key]) for key in ("data.train", "data.valid")}
    plain |= {f"data.test.{name}": _as_paths(sources) for name, sources in test_sets.items()}
    if test_sets:
        plain["data.test"] = ", ".join(test_sets)
    return {**values, **plain}


def _as_paths(sources: list[dict[str, Any]] | None) -> object:
    """Write a set's sources as one line of paths if they have no other keys, or else leave them."""
    if not sources or any(source.keys() != {"path"} for source in sources):
        return sources
    paths = (source["path"] for source in sources)
    return ", ".join(path if isinstance(path, str) else " + ".join(path) for path in paths)


def description(record: Record, prefect_link: str | None) -> str:
    """Return a run's description for MLflow, in Markdown: its result, links, scores and command.

    MLflow fades all but the first two lines, and links under the fade ignore clicks. So those two
    are short: what the table of runs is to show, and the links.
    """
    result = _result_line(record)
    first_line = as_markdown(shorten(result or record.name, LINE))
    paragraphs = [f"{first_line}  \n{_links(record, prefect_link)}"]
    if len(result) > LINE:
        paragraphs.append(as_markdown(result))
    paragraphs.append(as_markdown(record.won or record.decision or ""))
    paragraphs.append(as_markdown(shorten(record.recipe["description"], 500)))
    paragraphs += [_figures(name, scores) for name, scores in record.scores.items()]
    paragraphs.append(_as_code(record.repeat()))
    begun = [variant for variant in record.variants if variant["runs"][0]["run_id"]]
    paragraphs += [_variant_line(variant, record.experiment_id) for variant in begun]

    text = ""
    for paragraph in paragraphs:
        if paragraph and len(text + paragraph) < ROOM:
            text += f"{paragraph}\n\n"
    return text.strip()


def _result_line(record: Record) -> str:
    """Return a sweep's verdict, or the main scores of a run's first three sets."""
    if record.variants:
        return verdict(record.variants)
    first_sets = islice(record.scores.items(), 3)
    return ", ".join(f"{name} {brief(scores)}" for name, scores in first_sets)


def _links(record: Record, prefect_link: str | None) -> str:
    """Return a line of Markdown links to all that a run has, and to the tables that list it."""
    run = record.experiment_id, record.run_id
    links = {}
    if not record.is_sweep:
        links["Loss"] = curves_page(*run, ["train/loss", "valid/loss"])
        links["Samples"] = run_page(*run, "samples.txt")
    if record.scores or record.variants:
        links["Report"] = run_page(*run, "report.html")
    if record.registered:
        links["Model"] = version_page(record.registered)
    links["Recipe"] = run_page(*run, "recipe.yaml")
    if record.sweep_view:
        links["Sweep's runs"] = runs_page(record.experiment_id, record.sweep_view)
    links["All runs"] = runs_page(record.experiment_id, VIEW if record.has_view else None)
    if prefect_link:
        links["Prefect run"] = prefect_link
    return " · ".join(f"[{label}]({link})" for label, link in links.items())


def _variant_line(variant: Row, experiment_id: str | None) -> str:
    """Return a Markdown link to a sweep variant's first run, with its score or else its state."""
    first_run = variant["runs"][0]
    link = run_page(experiment_id, first_run["run_id"])
    result = valid_score(variant) if variant["scores"] else first_run["state"]
    return f"[{as_markdown(variant['name'])}]({link}): {result}"


def version_line(deed: str, run_name: str, page: str, scores: Mapping[str, Scores]) -> str:
    """Return a line for a version's description: what a run did, a link to it, and its scores."""
    figures = "; ".join(_figures(*named) for named in islice(scores.items(), 4))
    return f"{as_markdown(deed)} [{as_markdown(run_name)}]({page}). {figures}"


def _figures(name: str, scores: Scores) -> str:
    """Return a line of Markdown with a set's name and its scores."""
    return f"**{as_markdown(name)}**: {all_figures(scores)}"


def all_figures(scores: Scores) -> str:
    """Return each of a set's scores with its interval, on one line."""
    return " · ".join(
        f"{metric.title} {with_interval(scores, key)}"
        for key, metric in metrics_in(scores).items()
        if f"{key}_ci" in scores
    )


def shorten(text: str, longest: int) -> str:
    """Cut a text to at most `longest` characters, the last of which is then an ellipsis."""
    return text if len(text) <= longest else text[: longest - 1] + "…"


def _as_code(text: str) -> str:
    """Return Markdown that shows a text as code, inline wherever that keeps it as it is.

    The lines of a block would not wrap, and would push the page off the screen.
    """
    if re.search(r"`|\s\s|\n", text):  # Only a block keeps these.
        return "\n".join(f"    {line}" for line in text.splitlines())
    return f"`{text}`"


def as_markdown(text: str) -> str:
    """Escape a text, so that as one line of Markdown it shows as it is.

    Only what must be is escaped, since MLflow's table of runs shows the escapes too.
    """
    signs = r"[<>\\`*\[\]|~$#]|&(?! )|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(signs, lambda sign: f"&#{ord(sign[0])};", " ".join(text.split()))
