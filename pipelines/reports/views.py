"""The pages of MLflow's UI, as addresses that open the view that a researcher wants."""

import json
import time
from urllib.parse import quote, urlencode

VIEW = "attnflow"


def view_tag(view: str) -> str:
    """Return the tag of an experiment that holds the saved view of this name."""
    return f"mlflow.sharedViewState.{view}"


def _page(path: str, **query: str) -> str:
    """Return the address of a page of MLflow's UI, from the `#` on."""
    # Without a workflow type, MLflow opens its view for generative AI.
    query = {**query, "workflowType": "machine_learning"}
    return f"#/{quote(path)}?{urlencode(query, quote_via=quote)}"


def experiments_page() -> str:
    """Return the address of the list of experiments."""
    return _page("experiments")


def runs_page(experiment: str | None, view: str | None) -> str:
    """Return the address of an experiment's table of runs, in a saved view if one is named."""
    query = {"viewStateShareKey": view} if view else {}
    return _page(f"experiments/{experiment}/runs", **query)


def run_page(experiment: str | None, run: str | None, artifact: str = "") -> str:
    """Return the address of a run's page in MLflow, or of one of the run's artifacts."""
    path = f"experiments/{experiment}/runs/{run}"
    return _page(f"{path}/artifacts/{artifact}" if artifact else path)


def curves_page(experiment: str | None, run: str | None, metrics: list[str]) -> str:
    """Return the address of MLflow's plot of these metrics of a run, by step."""
    values = {
        "runs": [run],  # MLflow looks for this key only in first place.
        "experiments": [experiment],
        "metric": metrics[0],
        "plot_metric_keys": metrics,
    }
    query = {key: json.dumps(value) for key, value in values.items()}
    return _page("metric", **query, x_axis="step")


def version_page(uri: str) -> str:
    """Return the address of the page of a registered version, such as `models:/name/3`."""
    _, name, number = uri.split("/")
    return _page(f"models/{name}/versions/{number}")


def saved_view(metrics: list[str], title: str = VIEW, **search: object) -> str:
    """Return the JSON of a view of MLflow's table of runs, with whole names and these metrics.

    `search` holds any filter and order, under MLflow's names for them.
    """
    name = "attributes.`Run Name`"
    scores = [f"metrics.`{metric}`" for metric in metrics]
    state = {
        "selectedColumns": [*scores, "attributes.`Models`"],
        "columnOrder": [name, *scores],
        "columnWidths": {name: 420} | dict.fromkeys(scores, 170),
        **search,
    }
    return json.dumps({"name": title, "createdAt": time.time() * 1000, "state": json.dumps(state)})
