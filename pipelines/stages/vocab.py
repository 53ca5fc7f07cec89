"""vocab: the training split -> one SentencePiece model for both sides, or else the parent's."""

import hashlib
from dataclasses import dataclass
from functools import partial

from ... import InputError
from ...data.source import ROLES
from ...data.vocabulary import read_model as read_sentencepiece
from ...data.vocabulary import size_of
from ...infra.home import Home
from ...infra.storage.artifact import Artifact, ArtifactWriter, Spec
from ...model.folder import VOCABULARY
from ...model.settings import ModelSettings
from ...model.tokenizer import load_tokenizer
from ..context.stage import current_context, stage
from ..passes.models import read_model, write_model
from ..passes.tokenizing import learn_vocabulary
from ..recipe.inheritance import inherit
from ..recipe.schema import Recipe, dependencies, non_default
from ..records.pins import Parent
from ..references import Found, find
from ..terminal import plural
from .clean import Corpus


@dataclass(frozen=True)
class Vocab:
    """The vocabulary, and the model that goes with it: in fine-tuning, both are the parent's."""

    serialized: bytes
    model: ModelSettings
    code: bytes  # of its attention or network, if that is the user's
    dependencies: Spec  # what that code reads
    parent: Artifact | None = None

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.serialized).hexdigest()

    @property
    def model_spec(self) -> Spec:
        code = {"code": hashlib.sha256(self.code).hexdigest(), **self.dependencies}
        return non_default(self.model) | (code if self.code else {})


@stage(version=1)
def vocab(corpus: Corpus, recipe: Recipe) -> Vocab:
    """It takes the whole recipe, since all of that has to suit a parent."""
    if recipe.finetune.model:
        return _of_parent(corpus, recipe)
    context, settings = current_context(), recipe.vocab
    if settings.model:
        own = read_sentencepiece(settings.model, lossless=recipe.learns_from_text_alone)
        spec: Spec = {"own model": hashlib.sha256(own).hexdigest()}
        artifact = context.cache.build(spec, lambda writer: writer.write(VOCABULARY, own))
    else:
        roles = ROLES.get(recipe.as_task().reads)
        spec = {"training text": corpus.digest("train"), "vocab": non_default(settings)}
        spec |= {"sides": list(roles)} if roles else {}
        learn = partial(learn_vocabulary, corpus.shards, settings, roles)
        (artifact,) = context.build_on_cluster([(spec, learn)])

    pieces = size_of(serialized := artifact.read(VOCABULARY))
    if not settings.model and settings.type != "char" and pieces < settings.size:
        context.log.warn(
            f"vocab.size is {settings.size:,}, but this text yields only {pieces:,} pieces."
        )
    context.log.report(plural(pieces, "piece"), artifact)
    return Vocab(
        serialized, recipe.model.portable(), context.pins.code, dependencies(recipe.depends_on)
    )


def _of_parent(corpus: Corpus, recipe: Recipe) -> Vocab:
    """Copy the parent to the store for the workers, and take on its shape."""
    context, found = current_context(), None
    if context.pins.parent is None:  # a retry goes on with the parent that the run began with
        found = _find(str(recipe.finetune.model))
        context.pins.parent = _choose(recipe, found, corpus.digest("train"))
    parent = context.pins.parent
    copy = context.cache.build({"parent": parent.digest}, partial(_copy, parent, found))
    recipe = inherit(recipe, context.pins.code, folder := read_model(copy))
    context.log.results["recipe"] = recipe.document()

    other_languages = (folder.source, folder.target) != recipe.sides
    if folder.task.translates and recipe.as_task().translates and other_languages:
        context.log.warn(
            f"{parent.reference} was made to translate {folder.source} to {folder.target}."
        )
    shape = {key: value for key, value in recipe.flat().items() if key.startswith("model.")}
    context.tracker.parameters(shape, context.run.attempt)
    tags = {"model": parent.reference, "run_id": parent.run_id or "", "model_digest": copy.digest()}
    context.tracker.tags({f"parent.{key}": value for key, value in tags.items()})
    pieces = load_tokenizer(folder.vocabulary).vocab_size
    context.log.report(f"the parent's {plural(pieces, 'piece')}", copy)
    return Vocab(
        folder.vocabulary, recipe.model, folder.code, dependencies(recipe.depends_on), copy
    )


def _find(parent: str) -> Found:
    """A recipe trusts the code that it names, and `inherit` holds the parent's to that."""
    context = current_context()
    return find(parent, Home(context.run.home), trust_code=bool(context.pins.code))


def _choose(recipe: Recipe, found: Found, text: str) -> Parent:
    """A name such as `champion` may have moved to this recipe's own result on this very text.

    Starting from that would train on every run of a schedule. Starting again from its parent finds
    all the work in the store.
    """
    name, earlier = recipe.name, found.parent
    moves = found.reference != recipe.finetune.model
    if moves and earlier and (earlier.recipe, earlier.text) == (name, text):
        current_context().log.note(
            f"{found.reference} has learnt this text already, from {earlier.reference}"
        )
        return earlier
    return Parent(
        reference=found.reference, digest=found.digest, run_id=found.run_id, recipe=name, text=text
    )


def _copy(parent: Parent, found: Found | None, writer: ArtifactWriter) -> None:
    if found is None or found.digest != parent.digest:
        found = _find(parent.reference)
    if found.digest != parent.digest:
        raise InputError(
            f"finetune.model: {parent.reference} has changed since it was chosen, and the store "
            "has no copy of what it was. Name the model to start from in a new run."
        )
    write_model(found.read()[0], writer)
