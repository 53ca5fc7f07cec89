"""The recipe. Each package owns the settings of its own part, and this only puts them together."""

import re
from dataclasses import MISSING, dataclass, fields, replace
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ModelWrapValidatorHandler, model_validator

from ...data.settings import CleanSettings, DataSettings, VocabSettings
from ...infra.cluster.workers import ComputeSettings
from ...model.exchange.formats import ExportSettings
from ...model.settings import (
    AverageSettings,
    DecodeSettings,
    EvaluateSettings,
    ModelSettings,
    TrainSettings,
)
from ..sweeps.settings import SweepSettings


@dataclass(frozen=True, kw_only=True)
class RegistrySettings:
    margin: float = 0.0
    """A model becomes `champion` only if its validation BLEU is higher by more than this."""


@dataclass(frozen=True, kw_only=True)
class FinetuneSettings:
    model: str | None = None
    """Any `MODEL` to start from. Its vocabulary and shape are kept; `model.dropout` may change."""
    freeze: tuple[str, ...] = ()
    """Parts that stay as they are, such as `[embedding, encoder.layers.0]`. `*` matches any."""

    def __post_init__(self) -> None:
        if self.freeze and not self.model:
            raise ValueError("freeze needs finetune.model, the model to start from")


class Recipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: str
    """Names the MLflow experiment and the registered model. Left out: the file's name."""
    description: str = ""
    """Shown by `attnflow recipes`, at the start of a run, and in MLflow."""
    data: DataSettings
    finetune: FinetuneSettings = FinetuneSettings()
    clean: CleanSettings = CleanSettings()
    vocab: VocabSettings = VocabSettings()
    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()
    average: AverageSettings = AverageSettings()
    decode: DecodeSettings = DecodeSettings()
    evaluate: EvaluateSettings = EvaluateSettings()
    export: ExportSettings = ExportSettings()
    registry: RegistrySettings = RegistrySettings()
    compute: ComputeSettings = ComputeSettings()
    sweep: SweepSettings = SweepSettings()

    _left_to_parent: frozenset[str] = frozenset()  # keys of `model`

    @model_validator(mode="wrap")
    @classmethod
    def _note_what_is_left_out(cls, values: Any, build: ModelWrapValidatorHandler[Self]) -> Self:
        """In fine-tuning, a key of `model` that is left out is the parent's, not the default."""
        recipe = build(values)
        if recipe.finetune.model and isinstance(values, dict):
            recipe._left_to_parent = frozenset(vars(recipe.model).keys() - values.get("model", {}))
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
        if self.finetune.model and self.vocab.model:
            raise ValueError("vocab.model cannot be set, as fine-tuning keeps the vocabulary")
        return self

    @property
    def scoring_decode(self) -> DecodeSettings:
        """For the paper's BLEU, a test set's lines go to the model as they are, as its did."""
        as_they_are = replace(self.decode, split_sentences=False, keep_placeholders=False)
        return as_they_are if self.evaluate.paper_bleu else self.decode

    def document(self) -> dict[str, Any]:
        """Every setting, as plain data that gives this recipe again."""
        document = self.model_dump(mode="json", exclude={"model": set(self._left_to_parent)})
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


def chosen(settings: Any, *, besides: tuple[str, ...] = ()) -> dict[str, Any]:
    """The settings that are not at their default. Only they enter a key, so that adding a setting
    to attnflow leaves every store valid."""
    return {
        field.name: list(value) if isinstance(value, tuple) else value
        for field in fields(settings)
        if field.name not in besides
        and ((value := getattr(settings, field.name)) != field.default or field.default is MISSING)
    }


def _brief(source: object) -> dict[str, Any]:
    settings = chosen(source)
    return {"path": settings.pop("path"), **settings}
