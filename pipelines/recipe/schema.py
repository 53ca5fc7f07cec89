"""The recipe. Each package owns the settings of its own part, and this only puts them together."""

import hashlib
import re
from dataclasses import MISSING, dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ModelWrapValidatorHandler, model_validator

from ... import InputError
from ...data.settings import CleanSettings, DataSettings, VocabSettings
from ...data.source import ROLES, Languages, Source
from ...infra.cluster.workers import ComputeSettings
from ...model.export.formats import ExportSettings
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
from ...model.tasks import TASKS, Name, Task
from .registry import RegistrySettings
from .sweep import SweepSettings

SHARED_WITH_PRETRAINING = ("seed", "optimizer", "weight_decay", "clip_norm", "log_every")
# The keys of `train` that have other defaults in fine-tuning.
TUNING_KEYS = {
    *("steps", "batch_tokens", "learning_rate", "warmup_steps", "schedule", "clip_norm"),
    *("label_smoothing", "checkpoint_every", "valid_sentences", "log_every"),
}


@dataclass(frozen=True, kw_only=True)
class FinetuneSettings:
    model: str | None = None
    """Any `MODEL` to start from. Its vocabulary and shape are kept; the dropouts may change."""
    freeze: tuple[str, ...] = ()
    """Parts that stay as they are, such as `[embedding, encoder.layers.0]`. `*` matches any."""
    prompt: str | None = None
    """What a `transformers` checkpoint reads, with `{text}` in it. Left out: its own prefix."""
    lora: LoraSettings | None = None
    """Train only low-rank adapters of such a checkpoint, as in `{rank: 16}`."""

    def __post_init__(self) -> None:
        for key in ("freeze", "prompt", "lora"):
            if getattr(self, key) and not self.model:
                raise ValueError(f"{key} needs finetune.model, the model to start from")
        if self.prompt is not None and self.prompt.count(TEXT) != 1:
            raise ValueError(f"prompt must hold {TEXT} once, where the text goes")


class Recipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: str
    """Names the MLflow experiment and the registered model. Left out: the file's name."""
    description: str = ""
    """Shown by `attnflow recipes`, at the start of a run, and in MLflow."""
    task: Name = "translate"
    """What the model learns, and so which stacks it has. Left out: `translate`."""
    depends_on: tuple[str, ...] = ()
    """Files that your filter or your model reads or imports. Changing one runs that code again."""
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
        """In fine-tuning, the parent decides what is left out of `model`, and some other keys."""
        values = _with_the_tasks_defaults(values)
        recipe = build(values)
        if recipe.finetune.model and isinstance(values, dict):
            keys = {"model": vars(recipe.model).keys(), "train": TUNING_KEYS}
            left = {f"{b}.{key}" for b in keys for key in keys[b] - values.get(b, {}).keys()}
            recipe._left_to_parent = frozenset(left | {"average"} - values.keys())
        return recipe

    @model_validator(mode="after")
    def _check_across_parts(self) -> Self:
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
        if self.model.is_pretrained and not self.finetune.model:
            raise ValueError("model.network is transformers only with such a finetune.model")
        if self.finetune.model and self.vocab.model:
            raise ValueError("vocab.model cannot be set, as fine-tuning keeps the vocabulary")
        return self

    @model_validator(mode="after")
    def _check_against_the_task(self) -> Self:
        task = self.as_task()
        if not (self.model.is_pretrained or all(getattr(self.model, k) for k in task.layer_keys)):
            raise ValueError(f"model needs {' and '.join(task.layer_keys)} to {task.command}")
        if self.train.valid_metric not in (known := ("loss", *task.metrics[:1])):
            raise ValueError(f"train.valid_metric must be {' or '.join(known)} for {self.task}")
        if self.finetune.prompt and not (task.has_references or task.has_labels):
            raise ValueError(f"finetune.prompt is for a task with answers, not for {self.task}")
        if self.pretrain.steps and not task.pretraining:
            able = " and ".join(name for name, each in TASKS.items() if each.pretraining)
            raise ValueError(f"pretrain is for {able}, not for {self.task}")
        self.registry.check(self.data, task, self.evaluate)
        if task.translates:
            if missing := [side for side in Languages._fields if not getattr(self.data, side)]:
                raise ValueError(f"data.{missing[0]} is missing")
            self._check_languages()
            return self
        sources = [source for each in self.data.sets.values() for source in each]
        for key, used in {
            "a list of languages": self.data.is_multilingual,
            "decode.glossary": self.decode.glossary,
            "export": self.export.each(),
            "clean.language_id": self.clean.language_id,
            "a source's `model`": any(source.model for source in sources),
            "a source's `references`": not task.has_references
            and any(s.references for s in sources),
            **{f"train.{key}": getattr(self.train, key) for key in AUGMENTATIONS},
            "evaluate.comet": self.evaluate.comet,
            "evaluate.paper_bleu": self.evaluate.paper_bleu,
            "evaluate.tokenized_bleu": self.evaluate.tokenized_bleu,
        }.items():
            if used:
                raise ValueError(f"{key} is for translation, not for {self.task}")
        return self

    def _check_languages(self) -> None:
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
        """The two languages, or what stands in their place, such as text and label."""
        return ROLES.get(self.as_task().reads) or self.data.languages

    @property
    def direction(self) -> str | None:
        """Such as "en to de", if it translates. A name holds only one such value."""
        names = sorted(" to ".join(each) for each in self.directions)
        return ", ".join(names) if self.as_task().translates else None

    @property
    def directions(self) -> list[Languages]:
        """`sides`, and after it those of a multilingual model's other directions."""
        return self.data.all_directions if self.as_task().translates else [self.sides]

    @property
    def learns_from_text_alone(self) -> bool:
        return not self.as_task().has_targets or bool(self.pretrain.steps)

    @property
    def left_to_parent(self) -> list[str]:
        return sorted(self._left_to_parent)

    def as_task(self) -> Task:
        return TASKS[self.task].configured(self.noise)

    def code(self) -> bytes:
        """The file of the user's attention or network, as it is now."""
        return _content("model", file) if (file := self.model.code_file) else b""

    @property
    def synthesizes(self) -> bool:
        return any(source.model for source in self.data.train)

    def for_pretraining(self) -> Self:
        """The recipe of the `pretrain` stage: this one's model and texts, on another task."""
        given = self.pretrain
        train = TrainSettings(
            **{key: getattr(self.train, key) for key in SHARED_WITH_PRETRAINING},
            **{key: getattr(given, key) for key in ("steps", "batch_tokens", "learning_rate")},
            warmup_steps=given.steps // 20 or 1,
            schedule="linear",
            label_smoothing=0.0,
            checkpoint_every=min(-(-given.steps // 4), TrainSettings.checkpoint_every),
            keep_last=1,
            keep_best=0,
        )
        model = replace(self.model, dropout=given.dropout, word_dropout=0.0)
        changes = {"model": model, "train": train, "average": AverageSettings(last=1)}
        return self.model_copy(update={"task": self.as_task().pretraining, **changes})

    def document(self) -> dict[str, Any]:
        """Every setting, as plain data that gives this recipe again."""
        document = self.model_dump(mode="json")
        for key in self._left_to_parent | ({"train.steps"} if self.train.epochs else set()):
            block, _, name = key.partition(".")
            del (document[block] if name else document)[name or block]
        tests = {name: list(map(_brief, each)) for name, each in (self.data.test or {}).items()}
        document["data"] |= {
            "train": list(map(_brief, self.data.train)),
            "valid": self.data.valid and list(map(_brief, self.data.valid)),
            "test": None if self.data.test is None else tests,
        }
        return document

    def flat(self) -> dict[str, Any]:
        """The same by dotted key, as on the command line."""
        flat: dict[str, Any] = {}
        for key, value in self.document().items():
            inner = value.items() if isinstance(value, dict) else [("", value)]
            flat |= {f"{key}.{name}".rstrip("."): each for name, each in inner}
        return flat


def _with_the_tasks_defaults(values: Any) -> Any:
    """Also with no layers in the stack that the task lacks, whatever the recipe extends."""
    if not isinstance(values, dict) or not (task := TASKS.get(str(values.get("task")))):
        return values
    values = dict(values)
    for block, defaults in task.defaults.items():
        if isinstance(given := values.get(block, {}), dict):
            values[block] = {**defaults, **given}
    given = values.get("model", {})
    if task.absent_layers and isinstance(given, dict) and given.get("network") != PRETRAINED:
        values["model"] = given | task.absent_layers
    return values


def _content(key: str, file: str) -> bytes:
    try:
        return Path(file).read_bytes()
    except OSError as error:
        raise InputError(f"{key}: cannot read {file}: {error.strerror}.") from None


def dependencies(files: tuple[str, ...]) -> dict[str, list[str]]:
    """What `depends_on` adds to the key of a stage that runs the user's code."""
    digests = [hashlib.sha256(_content("depends_on", file)).hexdigest() for file in files]
    return {"depends_on": digests} if digests else {}


def languages_to_read(data: DataSettings, source: Source) -> list[Languages | None]:
    """One entry for each reading of a source. None stands for the recipe's own two sides."""
    stated = data.is_multilingual or source.languages
    return [pair if stated else None for pair in data.pairs_of(source)]


def non_default(settings: Any, *, besides: tuple[str, ...] = ()) -> dict[str, Any]:
    """The settings that are not at their default. Only they enter a key, so that adding a setting
    to attnflow leaves every store valid."""
    return {
        field.name: list(value) if isinstance(value, tuple) else value
        for field in fields(settings)
        if field.name not in besides
        and ((value := getattr(settings, field.name)) != field.default or field.default is MISSING)
    }


def _brief(source: object) -> dict[str, Any]:
    settings = non_default(source)
    return {"path": settings.pop("path"), **settings}
