"""The `Recipe` class, which puts together the settings that each package defines for its part."""

import hashlib
import math
import re
from collections.abc import Iterable
from dataclasses import MISSING, dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ModelWrapValidatorHandler, model_validator

from ... import InputError
from ...data.settings import CleanSettings, DataSettings, VocabSettings
from ...data.source import Languages, Source
from ...infra.cluster.workers import ComputeSettings
from ...model.export.formats import ExportSettings
from ...model.metrics.names import check_user_key
from ...model.settings import (
    AUGMENTATIONS,
    PRETRAINED,
    TEXT,
    AverageSettings,
    DecodeSettings,
    EvaluateSettings,
    LoraSettings,
    ModelSettings,
    NoiseSettings,
    PretrainSettings,
    TrainSettings,
)
from ...model.tasks import TASKS, TRANSLATE, Name, Task
from ...model.tasks.scores import metrics_for
from .registry import RegistrySettings
from .sweep import SweepSettings

SHARED_WITH_PRETRAINING = ("seed", "optimizer", "weight_decay", "clip_norm", "log_every")
# What a message calls those of a task's options that are not one key of a recipe.
OPTION_NAMES = {
    "data.directions": "a list of languages",
    "synthetic text": "a source's `model`",
    "references": "a source's `references`",
}
# The keys of `train` that have other defaults in fine-tuning.
TUNING_KEYS = {
    *("steps", "batch_tokens", "learning_rate", "warmup_steps", "schedule", "clip_norm"),
    *("label_smoothing", "checkpoint_every", "valid_sentences", "log_every"),
}


@dataclass(frozen=True, kw_only=True)
class FinetuneSettings:
    """A recipe's `finetune` block: the model to start from, and which of its weights train."""

    model: str | None = None
    """Any `MODEL` to start from. Its vocabulary and shape are kept; the dropouts may change."""
    checksum: str | None = None
    """The SHA-256 that its weights must have. A run's logged `recipe.yaml` gives it."""
    freeze: tuple[str, ...] = ()
    """Parts that stay as they are, such as `[embedding, encoder.layers.0]`. `*` matches any."""
    prompt: str | None = None
    """What a `transformers` checkpoint reads, or a chat model is asked, with `{text}` in it."""
    lora: LoraSettings | None = None
    """Train only low-rank adapters of that model, as in `{rank: 16}`."""

    def __post_init__(self) -> None:
        for key in ("checksum", "freeze", "prompt", "lora"):
            if getattr(self, key) and not self.model:
                raise ValueError(f"{key} needs finetune.model, the model to start from")
        if self.prompt is not None and self.prompt.count(TEXT) != 1:
            raise ValueError(f"prompt must hold {TEXT} once, where the text goes")


class Recipe(BaseModel):
    """Every setting of a run, validated and frozen."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: str
    """Names the MLflow experiment and the registered model. Left out: the file's name."""
    description: str = ""
    """Shown by `attnflow recipes`, at the start of a run, and in MLflow."""
    task: Name = "translate"
    """What the model learns, and so which stacks it has. Left out: `translate`."""
    depends_on: tuple[str, ...] = ()
    """Files that your own code reads or imports. Changing one runs that code again."""
    data: DataSettings
    finetune: FinetuneSettings = FinetuneSettings()
    clean: CleanSettings = CleanSettings()
    vocab: VocabSettings = VocabSettings()
    model: ModelSettings = ModelSettings()
    noise: NoiseSettings = NoiseSettings()
    pretrain: PretrainSettings = PretrainSettings()
    train: TrainSettings = TrainSettings()
    average: AverageSettings = AverageSettings()
    decode: DecodeSettings = DecodeSettings()
    evaluate: EvaluateSettings = EvaluateSettings()
    export: ExportSettings = ExportSettings()
    registry: RegistrySettings = RegistrySettings()
    compute: ComputeSettings = ComputeSettings()
    sweep: SweepSettings = SweepSettings()

    _left_to_parent: frozenset[str] = frozenset()  # dotted keys, and `average`

    @model_validator(mode="wrap")
    @classmethod
    def _note_what_is_left_out(cls, values: Any, build: ModelWrapValidatorHandler[Self]) -> Self:
        """Build the recipe, and note which omitted keys the model being fine-tuned will decide."""
        values = _with_the_main_metric(_with_the_tasks_defaults(values))
        recipe = build(values)
        if recipe.finetune.model and isinstance(values, dict):
            inheritable = {"model": vars(recipe.model).keys(), "train": TUNING_KEYS}
            left_out = {"average"} - values.keys()
            for block, keys in inheritable.items():
                left_out |= {f"{block}.{key}" for key in keys - values.get(block, {}).keys()}
            recipe._left_to_parent = frozenset(left_out)
        return recipe

    @model_validator(mode="after")
    def _check_across_parts(self) -> Self:
        """Refuse a bad name, and settings of different blocks that contradict each other."""
        if not re.fullmatch(r"\w[\w.-]{0,99}", self.name):
            raise ValueError(f"name may hold letters, digits, dots and dashes, not {self.name!r}")
        for kind, wanted, kept in (
            ("last", self.average.last, self.train.keep_last),
            ("best", self.average.best, self.train.keep_best),
        ):
            if wanted and wanted > kept:
                raise ValueError(
                    f"average.{kind} is {wanted}, but training keeps only {kept} such checkpoints; "
                    f"raise train.keep_{kind}"
                )
        if self.average.ema and not self.train.ema_decay:
            raise ValueError("average.ema needs train.ema_decay, such as 0.999")
        if self.average.ema and self.finetune.lora:
            raise ValueError(
                "average.ema cannot go with finetune.lora, since the product of two averages is "
                "not the average of the products; use average.last or average.best"
            )
        if self.model.network == PRETRAINED and not self.finetune.model:
            raise ValueError("model.network is transformers only with such a finetune.model")
        if self.finetune.model and self.vocab.model:
            raise ValueError("vocab.model cannot be set, as fine-tuning keeps the vocabulary")
        return self

    @model_validator(mode="after")
    def _check_against_the_task(self) -> Self:
        """Refuse settings that the recipe's task cannot use, and require those that it needs."""
        task = self.as_task()
        has_layers = all(getattr(self.model, key) for key in task.layer_keys)
        if not (self.finetune.model or has_layers):  # A parent brings its own.
            raise ValueError(f"model needs {' and '.join(task.layer_keys)} to {task.command}")
        if self.finetune.prompt and "finetune.prompt" not in task.options:
            raise ValueError(f"finetune.prompt is for a task with answers, not for {self.task}")
        if self.pretrain.steps and not task.pretraining:
            able = " and ".join(name for name, other in TASKS.items() if other.pretraining)
            raise ValueError(f"pretrain is for {able}, not for {self.task}")
        self._refuse_other_tasks_settings(task)
        self._check_metrics(task)
        self._check_languages(task)
        return self

    def _check_metrics(self, task: Task) -> None:
        """Refuse a bad name for a user's metric, and a choice of a metric that is not measured."""
        if self.evaluate.metrics and not task.metrics:
            raise ValueError(f"evaluate.metrics is for a task with answers, not for {self.task}")
        for key in self.evaluate.metrics:
            try:
                check_user_key(key)
            except ValueError as error:
                raise ValueError(f"evaluate.metrics: {error}") from None
        self.registry.check(self.data, task, self.evaluate)
        measured = metrics_for(task, settings=self.evaluate, needs_ter=True)
        choices = ["loss", *(key for key in measured if key not in task.likelihood_metrics)]
        if self.train.valid_metric not in choices:
            raise ValueError(f"train.valid_metric must be {' or '.join(choices)} for {self.task}")

    def _refuse_other_tasks_settings(self, task: Task) -> None:
        """Raise ValueError if the recipe uses one of translation's settings that its task lacks."""
        sources = [source for data_set in self.data.sets.values() for source in data_set]
        settings = {
            "data.directions": self.data.is_multilingual,
            "decode.glossary": self.decode.glossary,
            "export": self.export.each(),
            "clean.language_id": self.clean.language_id,
            "synthetic text": any(source.model for source in sources),
            "references": any(source.references for source in sources),
            **{f"train.{key}": getattr(self.train, key) for key in AUGMENTATIONS},
            "train.sampled_softmax": self.train.sampled_softmax,
            "evaluate.comet": self.evaluate.comet,
            "evaluate.paper_bleu": self.evaluate.paper_bleu,
            "evaluate.tokenized_bleu": self.evaluate.tokenized_bleu,
        }
        for option, is_used in settings.items():
            if is_used and option not in task.options:
                name = OPTION_NAMES.get(option, option)
                raise ValueError(f"{name} is for translation, not for {self.task}")

    def _check_languages(self, task: Task) -> None:
        """Require the task's languages, and refuse one-direction settings if there are several."""
        for key in task.required_data:
            if not getattr(self.data, key):
                raise ValueError(f"data.{key} is missing")
        if self.data.is_multilingual and self.train.both_directions_steps:
            raise ValueError(
                "train.both_directions_steps is for one direction; "
                "list the reverse ones in data.directions"
            )
        if self.data.is_multilingual and self.finetune.prompt:
            raise ValueError(
                "finetune.prompt is for one direction; several take the checkpoint's own"
            )

    @property
    def sides(self) -> Languages:
        """The source and target languages, or the task's names for its sides, such as text and
        label."""
        return self.as_task().roles or self.data.languages

    @property
    def language_pairs(self) -> list[Languages]:
        """The directions in which the model translates, of which another task has none."""
        return self.as_task().language_pairs(self.data.all_directions)

    @property
    def direction(self) -> str | None:
        """The translation directions as one string, such as "en to de", or None for another task.

        All versions of a registered model have the same value.
        """
        names = sorted(" to ".join(languages) for languages in self.language_pairs)
        return ", ".join(names) or None

    @property
    def directions(self) -> list[Languages]:
        """Every (source, target) pair that the model learns, starting with `sides`."""
        return self.language_pairs or [self.sides]

    @property
    def learns_from_text_alone(self) -> bool:
        """Whether the run trains on text without targets, in its task or in pretraining."""
        return self.as_task().answer_column == "source" or bool(self.pretrain.steps)

    @property
    def left_to_parent(self) -> list[str]:
        """The omitted dotted keys whose values the model being fine-tuned decides."""
        return sorted(self._left_to_parent)

    def as_task(self) -> Task:
        """Return the `Task` that the recipe names, configured with its noise settings."""
        return TASKS[self.task].configured(self.noise)

    def code(self) -> bytes:
        """Return the bytes of the file with the user's attention or network class, if any."""
        file = self.model.code_file
        return _read_named_file("model", file) if file else b""

    @property
    def synthesizes(self) -> bool:
        """Whether a model translates some training source, as in back-translation."""
        return any(source.model for source in self.data.train)

    def for_pretraining(self) -> Self:
        """Return the recipe of the `pretrain` stage: the same model and texts, on another task."""
        pretrain = self.pretrain
        train = TrainSettings(
            **{key: getattr(self.train, key) for key in SHARED_WITH_PRETRAINING},
            steps=pretrain.steps,
            batch_tokens=pretrain.batch_tokens,
            learning_rate=pretrain.learning_rate,
            warmup_steps=pretrain.steps // 20 or 1,
            schedule="linear",
            label_smoothing=0.0,
            checkpoint_every=min(math.ceil(pretrain.steps / 4), TrainSettings.checkpoint_every),
            keep_last=1,
            keep_best=0,
        )
        model = replace(self.model, dropout=pretrain.dropout, word_dropout=0.0)
        changes = {"model": model, "train": train, "average": AverageSettings(last=1)}
        return self.model_copy(update={"task": self.as_task().pretraining, **changes})

    def document(self) -> dict[str, Any]:
        """Return every setting as plain nested data, from which this recipe can be loaded again."""
        document = self.model_dump(mode="json")
        omitted = set(self._left_to_parent)
        if self.train.epochs:
            omitted.add("train.steps")
        for key in omitted:
            block, _, name = key.partition(".")
            if name:
                del document[block][name]
            else:
                del document[block]

        data = document["data"]
        data["train"] = _source_documents(self.data.train)
        data["valid"] = self.data.valid and _source_documents(self.data.valid)
        if self.data.test is not None:
            tests = self.data.test.items()
            data["test"] = {name: _source_documents(sources) for name, sources in tests}
        return document

    def flat(self) -> dict[str, Any]:
        """Return every setting by its dotted key, such as `train.steps`, as on the command line."""
        settings: dict[str, Any] = {}
        for key, value in self.document().items():
            if isinstance(value, dict):
                settings |= {f"{key}.{name}": setting for name, setting in value.items()}
            else:
                settings[key] = value
        return settings


def _with_the_tasks_defaults(values: Any) -> Any:
    """Return a recipe's raw values with the task's defaults filled in.

    A stack that the task lacks also gets no layers, whatever the recipe extends.
    """
    if not isinstance(values, dict):
        return values
    task = TASKS.get(str(values.get("task")))
    if not task:
        return values
    values = dict(values)
    for block, defaults in task.defaults.items():
        given = values.get(block, {})
        if isinstance(given, dict):
            values[block] = {**defaults, **given}
    model = values.get("model", {})
    if task.absent_layers and isinstance(model, dict) and model.get("network") != PRETRAINED:
        values["model"] = model | task.absent_layers
    return values


def _with_the_main_metric(values: Any) -> Any:
    """Return a recipe's raw values with `registry.metric` choosing the checkpoints to average.

    A score of likelihoods ranks them as the loss does, and `train.valid_metric` has the last word.
    """
    if not isinstance(values, dict):
        return values
    registry, average, train = (values.get(key, {}) for key in ("registry", "average", "train"))
    task = TASKS.get(str(values.get("task", TRANSLATE.name)))
    if not task or not all(isinstance(block, dict) for block in (registry, average, train)):
        return values
    metric = registry.get("metric")
    if not (metric and average.get("best")) or metric in task.likelihood_metrics:
        return values
    return values | {"train": {"valid_metric": metric, **train}}


def _read_named_file(key: str, file: str) -> bytes:
    """Return the bytes of the file that a recipe names under `key`, or raise InputError."""
    try:
        return Path(file).read_bytes()
    except OSError as error:
        raise InputError(f"{key}: cannot read {file}: {error.strerror}.") from None


def dependencies(files: tuple[str, ...]) -> dict[str, list[str]]:
    """Return the hashes of the `depends_on` files, for the cache key of a stage with user code."""
    digests = [hashlib.sha256(_read_named_file("depends_on", file)).hexdigest() for file in files]
    return {"depends_on": digests} if digests else {}


def languages_to_read(data: DataSettings, source: Source) -> list[Languages | None]:
    """Return the language pairs to read from a source. None stands for the recipe's two sides."""
    is_stated = data.is_multilingual or source.languages
    return [pair if is_stated else None for pair in data.pairs_of(source)]


def non_default(settings: Any, *, besides: tuple[str, ...] = ()) -> dict[str, Any]:
    """Return the fields of a dataclass that differ from their defaults, but for those in `besides`.

    Only these enter a cache key, so that adding a setting to attnflow leaves every store valid.
    """
    changed = {}
    for field in fields(settings):
        if field.name in besides:
            continue
        value = getattr(settings, field.name)
        default = field.default if field.default_factory is MISSING else field.default_factory()
        if value != default:
            changed[field.name] = list(value) if isinstance(value, tuple) else value
    return changed


def _source_documents(sources: Iterable[Source]) -> list[dict[str, Any]]:
    """Return each source as a recipe writes it: its path, then its non-default options."""
    documents = []
    for source in sources:
        options = non_default(source)
        documents.append({"path": options.pop("path"), **options})
    return documents
