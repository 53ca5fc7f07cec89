"""vocab: the training split -> one SentencePiece model for both sides, or else the parent's."""

from dataclasses import dataclass, field
from functools import partial

from ...data.text.languages import UNKNOWN, serves
from ...data.vocabulary import read_model as read_sentencepiece
from ...data.vocabulary import size_of
from ...infra.storage.artifact import Artifact, ArtifactWriter, Spec
from ...model.backends.finetuning import Tuning
from ...model.backends.native.backend import NativeBackend
from ...model.description import Backend, ModelDescription
from ...model.folder import ModelFolder
from ...model.settings import TEXT, LoraSettings, ModelSettings
from ...model.vocabulary.alphabet import visible_name
from ...model.vocabulary.directions import Direction, leads_for, target_codes
from ...model.vocabulary.extension import extend
from ...model.vocabulary.sentencepiece_model import SENTENCEPIECE, SentencePieceVocabulary
from ...model.vocabulary.tokenizer import Vocabulary
from ..console.terminal import plural
from ..dataset_operations.tokenizing import learn_vocabulary
from ..models.storage import read_description, read_model, write_description, write_fitted
from ..recipe.inheritance import inherit, use_in
from ..recipe.schema import Recipe, dependencies, non_default
from ..runner.report import Report, StageResult
from ..runner.stage import stage
from ..runner.workspace import Workspace
from ..training.parent import copy_parent
from ..training.training_text import TrainingText, columns_for, listed
from .clean import Corpus

EXTENSION = "extension.json"  # This file of an artifact says how its vocabulary was extended.


@dataclass(frozen=True)
class Vocab:
    """The vocabulary, and the network that goes with it. In fine-tuning, both are the parent's."""

    vocabulary: Vocabulary
    backend: Backend
    dependencies: Spec  # The hashes of the files that a user's network reads.
    parent: Artifact | None = None
    tuning: Tuning | None = None  # The defaults of fine-tuning, if there is a parent.
    # For each direction of a multilingual model, the tokens that go before a source.
    leads: dict[Direction, list[int]] = field(default_factory=dict)

    @property
    def lora(self) -> LoraSettings | None:
        """The settings of LoRA, if the parent is fine-tuned with it."""
        return self.tuning.lora if self.tuning else None

    @property
    def sha256(self) -> str:
        """The hash that stands for the vocabulary in cache keys."""
        return self.vocabulary.digest

    @property
    def model_settings(self) -> ModelSettings:
        """The `model` section of the recipe, with what it has taken over from a parent."""
        return ModelSettings(**self.backend.recipe_settings())

    @property
    def model_spec(self) -> Spec:
        """All that decides the network, for a cache key: its settings, code and dependencies."""
        spec = non_default(self.model_settings) | self.backend.cache_key()
        return spec | self.dependencies if self.backend.user_code else spec


@stage(version=2)
def vocab(workspace: Workspace, corpus: Corpus, recipe: Recipe) -> StageResult[Vocab]:
    """Learn a vocabulary, or extend a given one or the parent's to spell the training text.

    This stage takes the whole recipe, since all of that has to suit a parent.
    """
    report = Report()
    text = TrainingText(
        corpus.shards, corpus.report.sources, columns_for(recipe), workspace.read_shards
    )
    if recipe.finetune.model:
        return StageResult(_of_parent(workspace, report, text, corpus, recipe), report)

    if recipe.vocab.model:
        vocabulary = _given(workspace, report, text, recipe)
    else:
        vocabulary = _learnt(workspace, report, corpus, recipe)
    backend = NativeBackend(recipe.model.portable(), workspace.resolved.code)
    leads = {}
    if recipe.data.is_multilingual:
        leads = leads_for(vocabulary.tokenizer(), recipe.directions)
    value = Vocab(vocabulary, backend, dependencies(recipe.depends_on), leads=leads)
    return StageResult(value, report)


def _learnt(workspace: Workspace, report: Report, corpus: Corpus, recipe: Recipe) -> Vocabulary:
    """Learn a SentencePiece model from the training text, with any language tokens."""
    settings = recipe.vocab
    roles = recipe.as_task().roles
    targets = sorted({direction.target for direction in recipe.directions})
    languages = targets if len(targets) > 1 else []
    spec: Spec = {"training text": corpus.digest("train"), "vocab": non_default(settings)}
    if roles:
        spec["sides"] = list(roles)
    if languages:
        spec["language tokens"] = languages
    learn = partial(learn_vocabulary, corpus.shards, settings, roles, languages)
    (artifact,) = workspace.build_on_cluster([(spec, learn)])

    model = artifact.read(SENTENCEPIECE)
    pieces = size_of(model)
    if settings.type != "char" and pieces < settings.size:
        report.warnings.append(
            f"vocab.size is {settings.size:,}, but this text yields only {pieces:,} pieces."
        )
    report.summary = plural(pieces, "piece")
    report.path = str(artifact.folder)
    return SentencePieceVocabulary.of(model)


def _given(workspace: Workspace, report: Report, text: TrainingText, recipe: Recipe) -> Vocabulary:
    """Return the SentencePiece model of `vocab.model`, extended to give back every target."""
    path = str(recipe.vocab.model)
    model = read_sentencepiece(path, lossless=recipe.learns_from_text_alone)
    given = SentencePieceVocabulary.of(model)

    def make(writer: ArtifactWriter) -> None:
        extended, added = extend(given, text.alphabet(given))
        text.require_round_trip(extended, f"vocab.model ({path})")
        writer.write(SENTENCEPIECE, extended.sentencepiece_model)
        _write_extension(writer, extended, added)

    artifact = workspace.cache.build({"given vocabulary": given.digest, **text.spec}, make)
    _report_extension(report, artifact)
    return SentencePieceVocabulary.of(artifact.read(SENTENCEPIECE))


def _of_parent(
    workspace: Workspace, report: Report, text: TrainingText, corpus: Corpus, recipe: Recipe
) -> Vocab:
    """Fit the parent to the recipe, take on its shape, and extend its vocabulary."""
    reference, copy = copy_parent(workspace, recipe, corpus.digest("train"))
    original = read_description(copy)
    fitted = copy
    if original.backend.can_be_fitted:
        use = use_in(recipe)
        fit = partial(write_fitted, copy, use, f"finetune.model: {recipe.finetune.model}")
        fitted = workspace.cache.build({"parent": copy.digest(), "use": use.described()}, fit)
    parent = read_model(fitted)
    recipe = _inherited(workspace, recipe, parent)
    _warn_of_other_languages(workspace, recipe, parent, reference)
    keeps_head = parent.backend.head == original.backend.head
    precisions = sorted({export.precision for export in recipe.export.each()})

    def make(writer: ArtifactWriter) -> None:
        if keeps_head:  # It is better to refuse an export now than after the training.
            for precision in precisions:
                parent.backend.check_precision(parent, parent.weights, precision)
        alphabet = text.alphabet(parent.vocabulary)
        child, added = parent.backend.for_training(parent, vars(recipe.model), alphabet)
        text.require_round_trip(child.vocabulary, str(recipe.finetune.model))
        write_description(child, writer)
        _write_extension(writer, child.vocabulary, added)

    spec = {"child of": fitted.digest(), "model": non_default(recipe.model), **text.spec}
    if "fp16" in precisions:
        spec["fits fp16"] = True
    artifact = workspace.cache.build(spec, make)
    child = read_description(artifact)
    _report_extension(report, artifact, whose="the parent's ")
    _report_prompt(report, child.backend)
    if lacking := parent.backend.lacking_languages:
        report.notes.append(f"{reference} lacks {', '.join(lacking)}, and gains a new code for it")
        report.tags["vocab.new_languages"] = " ".join(lacking)

    is_asked_for_target = bool(child.directions) or artifact.json(EXTENSION)["targets"] > 1
    leads = {}
    if recipe.data.is_multilingual or (is_asked_for_target and recipe.language_pairs):
        leads = leads_for(child.vocabulary.tokenizer(), recipe.directions)
    lora = recipe.finetune.lora
    return Vocab(
        child.vocabulary,
        child.backend,
        dependencies(recipe.depends_on),
        parent=fitted if keeps_head else copy,  # With a new head it has no scores of its own.
        tuning=Tuning(child.backend.finetuning_defaults(bool(lora)), recipe.left_to_parent, lora),
        leads=leads,
    )


def _inherited(workspace: Workspace, recipe: Recipe, parent: ModelFolder) -> Recipe:
    """Return the recipe with its parent's shape, and record the keys that it has taken over."""
    given = recipe.flat()
    recipe = inherit(recipe, workspace.resolved.code, parent)
    parents_keys = {f"model.{key}" for key in parent.backend.recipe_settings()}
    report = Report()
    report.results.recipe = recipe.document()
    for key, value in recipe.flat().items():
        if key in parents_keys and key not in given:
            report.parameters[key] = value
    workspace.live.send(report)
    return recipe


def _warn_of_other_languages(
    workspace: Workspace, recipe: Recipe, parent: ModelDescription, reference: str
) -> None:
    """Warn if a parent was made to translate other languages than the recipe's."""
    learnt = parent.task.language_pairs(parent.all_directions)
    if not (learnt and recipe.language_pairs):
        return
    for direction in learnt:
        sides = zip(direction, recipe.sides, strict=True)
        if all(language == UNKNOWN or serves(language, wanted) for language, wanted in sides):
            return
    workspace.live.warn(f"{reference} was made to translate {parent.source} to {parent.target}.")


def _write_extension(writer: ArtifactWriter, vocabulary: Vocabulary, added: list[str]) -> None:
    """Store what a cached run needs to know of an extended vocabulary without loading it."""
    tokenizer = vocabulary.tokenizer()
    targets = len(target_codes(tokenizer))
    writer.write_json(EXTENSION, {"size": tokenizer.vocab_size, "added": added, "targets": targets})


def _report_extension(report: Report, artifact: Artifact, whose: str = "") -> None:
    """Add to the report how large an extended vocabulary is, and which characters it gained."""
    extension = artifact.json(EXTENSION)
    added = extension["added"]
    size = plural(extension["size"], "piece")
    report.summary = f"{size}, with those added for {listed(added)}" if added else whose + size
    report.path = str(artifact.folder)
    report.facts["added"] = added
    report.tags["vocab.added"] = " ".join(map(visible_name, added))


def _report_prompt(report: Report, backend: Backend) -> None:
    """Add the model's prompt to the report, if it has one."""
    if backend.prompt:
        report.tags["finetune.prompt"] = backend.prompt
    if backend.prompt.replace(TEXT, ""):
        report.notes.append(f"the prompt is {backend.prompt!r}")
