"""The backend of a CTranslate2 export, which can only translate."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from .... import InputError
from ...description import Backend, ModelDescription
from ...folder import EXPORT_CONFIG, description_files
from ...weights import Weights
from ..prompt_template import PromptTemplate

QUANTIZATIONS = {"fp32": "float32", "fp16": "float16", "int8": "int8"}  # CTranslate2's names.


@dataclass(frozen=True)
class CTranslate2Backend(Backend):
    """An export for CTranslate2, whose own files hold the network and its weights."""

    longest_input: int
    template: PromptTemplate

    name = "ctranslate2"
    description_file = EXPORT_CONFIG
    format = 4
    requirements = ("ctranslate2",)
    has_safetensors = False

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Return the backend that `to_json` has described."""
        return cls(stored["max_length"], PromptTemplate(**stored["template"]))

    def to_json(self) -> dict[str, Any]:
        """Return what CTranslate2's own files do not say of the model's input."""
        return {"max_length": self.longest_input, "template": asdict(self.template)}

    @property
    def max_length(self) -> int:
        """The most tokens that the model reads at once."""
        return self.longest_input

    def require_network(self, where: str) -> None:
        """Raise InputError, since an export has no network to train or to export again."""
        raise InputError(f"{where} is a CTranslate2 export. Give the model it was made from.")

    def open_predictor(self, model: ModelDescription, weights: Weights, device: str | None) -> Any:
        """Load the export into CTranslate2, and return a translator that searches with it."""
        from ...translation.translator import Translator
        from .searcher import CTranslate2Searcher

        tokenizer = model.vocabulary.tokenizer()
        searcher = CTranslate2Searcher(
            weights.path, tokenizer, self.template, self.max_length, device
        )
        translator = Translator(model.task, searcher, tokenizer, model.decode)
        translator.source = model.source
        translator.target = model.target
        translator.directions = model.directions
        translator.confidence_fit = model.confidence_fit
        return translator


def describe_export(model: ModelDescription, template: PromptTemplate, path: Path) -> None:
    """Add a model's description and its tokenizer to the folder that CTranslate2 has written."""
    exported = replace(model, backend=CTranslate2Backend(model.max_length, template))
    for name, content in description_files(exported, {}).items():
        (path / name).write_bytes(content)
