"""The Ray Data operation that puts shards through the user's steps, and its sink."""

from types import ModuleType

import pyarrow as pa

from ...data.cleaning.steps import apply_steps
from ...data.cleaning.user_code import Step
from ...data.shards import to_parquet
from ...data.source import Languages
from ...infra.storage.artifact import Miss
from .cleaning import SourceInfo

STEPPED_PAIRS = "pairs.parquet"


class UserSteps:
    """A dataset operation that applies the steps of each shard's source. A worker has one.

    Each step is made when it is first needed, and then serves every source that names it.
    """

    def __init__(self, origins: list[SourceInfo], sides: Languages) -> None:
        self.origins = origins
        self.sides = sides
        self.modules: dict[str, ModuleType] = {}
        self.steps: dict[tuple[str, str], Step] = {}

    def __call__(self, rows: pa.Table) -> pa.Table:
        origin = self.origins[rows["part"][0].as_py()]
        steps = []
        for code in origin.steps:
            if (code.path, code.name) not in self.steps:
                self.steps[code.path, code.name] = Step(code, self.modules)
            steps.append(self.steps[code.path, code.name])
        return apply_steps(rows, steps, origin.name, self.sides)


def publish_stepped(misses: list[Miss], shard: int, rows: pa.Table) -> None:
    """Publish what the steps made of one shard as an artifact of its own."""
    misses[shard].publish(lambda writer: writer.write(STEPPED_PAIRS, to_parquet(rows)))
