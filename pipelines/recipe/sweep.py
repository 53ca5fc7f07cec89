"""What a recipe's `sweep` block says, and the variants that follow from it."""

import json
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import Any

from ...data.sources.address import without_secrets

MOST_RUNS = 1000
Changes = dict[str, Any]  # by dotted key, as on the command line


@dataclass(frozen=True, kw_only=True)
class SweepSettings:
    """A recipe's `sweep` block: the variants, grid and seeds to run. It is false when empty."""

    variants: dict[str, Changes | None] = field(default_factory=dict)
    """Named variants, each with the keys that it changes: `{wide: {model.d_ff: 512}}`."""
    grid: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    """Values for some keys. Every combination is tried, on every variant."""
    seeds: tuple[int, ...] = ()
    """Each is run once with each of these as `train.seed`. Left out: the recipe's own."""
    published: dict[str, dict[str, float]] = field(default_factory=dict)
    """Others' figures to show beside ours, by variant and column: `{wide: {BLEU: 26.2}}`."""
    jobs: int | None = None
    """Runs at a time. Left out: as many as the cores or GPUs allow."""

    def __post_init__(self) -> None:
        if empty := [key for key, values in self.grid.items() if not values]:
            raise ValueError(f"grid lists no value for {empty[0]}")
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("seeds lists a seed twice")
        if unknown := self.published.keys() - self.variants.keys():
            raise ValueError(f"published names {min(unknown)!r}, which is not among the variants")
        if self.jobs is not None and self.jobs < 1:
            raise ValueError(f"jobs must be at least 1, not {self.jobs}")
        axes = (self.variants, self.seeds, *self.grid.values())
        runs = prod(len(axis) or 1 for axis in axes)
        if runs > MOST_RUNS:
            raise ValueError(f"this makes {runs:,} runs, and a sweep takes {MOST_RUNS:,} at most")

    def __bool__(self) -> bool:
        return bool(self.variants or self.grid or self.seeds)

    def expanded(self) -> dict[str, Changes]:
        """Return the changes of every combination of a variant and a grid point, by its title."""
        variants = self.variants or {"": None}
        changes_by_title: dict[str, Changes] = {}
        for (name, changes), *values in product(variants.items(), *self.grid.values()):
            point = dict(zip(self.grid, values, strict=True))
            assignments = [f"{key}={as_text(value)}" for key, value in point.items()]
            title = without_secrets(" ".join([name, *assignments])).strip() or "base"
            if title in changes_by_title:  # The two differ only in a secret.
                title += f" ({len(changes_by_title) + 1})"
            changes_by_title[title] = (changes or {}) | point
        return changes_by_title


def as_text(value: object) -> str:
    """Return a setting's value as it is typed in an override: a string as it is, or else JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
