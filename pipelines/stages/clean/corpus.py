"""The cleaned corpus, as later stages see it."""

from dataclasses import dataclass, field

from ....data.shards import as_references
from ....data.shards import sides as sides_of
from ....data.source import Languages
from ....infra.storage.artifact import Artifact
from ...dataset_operations.reading import read_shard
from ...reports.data import DataReport
from ...reports.directions import whole_name


@dataclass(frozen=True)
class Corpus:
    """The training shards and the held-out sets, with what is known of each."""

    shards: Artifact
    sides: Languages
    weights: list[float]  # of the training sources
    sizes: dict[str, int]  # of the held-out sets, or of each of their directions
    leaks: dict[str, int]
    inherited_leaks: dict[str, int]  # the pairs of each set that an ancestor was trained on
    report: DataReport
    further_references: dict[str, list[list[str]]] = field(default_factory=dict)
    files: dict[str, list[str]] = field(default_factory=dict)  # that each held-out pair is from
    # A multilingual corpus has the direction of each training source, and of each held-out set.
    source_directions: list[Languages] = field(default_factory=list)
    set_directions: dict[str, Languages] = field(default_factory=dict)

    @property
    def validation_sets(self) -> list[str]:
        """The name of the validation set, or of each of its directions."""
        return [name for name in self.sizes if whole_name(name) == "valid"]

    def sides_of(self, name: str) -> Languages:
        """Return the source and target language of a held-out set."""
        return self.set_directions.get(name, self.sides)

    def digest(self, name: str) -> str:
        """Return a hash of the content of one set, such as "train" or "valid"."""
        return self.shards.digest(f"{name}/")

    def held_out(self, name: str) -> tuple[list[str], list[str]]:
        """Return a validation or test set's sources and references, exactly as they were read."""
        return sides_of(read_shard(self.shards, f"{name}/pairs.parquet"))

    def places(self, name: str) -> list[str]:
        """Return where each pair of a held-out set was read, as "file, line 12"."""
        lines = read_shard(self.shards, f"{name}/pairs.parquet")["line"].to_pylist()
        return [f"{file}, line {line}" for file, line in zip(self.files[name], lines, strict=True)]

    def with_references(self, name: str) -> tuple[list[str], list[list[str]]]:
        """Return a held-out set's sources, and each of its references as a list of lines."""
        sources, targets = self.held_out(name)
        return sources, [*as_references(targets), *self.further_references.get(name, [])]
