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
    """One variant with one seed."""

    variant: str
    recipe: Recipe
    changes: Changes

    @property
    def title(self) -> str:
        return f"{self.variant}, seed {self.recipe.train.seed}"

    @property
    def label(self) -> str:
        """For the name of its run."""
        words = label_of(self.variant.split()) or re.sub(r"\W+", "-", self.variant, flags=re.ASCII)
        return f"{words[:LONGEST_LABEL].strip('-')}-seed{self.recipe.train.seed}".lstrip("-")

    def command(self, of_sweep: list[str]) -> list[str]:
        """What `attnflow run` takes to run it alone."""
        plain = [word for word in of_sweep[1:] if not re.match(r"sweep[.=]", word)]
        return of_sweep and [of_sweep[0], *plain, "sweep={}", *as_typed(self.changes)]

    def sharing(self, nodes: Sequence[dict[str, float]], rivals: int) -> Self:
        """With its part of the cores or GPUs, where the recipe leaves that open."""
        compute = self.recipe.compute
        workers = plan_workers(compute, nodes, can_grow=True)
        share = max(1, int(sum(node.get(workers.kind, 0) for node in nodes)) // rivals)
        if workers.on_gpu:
            compute = replace(compute, workers=compute.workers or share)
        elif not compute.threads:
            compute = replace(compute, threads=min(workers.threads, share // workers.most or 1))
        return replace(self, recipe=self.recipe.model_copy(update={"compute": compute}))


def trials_of(recipe: Recipe) -> list[Trial]:
    """Seed by seed, so that a sweep that is stopped early has tried every variant."""
    base, trials = recipe.document() | {"sweep": None}, list[Trial]()
    for seed in recipe.sweep.seeds or [None]:
        for variant, changes in recipe.sweep.expanded().items():
            try:
                seeded = changes if seed is None else changes | {"train.seed": seed}
                trials.append(Trial(variant, load_recipe(base, seeded), seeded))
            except InputError as error:
                raise InputError(f"In the variant {variant}: {error}") from None
            made = trials[-1].recipe
            if (made.name, made.task) != (recipe.name, recipe.task) or made.sweep:
                raise InputError(f"The variant {variant} cannot change `task`, `name` or `sweep`.")
    return trials


def room_for(trials: Sequence[Trial], nodes: Sequence[dict[str, float]]) -> int:
    """How many of them can train at once, if each is as large as the largest."""
    plans = (plan_workers(trial.recipe.compute, nodes, can_grow=True) for trial in trials)
    return max(1, min(sum(map(plan.room_on, nodes)) // plan.most for plan in plans))
