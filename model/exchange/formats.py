"""The formats that a model can be exported in, and what each cannot express."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Literal

from ... import InputError
from ..settings import ModelSettings


@dataclass(frozen=True, kw_only=True)
class ExportSettings:
    format: Literal["ctranslate2", "huggingface"]
    """`huggingface` is a Marian folder for `transformers`."""
    precision: Literal["fp32", "fp16", "int8"] = "fp32"
    """Of the weights. `int8` is for `ctranslate2` alone."""

    def __post_init__(self) -> None:
        if (self.format, self.precision) == ("huggingface", "int8"):
            raise InputError("The huggingface format cannot express precision int8.")

    @property
    def name(self) -> str:
        return f"{self.format}-{self.precision}"

    def check(self, model: ModelSettings) -> None:
        """Refuse a model that this format would change."""
        head = model.d_model / model.heads
        possible = {"d_k": (None, head), "d_v": (None, head)}
        refused = [name for name, values in possible.items() if getattr(model, name) not in values]
        if self.format == "huggingface":
            refused += ["norm"] * (model.norm == "pre")
            refused += ["positions"] * (model.positions == "learned")
        if refused:
            settings = " or ".join(f"model.{name}={getattr(model, name)}" for name in refused)
            advice = "" if set(refused) & set(possible) else " The ctranslate2 format can."
            raise InputError(f"The {self.format} format cannot express {settings}.{advice}")


def require(library: str, extra: str) -> None:
    if find_spec(library) is None:
        raise InputError(f"This needs {library}: pip install 'attnflow[{extra}]'")
