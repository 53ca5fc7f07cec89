"""vocab: the training split -> one SentencePiece model for both sides, or else the parent's."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import partial

from ... import InputError
from ...data.source import ROLES
from ...data.text.languages import UNKNOWN, serves
from ...data.vocabulary import read_model as read_sentencepiece
from ...data.vocabulary import size_of
from ...infra.home import Home
from ...infra.storage.artifact import Artifact, ArtifactWriter, Spec
from ...model.backends.transformers.definition import Definition
from ...model.backends.transformers.finetuning import Tuning, for_training
from ...model.folder import VOCABULARY, ModelFolder, config_of
from ...model.settings import TEXT, LoraSettings, ModelSettings
from ...model.vocabulary.alphabet import Alphabet, visible_name
from ...model.vocabulary.directions import Direction, leads_for, target_codes
from ...model.vocabulary.extension import extend
from ...model.vocabulary.files import is_plain
from ...model.vocabulary.tokenizer import load_tokenizer
from ..console.terminal import plural
from ..dataset_operations.tokenizing import learn_vocabulary
from ..models.references import Found, find
from ..models.storage import read_model, write_fitted, write_model
from ..recipe.inheritance import inherit, use_in
from ..recipe.schema import Recipe, dependencies, non_default
from ..records.resolved_inputs import Parent
from ..runner.stage import current_context, stage
from ..training.spelling import TrainingText, columns_for, listed
from .clean import Corpus

# The keys of `model` that also say something of a checkpoint that `transformers` runs.
SHAPE = ("network", "d_model", "heads", "d_ff", "encoder_layers", "decoder_layers")
CHECKPOINT_KEYS = {f"model.{name}" for name in (*SHAPE, "dropout", "max_length")}


@dataclass(frozen=True)
class Vocab:
    """The vocabulary, and the model that goes with it: in fine-tuning, both are the parent's."""

    serialized: bytes
    model: ModelSettings
    code: bytes  # of the user's attention or network, or a checkpoint's definition
    dependencies: Spec  # what that code reads
    parent: Artifact | None = None
    tuning: Tuning | None = None  # if there is a parent
    # For each direction of a multilingual model, the tokens that go before a source.
    leads: dict[Direction, list[int]] = field(default_factory=dict)

    @property
    def lora(self) -> LoraSettings | None:
        return self.tuning.lora if self.tuning else None

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.serialized).hexdigest()

    @property
    def model_spec(self) -> Spec:
        code: Spec = {"code": hashlib.sha256(self.code).hexdigest(), **self.dependencies}
        if self.model.is_pretrained and Definition.of(self.code).grows_untied_output:
            code["output layer"] = "the parent's"  # older trainings in the store replaced it
        return non_default(self.model) | (code if self.code else {})


@stage(version=1)
def vocab(corpus: Corpus, recipe: Recipe) -> Vocab:
    """It takes the whole recipe, since all of that has to suit a parent."""
    found = _of_parent(corpus, recipe) if recipe.finetune.model else _new(corpus, recipe)
    own_parent = None if found.model.is_pretrained else found.parent
    inherited = own_parent and config_of(own_parent.read).get("directions")
    if own_parent and len(target_codes(load_tokenizer(found.serialized))) > 1:
        inherited = True  # an OPUS-MT model with several targets
    if recipe.data.is_multilingual or (inherited and recipe.as_task().translates):
        return replace(found, leads=leads_for(load_tokenizer(found.serialized), recipe.directions))
    return found


def _new(corpus: Corpus, recipe: Recipe) -> Vocab:
    context, path = current_context(), recipe.vocab.model
    if path:
        given = read_sentencepiece(path, lossless=recipe.learns_from_text_alone)
        serialized = _extended(corpus, recipe, given, f"vocab.model ({path})")
    else:
        serialized = _learnt(corpus, recipe)
    return Vocab(
        serialized, recipe.model.portable(), context.pins.code, dependencies(recipe.depends_on)
    )


def _learnt(corpus: Corpus, recipe: Recipe) -> bytes:
    context, settings = current_context(), recipe.vocab
    roles = ROLES.get(recipe.as_task().reads)
    spec: Spec = {"training text": corpus.digest("train"), "vocab": non_default(settings)}
    spec |= {"sides": list(roles)} if roles else {}
    targets = sorted({direction.target for direction in recipe.directions})
    targets = targets if len(targets) > 1 else []
    spec |= {"language tokens": targets} if targets else {}
    learn = partial(learn_vocabulary, corpus.shards, settings, roles, targets)
    (artifact,) = context.build_on_cluster([(spec, learn)])

    pieces = size_of(serialized := artifact.read(VOCABULARY))
    if settings.type != "char" and pieces < settings.size:
        context.log.warn(
            f"vocab.size is {settings.size:,}, but this text yields only {pieces:,} pieces."
        )
    context.log.report(plural(pieces, "piece"), artifact)
    return serialized


def _extended(corpus: Corpus, recipe: Recipe, vocabulary: bytes, owner: str) -> bytes:
    """A SentencePiece or Marian vocabulary that gives back every training target."""
    text = TrainingText(corpus.shards, corpus.report.sources, columns_for(recipe))
    name = VOCABULARY if is_plain(vocabulary) else "vocabulary.zip"

    def make(writer: ArtifactWriter) -> None:
        extended, added = extend(vocabulary, text.alphabet(vocabulary))
        text.require_round_trip(extended, owner)
        writer.write(name, extended)
        writer.write_json("report.json", [load_tokenizer(extended).vocab_size, added])

    spec: Spec = {
        "vocabulary": hashlib.sha256(vocabulary).hexdigest(),
        "training text": corpus.digest("train"),
        "targets": list(text.columns.written),
    }
    made = current_context().cache.build(spec, make)
    _report_extension(made, "the parent's " if recipe.finetune.model else "")
    return made.read(name)


def _report_extension(made: Artifact, whose: str = "") -> None:
    context = current_context()
    pieces, added = made.json("report.json")
    context.tracker.tags({"vocab.added": " ".join(map(visible_name, added))})
    size = plural(pieces, "piece")
    summary = f"{size}, with those added for {listed(added)}" if added else whose + size
    context.log.report(summary, made, added=added)


def _of_parent(corpus: Corpus, recipe: Recipe) -> Vocab:
    """Copy the parent to the store for the workers, and take on its shape."""
    context, found = current_context(), None
    if context.pins.parent is None:  # a retry goes on with the parent that the run began with
        found = _find(str(recipe.finetune.model))
        context.pins.parent = _choose(recipe, found, corpus.digest("train"))
    parent = context.pins.parent
    copy = context.cache.build({"parent": parent.digest}, partial(_copy, parent, found))
    tags = {"model": parent.reference, "run_id": parent.run_id or "", "model_digest": copy.digest()}
    context.tracker.tags({f"parent.{key}": value for key, value in tags.items()})
    if (folder := read_model(copy)).settings.is_pretrained:
        return _of_checkpoint(corpus, recipe, copy, Definition.of(folder.code).head)
    recipe = _inherited(recipe, folder)
    other_languages = not any(
        all(
            own == UNKNOWN or serves(own, wanted)
            for own, wanted in zip(direction, recipe.sides, strict=True)
        )
        for direction in [(folder.source, folder.target), *folder.directions]
    )
    if folder.task.translates and recipe.as_task().translates and other_languages:
        context.log.warn(
            f"{parent.reference} was made to translate {folder.source} to {folder.target}."
        )
    vocabulary = _extended(corpus, recipe, folder.vocabulary, parent.reference)
    tuning = Tuning(None, recipe.left_to_parent, None, recipe.model.d_model)
    needed = dependencies(recipe.depends_on)
    return Vocab(vocabulary, recipe.model, folder.code, needed, copy, tuning)


def _inherited(recipe: Recipe, parent: ModelFolder) -> Recipe:
    context, given = current_context(), recipe.flat()
    recipe = inherit(recipe, context.pins.code, parent)
    context.log.results["recipe"] = recipe.document()
    taken = {key: value for key, value in recipe.flat().items() if key not in given}
    if parent.settings.is_pretrained:
        taken = {key: taken[key] for key in taken.keys() & CHECKPOINT_KEYS}
    context.tracker.parameters(taken, context.run.attempt)
    return recipe


def _of_checkpoint(corpus: Corpus, recipe: Recipe, copy: Artifact, head: str) -> Vocab:
    """Fit it to the recipe, and give its vocabulary the characters that it lacks."""
    context, use = current_context(), use_in(recipe)
    fit = partial(write_fitted, copy, use, f"finetune.model: {recipe.finetune.model}")
    fitted = context.cache.build({"parent": copy.digest(), "use": use.described()}, fit)
    recipe = _inherited(recipe, folder := read_model(fitted))

    text = TrainingText(corpus.shards, corpus.report.sources, columns_for(recipe))

    def make(writer: ArtifactWriter) -> None:
        prompt = Alphabet(read=frozenset(Definition.of(folder.code).prompt.replace(TEXT, "")))
        alphabet = text.alphabet(folder.vocabulary) | prompt
        vocabulary, child, added = for_training(folder, recipe.model, alphabet)
        text.require_round_trip(vocabulary, str(recipe.finetune.model))
        writer.write("vocabulary.zip", vocabulary)
        writer.write("definition.json", child.code())
        writer.write_json("report.json", [load_tokenizer(vocabulary).vocab_size, added])

    spec: Spec = {
        "parent": fitted.digest(),
        "training text": corpus.digest("train"),
        "targets": list(text.columns.written),
        "model": non_default(recipe.model),
    }
    made = context.cache.build(spec, make)
    child = Definition.of(made.read("definition.json"))
    context.tracker.tags({"finetune.prompt": child.prompt})
    if child.prompt.replace(TEXT, ""):
        context.log.note(f"the prompt is {child.prompt!r}")
    _report_extension(made)
    tuning = Tuning(child.config["model_type"], recipe.left_to_parent, recipe.finetune.lora)
    parent = fitted if child.head == head else copy  # with a new head it has no scores of its own
    return Vocab(made.read("vocabulary.zip"), recipe.model, child.code(), {}, parent, tuning)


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
