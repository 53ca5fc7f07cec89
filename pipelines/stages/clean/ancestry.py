"""What a fine-tuned model's parent and its ancestors were trained on."""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from ....data.cleaning import trained_on
from ....data.cleaning.held_out import HeldOut, any_among
from ....data.cleaning.text import Hashes
from ....data.cleaning.trained_on import TRAINED_ON
from ....infra.storage.artifact import Artifact, ArtifactWriter, CacheEntry
from ....infra.storage.folder import Folder
from ...dataset_operations.ancestry import read_keys, write_keys
from ...dataset_operations.reading import sha256_of
from ...models.references import REGISTERED, is_hub_name
from ...recipe.schema import Recipe
from ...records.record import all_records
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
    if found.artifact and TRAINED_ON in found.artifact.files:
        return found.artifact
    is_registered = found.reference.startswith(REGISTERED)
    if not (found.artifact or is_registered):
        path = Path(found.reference).expanduser() / TRAINED_ON
        return _copy_to_store(workspace, path) if path.is_file() else None

    def make(writer: ArtifactWriter) -> None:
        folder = found.read()  # Its files last as long as it does.
        if (folder.path / TRAINED_ON).is_file():
            writer.write_file(TRAINED_ON, folder.path / TRAINED_ON)
        else:
            _hash_stored_corpora(workspace, found.run_id, writer)

    try:
        artifact = workspace.cache.build_aside({"ancestry of": found.digest}, make)
    except WouldRun:
        if is_registered:  # Reading it holds its files to their digest.
            found.read()
        raise
    return artifact if TRAINED_ON in artifact.files else None


def _copy_to_store(workspace: Workspace, path: Path) -> Artifact:
    """Return the store's copy of the record in a model's folder, where workers can read it."""
    return workspace.cache.build_aside(
        {"ancestry": sha256_of(str(path))}, lambda writer: writer.write_file(TRAINED_ON, path)
    )


def _hash_stored_corpora(workspace: Workspace, run_id: str | None, writer: ArtifactWriter) -> None:
    """Write the record that a model of an earlier release lacks, from the text in the store.

    It covers the run that made the model and that run's ancestors, as far as this home has them.
    """
    records = {record.run_id: record for record in all_records(workspace.home) if record.run_id}
    readers = []
    while run_id in records:
        record = records.pop(run_id)
        sides = Recipe.model_validate(record.recipe).sides
        entries = [record.store() / name for name in record.uses if name.startswith("clean/")]
        for corpus in filter(None, (CacheEntry(entry).find() for entry in entries)):
            readers += [partial(read_keys, corpus, name, sides) for name in corpus.names("train/")]
        run_id = record.parent.run_id if record.parent else None
    if readers:
        scratch = writer.folder / "scratch"
        key_files = workspace.read_shards(readers).write(partial(write_keys, scratch))
        write_trained_on(scratch, list(key_files.values()), None, writer)
        scratch.delete()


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
