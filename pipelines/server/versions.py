"""The versions that the name of a model stands for, as time goes by."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path

from ...infra.home import Home
from ...model.description import ModelDescription, Use
from ...model.folder import ModelFolder
from ...model.requests import Limits
from ...model.weights import Scratch, Weights
from ..models.references import REGISTERED, Found, find
from .replica import Shipment

# It is given files, and returns the function that writes them into a folder on any node.
ShareFiles = Callable[[Sequence[Path]], Callable[[Path], None]]


@dataclass(frozen=True)
class Version:
    """One version of the served model, read and ready to be sent to the replicas."""

    reference: str  # This names it for good, as `models:/name/3` does.
    command: str  # that of its task, such as `translate`
    shipment: Shipment
    run_id: str | None  # A model that is deleted and registered anew has the same numbers again.
    key: int = field(default_factory=count().__next__)  # by which the replicas know it

    @property
    def identity(self) -> tuple[str, str | None]:
        """What tells it from every other version."""
        return self.reference, self.run_id

    @property
    def label(self) -> int | str:
        """What an answer calls it: a registered version's number, and any other model's name."""
        number = self.reference.rpartition("/")[2]
        is_registered = self.reference.startswith(REGISTERED) and number.isdecimal()
        return int(number) if is_registered else self.reference


@dataclass(frozen=True)
class ModelSource:
    """The model that `attnflow serve` was given, and how it is to be read."""

    name: str
    home: Home
    use: Use = field(default_factory=Use)
    trust_code: bool = False

    def find(self) -> Found:
        """Find what the name stands for now."""
        return find(self.name, self.home, self.trust_code, to_search=True)

    def can_move(self, version: Version) -> bool:
        """Return whether the name, which has led to this version, is an alias in the registry."""
        return self.name.startswith(REGISTERED) and version.reference != self.name

    def read(self, found: Found) -> ModelFolder:
        """Read and check a model that was found, and set it up for the task and the languages."""
        folder = found.read().fitted_without_training(self.use, self.name)
        if self.use.task:
            folder.task.require(self.use.task.command, self.name)
        return folder

    def version_of(self, found: Found, folder: ModelFolder, share: ShareFiles | None) -> Version:
        """Return a model as a version. Without `share`, the replicas read its files in place."""
        fetch = partial(_in_place, folder)
        if share:
            files = folder.weights.files
            if not folder.backend.has_safetensors:  # Its own library knows which files it needs.
                files = [file for file in folder.path.iterdir() if file.is_file()]
            shards = [shard.name for shard in folder.weights.shards]
            fetch = partial(_copied, folder, shards, share(files))
        limits = Limits.from_environment(folder.decode)
        shipment = Shipment(fetch, limits, self.use.source, self.use.target)
        return Version(found.reference, folder.task.command, shipment, found.run_id)


def _in_place(folder: ModelFolder) -> ModelFolder:
    """Return the model as it is, for a replica that sees the same disk."""
    return folder


def _copied(
    description: ModelDescription, shards: list[str], write_files: Callable[[Path], None]
) -> ModelFolder:
    """Return the model with its weights in a temporary folder of the replica's own node."""
    scratch = Scratch()
    write_files(scratch.path)
    return ModelFolder.of(description, Weights(scratch.path, shards, scratch))
