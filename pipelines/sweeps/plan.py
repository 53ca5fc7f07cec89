"""The runs of a sweep, and how many of them fit on the cluster at once."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from ... import InputError
from ...infra.cluster.workers import plan_workers
from ..recipe.loading import load_recipe
from ..recipe.schema import Recipe
from ..recipe.sweep import Changes
from ..records.naming import LONGEST_LABEL, as_typed, label_of


@dataclass(frozen=True)
class Trial:
    """One run of a sweep: a variant with one seed."""

    variant: str
    recipe: Recipe
    changes: Changes

    @property
    def title(self) -> str:
        """The variant and the seed, as people see them and as the run's record keeps them."""
        return f"{self.variant}, seed {self.recipe.train.seed}"

    @property
    def label(self) -> str:
        """The part of the run's name that tells its variant and seed."""
        name = label_of(self.variant.split()) or re.sub(r"\W+", "-", self.variant, flags=re.ASCII)
        return f"{name[:LONGEST_LABEL].strip('-')}-seed{self.recipe.train.seed}".lstrip("-")

    def command(self, of_sweep: list[str]) -> list[str]:
        """Return the arguments of `attnflow run` for this trial alone, given those of its sweep."""
        if not of_sweep:
            return []
        recipe, *overrides = of_sweep
        kept = [override for override in overrides if not re.match(r"sweep[.=]", override)]
        return [recipe, *kept, "sweep={}", *as_typed(self.changes)]

    def sharing(self, nodes: Sequence[dict[str, float]], rivals: int) -> Self:
        """Return the trial with its share of the cores or GPUs, among `rivals` runs at a time.

        What the recipe's `compute` sets stays as it is.
        """
        compute = self.recipe.compute
        workers = plan_workers(compute, nodes, can_grow=True)
        share = max(1, int(sum(node.get(workers.kind, 0) for node in nodes)) // rivals)
        if workers.on_gpu:
            compute = replace(compute, workers=compute.workers or share)
        elif not compute.threads:
            compute = replace(compute, threads=min(workers.threads, share // workers.most or 1))
        return replace(self, recipe=self.recipe.model_copy(update={"compute": compute}))


def trials_of(recipe: Recipe) -> list[Trial]:
    """Return every run of a recipe's sweep.

    They come seed by seed, so that a sweep that is stopped early has tried every variant.
    """
    base = recipe.document() | {"sweep": None}
    trials = []
    for seed in recipe.sweep.seeds or [None]:
        for variant, changes in recipe.sweep.expanded().items():
            try:
                seeded = changes if seed is None else changes | {"train.seed": seed}
                varied = load_recipe(base, seeded)
            except InputError as error:
                raise InputError(f"In the variant {variant}: {error}") from None
            if (varied.name, varied.task) != (recipe.name, recipe.task) or varied.sweep:
                raise InputError(f"The variant {variant} cannot change `task`, `name` or `sweep`.")
            if varied.registry.metric != recipe.registry.metric:
                raise InputError(
                    f"The variant {variant} cannot change registry.metric, which ranks them all."
                )
            trials.append(Trial(variant, varied, seeded))
    return trials


def room_for(trials: Sequence[Trial], nodes: Sequence[dict[str, float]]) -> int:
    """Return how many trials can train at once, if each is as large as the largest."""
    plans = (plan_workers(trial.recipe.compute, nodes, can_grow=True) for trial in trials)
    return max(1, min(sum(map(plan.room_on, nodes)) // plan.most for plan in plans))
