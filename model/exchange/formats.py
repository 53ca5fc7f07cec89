"""The formats that a model can be exported in, and what each cannot express."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Literal, NamedTuple

from ... import InputError
from ..settings import DecodeSettings, ModelSettings

Precision = Literal["fp32", "fp16", "int8"]
LIBRARIES = {"ctranslate2": "ctranslate2", "huggingface": "transformers"}  # which read each
PAPERS_FORM = ("scale_embeddings", "embedding_norm", "output_transform", "norm_epsilon")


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
        if model is None:
            return
        even = (None, model.d_model / model.heads)
        in_neither = [name for name in ("d_k", "d_v") if getattr(model, name) not in even]
        in_neither += [n for n in PAPERS_FORM if getattr(model, n) != getattr(ModelSettings, n)]
        in_neither += ["activation"] * (model.activation == "gelu_tanh")
        refused = list(in_neither)
        if self.format == "huggingface":
            refused += ["norm"] * (model.norm == "pre")
            refused += ["positions"] * (model.positions == "learned")
        if refused:
            settings = " or ".join(f"model.{name}={getattr(model, name)}" for name in refused)
            advice = "" if in_neither else " The ctranslate2 format can."
            raise InputError(f"The {self.format} format cannot express {settings}.{advice}")


@dataclass(frozen=True, kw_only=True)
class ExportSettings:
    ctranslate2: Precision | tuple[Precision, ...] = ()
    """Export and score in this precision, or in each of a list: `fp32`, `fp16`, `int8`."""
    huggingface: Precision | tuple[Precision, ...] = ()
    """The same as a Marian folder for `transformers`: `fp32`, `fp16`."""

    def each(self) -> list[Export]:
        asked = {name: getattr(self, name) for name in LIBRARIES}
        return [
            Export(name, precision)
            for name, wanted in asked.items()
            for precision in dict.fromkeys([wanted] if isinstance(wanted, str) else wanted)
        ]


def require(library: str, extra: str) -> None:
    if find_spec(library) is None:
        raise InputError(f"This needs {library}: pip install 'attnflow[{extra}]'")
