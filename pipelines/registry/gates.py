"""What keeps a model from a registered name, or from `champion`, whatever its rival scores."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ... import InputError, RunError
from ...infra.home import Home
from ...model.metrics import Scores
from ...model.metrics.names import headline, metric_for
from ...model.tasks import TRANSLATE
from ..console.terminal import plural
from ..recipe.schema import Recipe
from ..runner.workspace import Workspace

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion

    from ...infra.tracking.registry import Registry


class Rejected(RunError):
    """The error of a run that has breached a gate: a floor on a score, or on its corpus's size."""


@contextmanager
def open_registry(home: Home, name: str) -> Iterator["Registry"]:
    """Yield the versions of a registered name. MLflow's errors within the block become ours."""
    from ...infra.tracking.client import connect
    from ...infra.tracking.errors import plain_errors
    from ...infra.tracking.registry import Registry

    with plain_errors():
        yield Registry(connect(home), name)


@contextmanager
def locked_registry(workspace: Workspace, name: str) -> Iterator["Registry"]:
    """Yield the versions of a registered name, while no other run of this store may change them."""
    with workspace.cache.lock(f"registry-{name}"), open_registry(workspace.home, name) as registry:
        yield registry


def check_registered_name(recipe: Recipe, registry: "Registry") -> None:
    """Refuse a recipe whose name is registered for another task, or for other languages."""
    if version := registry.representative():
        registered_task = version.tags.get("task", TRANSLATE.name)
        if registered_task != recipe.task:
            raise InputError(
                f"name: {recipe.name} is registered for the task {registered_task}, and this "
                f"recipe's is {recipe.task}. Give it a name of its own, with name=ANOTHER."
            )
    check_direction(recipe, registry.direction())


def check_direction(recipe: Recipe, held: str | None, holder: str = "registered model") -> None:
    """Refuse a recipe that translates in another direction than the one `held` under its name."""
    if held and recipe.direction and _normalized(held) != _normalized(recipe.direction):
        raise InputError(
            f"name: the {holder} {recipe.name} translates {held}, and this recipe translates "
            f"{recipe.direction}. Give it a name of its own, with name=ANOTHER."
        )


def _normalized(direction: str) -> str:
    """Write a direction so that neither case nor `_` for `-` tells it from another."""
    return direction.lower().replace("_", "-")


def best_standing(registry: "Registry") -> "list[ModelVersion]":
    """Return the versions that could be the champion, the best first by their logged scores."""
    from ...infra.tracking.rollbacks import standing_versions

    def merit(version: "ModelVersion") -> float:
        scores = registry.logged_scores(version)
        if not scores:
            return -math.inf
        key = headline(scores)
        return metric_for(key).sign * scores[key]

    return sorted(standing_versions(registry), key=merit, reverse=True)


def check_corpus_size(workspace: Workspace, kept: int, unit: str) -> None:
    """Reject a run whose cleaned corpus has shrunk by more than its `registry.max_shrink`.

    `kept` is the corpus's size in `unit`s. A run that will register nothing is not checked.
    """
    recipe = Recipe.model_validate(workspace.run.recipe)
    limit = recipe.registry.max_shrink
    if limit is None or limit >= 1:
        return
    if workspace.run.is_dry_run or workspace.run.is_unchosen_trial:
        return
    with locked_registry(workspace, recipe.name) as registry:  # Looking for rollbacks writes tags.
        check_shrink_against(registry, kept, unit, limit)


def check_shrink_against(registry: "Registry", kept: int, unit: str, limit: float) -> None:
    """Reject a corpus that is smaller than the champion's by more than the share `limit`.

    Without a champion, it is compared with the corpus of the best version that is left.
    """
    if version := registry.champion():
        whose = f"the champion, version {version.version},"
    elif standing := best_standing(registry):
        version = standing[0]
        whose = f"version {version.version}, the best that was not rolled back,"
    else:
        return
    before = registry.kept(version)
    if not before:
        raise Rejected(
            f"registry.max_shrink cannot be checked: {whose} has no corpus on record. Nothing was "
            f"trained. If {plural(kept, unit)} is right, run with registry.max_shrink=1, or give "
            "that version the tag `kept` in MLflow, with the number that it was trained on."
        )
    shrink = (before - kept) / before
    if shrink > limit:
        raise Rejected(
            f"The corpus has shrunk by {shrink:.1%}, and registry.max_shrink allows {limit:.1%}: "
            f"{plural(kept, unit)} kept, where {whose} had {before:,}. Nothing was trained."
        )


def breaches(scores: Mapping[str, Scores], floors: Mapping[str, float]) -> list[str]:
    """Return a phrase for each score that is worse than its floor in `registry.require`."""
    phrases = []
    for dotted_key, floor in floors.items():
        set_name, _, key = dotted_key.rpartition(".")
        metric = metric_for(key)
        score = scores[set_name].get(key)
        # A score of NaN fails this comparison too.
        if score is not None and metric.sign * (score - floor) >= 0:
            continue
        value = "was not measured" if score is None else f"is {metric.written(score)}"
        bound = "at least" if metric.higher_is_better else "at most"
        phrases.append(f"{set_name} {metric.title} {value}, and must be {bound} {floor:g}")
    return phrases
