"""How a run appears in MLflow: its parameters, its description, and the links to and from it."""

import os
import re
from typing import Any

from ...data.sources.address import shown, without_secrets
from ...infra.home import Home, is_served
from ...infra.servers.mlflow_ui import mlflow_address
from ...model.metrics.names import METRICS, brief, with_interval
from ..recipe.schema import Recipe
from ..records.record import Record
from ..records.services import with_services
from .ranking import valid_score, verdict
from .views import curves_page, run_page, version_page

TITLES = {key: metric.title for key, metric in METRICS.items()}
LINE = 80  # characters that MLflow shows without wrapping
ROOM = 4000  # in a description, which leaves as much for people's notes


def mlflow_link(address: str, page: str) -> str:
    """A hosted service's UI is not at its address, so only that is given."""
    return f"{shown(address)}/{page}" if address.startswith("http") else shown(address)


def link_of(record: Record) -> str:
    """With no server named, it works while `attnflow ui` runs."""
    address = mlflow_address(Home(record.home), _tracking_uri(record))
    return mlflow_link(address, run_page(record.experiment_id, record.run_id))


def needs_ui(record: Record) -> bool:
    return not is_served(_tracking_uri(record))


def _tracking_uri(record: Record) -> str:
    variables = with_services(record.folder, os.environ, only=False)
    return variables.get("MLFLOW_TRACKING_URI") or Home(record.home).tracking_uri


def how_to_review(record: Record) -> list[str | tuple[str, str]]:
    """For the terminal."""
    link = link_of(record), "cyan"
    return [("attnflow ui", "cyan"), ", then ", link] if needs_ui(record) else [link]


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
    """Markdown. MLflow fades all but its first two lines, and links under the fade ignore clicks.

    So those two are short: what the table of runs is to show, and the links.
    """
    scores, run = record.scores, (record.experiment_id, record.run_id)
    opening = ", ".join(f"{name} {brief(each)}" for name, each in [*scores.items()][:3])
    opening = verdict(record.variants) if record.variants else opening
    links = {
        "Loss": not record.is_sweep and curves_page(*run, ["train/loss", "valid/loss"]),
        "Report": (scores or record.variants) and run_page(*run, "report.html"),
        "Model": record.registered and version_page(record.registered),
        "Recipe": run_page(*run, "recipe.yaml"),
        "Prefect run": prefect_link,
    }
    paragraphs = [
        f"{as_markdown(shorten(opening or record.name, LINE))}  \n"
        + " · ".join(f"[{words}]({link})" for words, link in links.items() if link),
        as_markdown(opening) * (len(opening) > LINE),
        as_markdown(record.won or ""),
        as_markdown(shorten(record.recipe["description"], 500)),
        *map(_figures, scores.items()),
        _as_code(record.repeat()),
        *(
            f"[{as_markdown(row['name'])}]({run_page(run[0], row['runs'][0]['run_id'])}): "
            + (valid_score(row) if row["scores"] else row["runs"][0]["state"])
            for row in record.variants
            if row["runs"][0]["run_id"]
        ),
    ]
    kept = ""
    for paragraph in filter(None, paragraphs):
        kept += f"{paragraph}\n\n" if len(kept + paragraph) < ROOM else ""
    return kept.strip()


def version_line(record: Record, words: str) -> str:
    """What a run did for a registered version, for that version's description."""
    link = f"[{as_markdown(record.name)}]({run_page(record.experiment_id, record.run_id)})"
    scores = "; ".join(map(_figures, [*record.scores.items()][:4]))
    return f"{as_markdown(words)} {link}. {scores}"


def _figures(of_set: tuple[str, dict[str, Any]]) -> str:
    name, scores = of_set
    figures = (f"{TITLES[k]} {with_interval(scores, k)}" for k in TITLES if f"{k}_ci" in scores)
    return f"**{as_markdown(name)}**: {' · '.join(figures)}"


def shorten(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[: longest - 1] + "…"


def _as_code(text: str) -> str:
    """Not as a block, whose lines would not wrap and would push the page off the screen."""
    if re.search(r"`|\s\s|\n", text):  # which only a block keeps
        return "\n".join(f"    {line}" for line in text.splitlines())
    return f"`{text}`"


def as_markdown(text: str) -> str:
    """One line of Markdown that shows as this text. The table of runs shows its escapes too."""
    signs = r"[<>\\`*\[\]|~$#]|&(?! )|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(signs, lambda sign: f"&#{ord(sign[0])};", " ".join(text.split()))
