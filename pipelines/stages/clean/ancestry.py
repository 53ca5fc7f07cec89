"""What a fine-tuned model's parent and its ancestors were trained on."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from ....data.cleaning import trained_on
from ....data.cleaning.held_out import HeldOut, any_among
from ....data.cleaning.text import Hashes
from ....data.cleaning.trained_on import TRAINED_ON
from ....infra.storage.artifact import Artifact, ArtifactWriter
from ....infra.storage.folder import Folder
from ...dataset_operations.reading import sha256_of
from ...models.references import REGISTERED, is_hub_name
from ...runner.cache import WouldRun
from ...runner.workspace import Workspace
from ...training.parent import find_named_parent


def find_ancestry(workspace: Workspace, parent: str | None) -> Artifact | None:
    """Return an artifact with the record of what a parent was trained on, if there is a record.

    That record covers the parent's own ancestors.
    """
    if parent is None or is_hub_name(parent):
        return None
    found = find_named_parent(workspace, parent)
    if found.artifact:
        return found.artifact if TRAINED_ON in found.artifact.files else None
    if not found.reference.startswith(REGISTERED):
        path = Path(found.reference).expanduser() / TRAINED_ON
        return _copy_to_store(workspace, path) if path.is_file() else None

    def copy(writer: ArtifactWriter) -> None:
        folder = found.read()  # Its files last as long as it does.
        if (folder.path / TRAINED_ON).is_file():
            writer.write_file(TRAINED_ON, folder.path / TRAINED_ON)

    try:
        artifact = workspace.cache.build_aside({"ancestry of": found.digest}, copy)
    except WouldRun:
        found.read()  # Reading a registered version holds its files to their digest.
        raise
    return artifact if TRAINED_ON in artifact.files else None


def _copy_to_store(workspace: Workspace, path: Path) -> Artifact:
    """Return the store's copy of the record in a model's folder, where workers can read it."""
    return workspace.cache.build_aside(
        {"ancestry": sha256_of(str(path))}, lambda writer: writer.write_file(TRAINED_ON, path)
    )


def count_inherited_leaks(
    held_out: HeldOut, ancestry: Artifact, repeated: Iterable[Hashes]
) -> tuple[int, int]:
    """Count the pairs of a set that an ancestor was trained on.

    Returns how many there are, and how many of them have none of the `repeated` keys, which this
    run's own training text repeats.
    """
    with ancestry.on_disk(TRAINED_ON) as path:
        is_inherited = any_among(held_out.keys, trained_on.open_keys(path))
    is_repeated = any_among(held_out.keys, np.sort(np.concatenate(list(repeated))))
    return int(is_inherited.sum()), int((is_inherited & ~is_repeated).sum())


def write_trained_on(
    scratch: Folder, names: list[str], ancestry: Artifact | None, writer: ArtifactWriter
) -> None:
    """Write the record of all training text: the keys in these scratch files, and a parent's."""
    with ExitStack() as stack:
        folder = stack.enter_context(writer.local_folder())
        paths = [folder / name for name in names]
        for name, path in zip(names, paths, strict=True):
            path.write_bytes(scratch.read(name))
        inherited = [stack.enter_context(ancestry.on_disk(TRAINED_ON))] if ancestry else []
        with (folder / TRAINED_ON).open("wb") as output:
            trained_on.write_union([*paths, *inherited], output)
        for path in paths:  # Whatever stays in the folder is published.
            path.unlink()
