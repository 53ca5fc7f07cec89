"""Choosing the model that a run fine-tunes, and copying it to the store for the workers."""

from dataclasses import replace
from functools import partial

from ... import InputError
from ...infra.storage.artifact import Artifact, ArtifactWriter
from ..models.references import REGISTERED, Found, find
from ..models.storage import checked_weights, weight_hashes, write_model
from ..recipe.schema import Recipe
from ..records.resolved_inputs import Parent
from ..runner.cache import WouldRun
from ..runner.report import Report
from ..runner.workspace import Workspace

COPYING_STAGE = "vocab"  # whose part of the store holds the copies of parents


def copy_parent(workspace: Workspace, recipe: Recipe, text_digest: str) -> tuple[str, Artifact]:
    """Return the lasting name of a recipe's parent model, and its copy in the store.

    A retry goes on with the parent that the run began with.
    """
    found = None
    if workspace.resolved.parent is None:
        found = find_named_parent(workspace, str(recipe.finetune.model))
        workspace.resolved.parent = _choose(workspace, recipe, found, text_digest)
    parent = workspace.resolved.parent
    write_copy = partial(_write_copy, workspace, parent, found)
    try:
        copy = workspace.cache.build({"parent": parent.digest}, write_copy)
    except WouldRun:
        if parent.reference.startswith(REGISTERED):  # Reading it holds its files to their digest.
            _unchanged(workspace, parent, found).read()
        raise
    workspace.resolved.weights[parent.reference] = checked_weights(
        copy, recipe.finetune.checksum, parent.reference, "finetune.checksum"
    )
    tags = {
        "parent.model": parent.reference,
        "parent.run_id": parent.run_id or "",
        "parent.model_digest": parent.digest if parent.run_id else copy.digest(),
    }
    workspace.live.send(Report(tags=dict(tags)))
    return parent.reference, copy


def copies_by_earlier_releases(workspace: Workspace, parent: Artifact) -> list[Artifact]:
    """Return the store's copies of a parent's weights that earlier releases made.

    They describe the model in an older format, and so have other digests than today's copy.
    """
    copies = replace(workspace.cache, stage=COPYING_STAGE).published()
    weights = weight_hashes(parent)
    return [copy for copy in copies if copy.spec["version"] == 1 and weight_hashes(copy) == weights]


def find_named_parent(workspace: Workspace, name: str) -> Found:
    """Find the model that `finetune.model` names, which stays the same one throughout a run."""
    found = _find(workspace, workspace.resolved.named_parent or name)
    workspace.resolved.named_parent = found.reference
    return found


def _find(workspace: Workspace, reference: str) -> Found:
    """Find a parent. A recipe trusts the code that it names, and `inherit` holds it to that."""
    return find(reference, workspace.home, trust_code=bool(workspace.resolved.code))


def _choose(workspace: Workspace, recipe: Recipe, found: Found, text_digest: str) -> Parent:
    """Return the model to start from: the one that was found, or else that one's own parent.

    A name such as `champion` may have moved to this recipe's own result on this very text.
    Starting from that would train on every run of a schedule. Starting again from its parent finds
    all the work in the store.
    """
    earlier = found.parent
    name_can_move = found.reference != recipe.finetune.model
    if name_can_move and earlier and (earlier.recipe, earlier.text) == (recipe.name, text_digest):
        workspace.live.note(
            f"{found.reference} has learnt this text already, from {earlier.reference}"
        )
        return earlier
    return Parent(
        reference=found.reference,
        digest=found.digest,
        run_id=found.run_id,
        recipe=recipe.name,
        text=text_digest,
    )


def _unchanged(workspace: Workspace, parent: Parent, found: Found | None) -> Found:
    """Find the chosen parent, unless `found` is it. Raises InputError if it has changed since."""
    if found is None or found.digest != parent.digest:
        found = _find(workspace, parent.reference)
    if found.digest != parent.digest:
        raise InputError(
            f"finetune.model: {parent.reference} has changed since it was chosen, and the store "
            "has no copy of what it was. Name the model to start from in a new run."
        )
    return found


def _write_copy(
    workspace: Workspace, parent: Parent, found: Found | None, writer: ArtifactWriter
) -> None:
    """Write the parent without its decoding settings, so that changing those retrains no child."""
    folder = _unchanged(workspace, parent, found).read()
    write_model(replace(folder, decode=folder.task.default_decode), writer)
