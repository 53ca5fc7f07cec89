"""The formats that a model can be exported in, and what each cannot express."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Literal, NamedTuple

from ... import InputError
from ..backends.transformers.definition import Definition
from ..settings import DROPOUTS, DecodeSettings, ModelSettings

Precision = Literal["fp32", "fp16", "int8"]
LIBRARIES = {"ctranslate2": "ctranslate2", "huggingface": "transformers"}  # which read each
CONVERTED = ("t5", "mt5", "bart", "mbart", "m2m_100", "pegasus")  # by CTranslate2; NLLB is m2m_100

# What each format can express. Any setting that is not named here must be at its default.
_ANY_VALUE = (
    *("d_model", "heads", "d_ff", "encoder_layers", "decoder_layers", "max_length"),
    *("norm", "output_bias", "start_vector", *DROPOUTS),
)
_ACTIVATIONS, _SINUSOIDS = ("relu", "gelu", "swish"), ("sinusoidal", "sinusoidal_halves")
_CHOICES = {
    "ctranslate2": {
        "activation": (*_ACTIVATIONS, "swiglu"),
        "norm_type": ("layer", "rms"),
        "positions": (*_SINUSOIDS, "learned", "rotary"),
    },
    "huggingface": {"activation": _ACTIVATIONS, "positions": _SINUSOIDS},
}


class Export(NamedTuple):
    format: str
    precision: str = "fp32"

    @property
    def name(self) -> str:
        return f"{self.format}-{self.precision}"

    def check(self, model: ModelSettings | None, decode: DecodeSettings) -> None:
        """Refuse what this format would change. The model's settings may not be known yet."""
        if self == ("huggingface", "int8"):
            raise InputError("The huggingface format cannot express precision int8.")
        for name in ("temperature", "max_tokens"):
            if getattr(decode, name):
                raise InputError(f"The {self.format} format cannot express decode.{name}.")
        if model is None or model.is_pretrained:
            return
        if refused := _inexpressible(model, self.format):
            settings = " or ".join(f"model.{name}={getattr(model, name)}" for name in refused)
            able = (other for other in LIBRARIES if not _inexpressible(model, other))
            advice = "".join(f" The {other} format can." for other in able)
            raise InputError(f"The {self.format} format cannot express {settings}.{advice}")

    def check_directions(self, several: bool, is_checkpoint: bool) -> None:
        """Refuse several directions where the format has no way to ask for one.

        Marian's tokenizer gives only a Marian model's language tokens, and CTranslate2 gets one
        prompt of a checkpoint.
        """
        if several and is_checkpoint != (self.format == "huggingface"):
            able = "huggingface" if is_checkpoint else "ctranslate2"
            raise InputError(
                f"The {self.format} format cannot express this model's data.directions. "
                f"The {able} format can."
            )

    def check_checkpoint(self, definition: Definition) -> None:
        if self.format == "ctranslate2" and definition.config["model_type"] not in CONVERTED:
            raise InputError(
                f"The ctranslate2 format takes checkpoints of the types {', '.join(CONVERTED)}, "
                f"and not {definition.config['model_type']}. The huggingface format takes any."
            )


def _inexpressible(model: ModelSettings, format: str) -> list[str]:
    allowed = _CHOICES[format] | dict.fromkeys(("d_k", "d_v"), (None, model.d_model / model.heads))
    return [
        field.name
        for field in fields(model)
        if field.name not in _ANY_VALUE
        and getattr(model, field.name) not in allowed.get(field.name, (field.default,))
    ]


def refuse_unused(weights: Collection[str], format: str) -> None:
    """A writer takes out each weight that it uses. Without the rest, the model would be another."""
    if weights:
        names = ", ".join(sorted(weights)[:3]) + ", ..." * (len(weights) > 3)
        raise InputError(f"The {format} format has no place for the weights {names}.")


@dataclass(frozen=True, kw_only=True)
class ExportSettings:
    ctranslate2: Precision | tuple[Precision, ...] = ()
    """Export and score in this precision, or in each of a list: `fp32`, `fp16`, `int8`."""
    huggingface: Precision | tuple[Precision, ...] = ()
    """The same as a folder for `transformers`: `fp32`, `fp16`."""

    def each(self) -> list[Export]:
        asked = {name: getattr(self, name) for name in LIBRARIES}
        return [
            Export(name, precision)
            for name, wanted in asked.items()
            for precision in dict.fromkeys([wanted] if isinstance(wanted, str) else wanted)
        ]
