"""Fine-tuning: `vocab` chooses the parent and copies it to the store, and `evaluate` scores it."""

from collections.abc import Callable
from functools import partial

from ... import InputError
from ...infra.storage.artifact import Artifact, Attempt
from ...infra.tracking.tracker import Point
from ...model.folder import CONFIG, ModelFolder
from ...model.tasks import TRANSLATE, Task
from ...model.tasks.figures import leading
from ..recipe.inheritance import inherit
from ..references import Found, find
from ..runs.context import Run
from ..runs.record import Parent
from .average import write_model
from .clean import Corpus


def adopt_parent(run: Run, corpus: Corpus) -> bytes:
    """Copy the parent to the store for the workers, take on its shape, and give its vocabulary."""
    found = None
    if run.record.parent is None:  # a retry goes on with the parent that the run began with
        found = find(str(run.recipe.finetune.model), run.home)
        run.record.parent = _choose(run, found, corpus.digest("train"))
    parent = run.record.parent
    run.parent = run.build({"parent": parent.digest}, partial(_copy, run, parent, found))
    folder = ModelFolder.read(run.parent.read)
    run.recipe = inherit(run.recipe, folder)
    run.record.recipe = run.recipe.document()

    if folder.task == run.task == TRANSLATE and (folder.source, folder.target) != run.recipe.sides:
        run.warn(f"{parent.reference} was made to translate {folder.source} to {folder.target}.")
    shape = {key: value for key, value in run.recipe.flat().items() if key.startswith("model.")}
    run.tracker.parameters(shape, run.record.attempt)
    run.tracker.tags(
        {
            "parent.model": parent.reference,
            "parent.run_id": parent.run_id or "",
            "parent.model_digest": run.parent.digest(),
        }
    )
    return folder.vocabulary


def _choose(run: Run, found: Found, text: str) -> Parent:
    """A name such as `champion` may have moved to this recipe's own result on this very text.

    Starting from that would train on every run of a schedule. Starting again from its parent finds
    all the work in the store.
    """
    name, earlier = run.recipe.name, found.parent
    moves = found.reference != run.recipe.finetune.model
    if moves and earlier and (earlier.recipe, earlier.text) == (name, text):
        run.note(f"{found.reference} has learnt this text already, from {earlier.reference}")
        return earlier
    return Parent(
        reference=found.reference, digest=found.digest, run_id=found.run_id, recipe=name, text=text
    )


def _copy(run: Run, parent: Parent, found: Found | None, attempt: Attempt) -> None:
    if found is None or found.digest != parent.digest:
        found = find(parent.reference, run.home)
    if found.digest != parent.digest:
        raise InputError(
            f"finetune.model: {parent.reference} has changed since it was chosen, and the store "
            "has no copy of what it was. Name the model to start from in a new run."
        )
    write_model(found.read()[0], attempt)


def score_parent(run: Run, evaluated: Callable[[Artifact], Artifact]) -> None:
    """Its scores on this run's sets, decoded in this run's way: the scores before fine-tuning."""
    if run.parent is None or Task.of(run.parent.json(CONFIG)) != run.task:
        return
    results = evaluated(run.parent)
    for name, scores in results.json("scores.json")["scores"].items():
        before = {key: scores[key] for key in leading(scores)}
        run.record.scores[name] |= {f"parent_{key}": value for key, value in before.items()}
        run.tracker.points(Point(f"parent/{name}/{key}", value) for key, value in before.items())
        file = f"{name}.{run.recipe.sides.target}"
        run.tracker.text(f"parent/{file}.txt", results.read(file).decode())
