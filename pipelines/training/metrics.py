"""What training does about a recipe's metrics: it tries the user's, and validates with any."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from ... import InputError
from ...infra.storage.artifact import Spec
from ...model.metrics import Metric, Outputs
from ...model.metrics.comet import Comet, checkpoint_digests
from ...model.metrics.references import References
from ...model.metrics.user_metric import UserMetric
from ...model.tasks import Task
from ..recipe.metrics import RecipeMetrics
from ..runner.workspace import Workspace


def further_metric(key: str, task: Task, metrics: RecipeMetrics) -> Metric | None:
    """Return the metric of `train.valid_metric`, or None if every validation measures that."""
    if key in ("loss", *task.metrics[:1]):
        return None
    metric = metrics.metric(key)
    return replace(metric, resamples=0) if isinstance(metric, UserMetric) else metric


def metric_spec(metric: Metric | None) -> Spec:
    """Return what a further metric adds to a training's key, whose checkpoints hold its scores."""
    if metric is None:
        return {}
    identity: list[object] = [metric.key]
    if isinstance(metric, UserMetric):
        identity.append(metric.signature)
    elif isinstance(metric, Comet):
        identity += [metric.model, checkpoint_digests(metric.model)]
    return {"validation metric": identity}


def try_user_metrics(
    workspace: Workspace, metrics: RecipeMetrics, sets: Mapping[str, tuple[list[str], References]]
) -> None:
    """Have a worker call each of the user's metrics on each set, with its references as answers.

    A function that fails on this text then does so before the training, and not after it.
    """
    if user_metrics := list(metrics.user_metrics().values()):
        workspace.map(partial(_try_on_sets, sets), user_metrics)


def _try_on_sets(sets: Mapping[str, tuple[list[str], References]], metric: UserMetric) -> None:
    """Score each set's references once, and raise an InputError that names a set that fails."""
    once = replace(metric, resamples=0)
    for name, (sources, references) in sets.items():
        try:
            once.statistics(Outputs(references[0], references, sources=sources))
        except InputError as error:
            raise InputError(f"On the references of the set {name}, {error}") from None
