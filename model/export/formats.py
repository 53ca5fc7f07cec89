"""The formats and precisions that a model can be exported in."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from ... import InputError
from ..settings import DecodeSettings

Precision = Literal["fp32", "bf16", "fp16", "int8"]
# The library that reads each format.
LIBRARIES = {"ctranslate2": "ctranslate2", "huggingface": "transformers"}


class Export(NamedTuple):
    """A format to export in, and the precision of its weights."""

    format: str
    precision: str = "fp32"

    @property
    def name(self) -> str:
        """The export's name in a run's results, such as `ctranslate2-int8`."""
        return f"{self.format}-{self.precision}"

    def check(self, decode: DecodeSettings) -> None:
        """Raise InputError if the format cannot express its precision or this way to decode."""
        if self in (("huggingface", "int8"), ("ctranslate2", "bf16")):
            raise InputError(f"The {self.format} format cannot express precision {self.precision}.")
        for name in ("temperature", "max_tokens"):
            if getattr(decode, name):
                raise InputError(f"The {self.format} format cannot express decode.{name}.")


@dataclass(frozen=True, kw_only=True)
class ExportSettings:
    """The exports that a run makes and scores: the `export` section of a recipe."""

    ctranslate2: Precision | tuple[Precision, ...] = ()
    """Export and score in this precision, or in each of a list: `fp32`, `fp16`, `int8`."""
    huggingface: Precision | tuple[Precision, ...] = ()
    """The same as a folder for `transformers`: `fp32`, `bf16`, `fp16`."""

    def each(self) -> list[Export]:
        """Return every export that is asked for, once."""
        exports = []
        for format in LIBRARIES:
            asked = getattr(self, format)
            precisions = [asked] if isinstance(asked, str) else asked
            exports += [Export(format, precision) for precision in dict.fromkeys(precisions)]
        return exports
