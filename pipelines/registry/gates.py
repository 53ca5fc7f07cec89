"""What keeps a model from a registered name, or from `champion`, whatever its rival scores."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ... import InputError, RunError
from ...infra.home import Home
from ...model.metrics import Scores
from ...model.metrics.names import METRICS, headline
from ...model.tasks import TRANSLATE
from ..console.terminal import plural
from ..recipe.schema import Recipe
from ..runner.stage import current_context

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion

    from ...infra.tracking.registry import Registry


class Rejected(RunError):
    """A gate was breached."""


@contextmanager
def open_registry(home: Home, name: str) -> Iterator["Registry"]:
    from ...infra.tracking.client import connect
    from ...infra.tracking.errors import plain_errors
    from ...infra.tracking.registry import Registry

    with plain_errors():
        yield Registry(connect(home), name)


def check_registered_name(recipe: Recipe, registry: "Registry") -> None:
    """A registered name holds models of one task and one direction."""
    version = registry.representative()
    if version and (held := version.tags.get("task", TRANSLATE.name)) != recipe.task:
        raise InputError(
            f"name: {recipe.name} is registered for the task {held}, and this recipe's is "
            f"{recipe.task}. Give it a name of its own, with name=ANOTHER."
        )
    check_direction(recipe, registry.direction())


def check_direction(recipe: Recipe, held: str | None, holder: str = "registered model") -> None:
    """A name holds one language pair."""
    if held and recipe.direction and _plain(held) != _plain(recipe.direction):
        raise InputError(
            f"name: the {holder} {recipe.name} translates {held}, and this recipe translates "
            f"{recipe.direction}. Give it a name of its own, with name=ANOTHER."
        )


def _plain(direction: str) -> str:
    return direction.lower().replace("_", "-")


def best_standing(registry: "Registry") -> "list[ModelVersion]":
    """The versions that could be the champion, the best first by the scores that they logged."""
    from ...infra.tracking.rollbacks import standing_versions

    def merit(version: "ModelVersion") -> float:
        scores = registry.logged_scores(version)
        if not scores:
            return -math.inf
        main = headline(scores)
        return METRICS[main].sign * scores[main]

    return sorted(standing_versions(registry), key=merit, reverse=True)


def check_shrink(kept: int, unit: str) -> None:
    """Hold the cleaned corpus to `registry.max_shrink`."""
    context = current_context()
    recipe = Recipe.model_validate(context.run.recipe)
    limit = recipe.registry.max_shrink
    from_sweep = context.run.sweep and context.run.until
    is_dry_run = not context.tracker.run_id
    if limit is None or limit >= 1 or from_sweep or is_dry_run:
        return
    with (
        context.cache.lock(f"registry-{recipe.name}"),  # as looking for rollbacks writes tags
        open_registry(Home(context.run.home), recipe.name) as registry,
    ):
        check_shrink_against(registry, kept, unit, limit)


def check_shrink_against(registry: "Registry", kept: int, unit: str, limit: float) -> None:
    """Compare with the champion's corpus, or without one, with that of the best version left."""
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
    if (shrink := (before - kept) / before) > limit:
        raise Rejected(
            f"The corpus has shrunk by {shrink:.1%}, and registry.max_shrink allows {limit:.1%}: "
            f"{plural(kept, unit)} kept, where {whose} had {before:,}. Nothing was trained."
        )


def breaches(scores: Mapping[str, Scores], floors: Mapping[str, float]) -> list[str]:
    """A phrase for each score that `registry.require` does not allow."""
    found = []
    for key, floor in floors.items():
        name, _, metric = key.rpartition(".")
        figure, score = METRICS[metric], scores[name].get(metric)
        if score is None or not figure.sign * (score - floor) >= 0:  # nor is NaN allowed
            value = "was not measured" if score is None else f"is {figure.written(score)}"
            bound = "at least" if figure.sign > 0 else "at most"
            found.append(f"{name} {figure.title} {value}, and must be {bound} {floor:g}")
    return found
