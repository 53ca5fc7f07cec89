"""What the export formats cannot express of a model on our own layers."""

from collections.abc import Collection
from dataclasses import fields
from typing import Any

from .... import InputError
from ...settings import DROPOUTS, ModelSettings

# Both formats take any value of these. A setting that is named nowhere must be at its default.
_ANY_VALUE = (
    "d_model",
    "heads",
    "d_ff",
    "encoder_layers",
    "decoder_layers",
    "max_length",
    "norm",
    "output_bias",
    "start_vector",
    *DROPOUTS,
)
_ACTIVATIONS = ("relu", "gelu", "swish")
_SINUSOIDS = ("sinusoidal", "sinusoidal_halves")
_CHOICES: dict[str, dict[str, tuple[Any, ...]]] = {
    "ctranslate2": {
        "activation": (*_ACTIVATIONS, "swiglu"),
        "norm_type": ("layer", "rms"),
        "positions": (*_SINUSOIDS, "learned", "rotary"),
    },
    "huggingface": {"activation": _ACTIVATIONS, "positions": _SINUSOIDS},
}


def check_settings(settings: ModelSettings, format: str) -> None:
    """Raise InputError if a format cannot express these settings, and name a format that can."""
    refused = _inexpressible(settings, format)
    if not refused:
        return
    listed = " or ".join(f"model.{name}={getattr(settings, name)}" for name in refused)
    able_formats = [other for other in _CHOICES if not _inexpressible(settings, other)]
    advice = "".join(f" The {other} format can." for other in able_formats)
    raise InputError(f"The {format} format cannot express {listed}.{advice}")


def _inexpressible(settings: ModelSettings, format: str) -> list[str]:
    """Return the names of the settings whose values a format cannot express."""
    usual_width = (None, settings.d_model / settings.heads)
    allowed = _CHOICES[format] | {"d_k": usual_width, "d_v": usual_width}
    return [
        field.name
        for field in fields(settings)
        if field.name not in _ANY_VALUE
        and getattr(settings, field.name) not in allowed.get(field.name, (field.default,))
    ]


def refuse_unused(names: Collection[str], format: str) -> None:
    """Raise InputError if an export has left any weights unused, as it would be another model."""
    if not names:
        return
    shown = sorted(names)[:3]
    if len(names) > 3:
        shown.append("...")
    raise InputError(f"The {format} format has no place for the weights {', '.join(shown)}.")
