"""The pages of MLflow's UI, as addresses that open the view that a researcher wants."""

import json
import time
from urllib.parse import quote, urlencode

VIEW = "attnflow"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"  # an experiment's


def _page(path: str, **query: str) -> str:
    # Without a workflow type, MLflow opens its view for generative AI.
    query = {**query, "workflowType": "machine_learning"}
    return f"#/{quote(path)}?{urlencode(query, quote_via=quote)}"


def runs_page(experiment: str, has_view: bool) -> str:
    query = {"viewStateShareKey": VIEW} if has_view else {}
    return _page(f"experiments/{experiment}/runs", **query)


def run_page(experiment: str | None, run: str | None, artifact: str = "") -> str:
    return _page(f"experiments/{experiment}/runs/{run}" + (artifact and f"/artifacts/{artifact}"))


def curves_page(experiment: str | None, run: str | None, metrics: list[str]) -> str:
    values = {"runs": [run], "experiments": [experiment], "metric": metrics[0]}
    query = {key: json.dumps(it) for key, it in (values | {"plot_metric_keys": metrics}).items()}
    return _page("metric", **query, x_axis="step")  # MLflow looks for `runs` only in first place


def version_page(uri: str) -> str:
    """For `models:/name/3`."""
    _, name, number = uri.split("/")
    return _page(f"models/{name}/versions/{number}")


def saved_view(metrics: list[str]) -> str:
    """The table of runs with room for whole names, and these metrics next to them."""
    name, scores = "attributes.`Run Name`", [f"metrics.`{each}`" for each in metrics]
    state = {
        "selectedColumns": [*scores, "attributes.`Models`"],
        "columnOrder": [name, *scores],
        "columnWidths": {name: 420} | dict.fromkeys(scores, 170),
    }
    return json.dumps({"name": VIEW, "createdAt": time.time() * 1000, "state": json.dumps(state)})
