"""The model folder: a few files that load with PyTorch and SentencePiece alone.

That of a checkpoint for `transformers` is also a folder for that library.
"""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

from .. import InputError
from .backends.transformers.definition import Definition
from .settings import ModelSettings
from .tasks import TRANSLATE, Task, task_of
from .vocabulary.directions import Direction
from .vocabulary.files import FILE, pack, unpack

FORMAT = 6  # a model is written in the earliest one that can hold it
CONFIG, WEIGHTS, VOCABULARY = "config.json", "model.safetensors", FILE
OWN_CONFIG = "attnflow_config.json"  # where CONFIG is that of `transformers`

# Format 1 is these settings, with these choices, and one SentencePiece model. A model that needs no
# more is still written in it, so that its digest stays and an older attnflow reads it.
FIRST_SETTINGS = {
    *("d_model", "heads", "d_k", "d_v", "d_ff", "encoder_layers", "decoder_layers"),
    *("dropout", "positions", "norm", "activation", "max_length"),
}
FIRST_CHOICES = {"sinusoidal", "learned", "post", "pre", "relu", "gelu"}


class UntrustedCode(InputError):
    def __init__(self, model: object, file: str) -> None:
        super().__init__(
            f"{model} would run the Python code in its {file}. Read it, and if you trust it, give "
            "--trust-code, or trust_code=True in Python. To fine-tune it, name a copy of that file "
            "in the recipe."
        )


def config_of(read: Callable[[str], bytes]) -> dict[str, Any]:
    config = json.loads(read(CONFIG))
    return dict(json.loads(read(OWN_CONFIG)) if "model_type" in config else config)


@dataclass(frozen=True)
class ModelFolder:
    settings: ModelSettings
    source: str
    target: str
    weights: bytes
    vocabulary: bytes
    task: Task = TRANSLATE
    code: bytes = b""  # the content of `settings.code_file`, or a checkpoint's definition
    directions: tuple[Direction, ...] = ()  # of a multilingual model; the two above are the first

    def files(self) -> dict[str, bytes]:
        files, model = {WEIGHTS: self.weights, **unpack(self.vocabulary)}, self.settings.portable()
        if model.code_file:
            files[model.code_file] = self.code
        settings = {
            field.name: value
            for field in fields(model)
            if (value := getattr(model, field.name)) != field.default
            or field.name in FIRST_SETTINGS
        }
        choices = {value for value in settings.values() if isinstance(value, str)}
        plain = (
            VOCABULARY in files and settings.keys() == FIRST_SETTINGS and choices <= FIRST_CHOICES
        )
        task, swapped = self.task.described(), settings.keys() & {"attention", "network"}
        config = {
            "format": 4 if swapped else 3 if task else 1 if plain else 2,
            **task,
            "source": self.source,
            "target": self.target,
            "model": settings,
            "sha256": {name: hashlib.sha256(data).hexdigest() for name, data in files.items()},
        }
        if model.is_pretrained:
            config |= {"format": 5, "checkpoint": json.loads(self.code)}
            files |= Definition.of(self.code).files(self.task.labels)
        if self.directions:
            config |= {"format": 6, "directions": self.directions}
        return {
            OWN_CONFIG if model.is_pretrained else CONFIG: json.dumps(config, indent=2).encode(),
            **files,
        }

    @classmethod
    def open(cls, path: Path, trust_code: bool = False) -> Self:
        try:
            folder = cls.read(lambda name: (path / name).read_bytes())
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}.") from None
        except (KeyError, TypeError, json.JSONDecodeError, UnicodeDecodeError):
            raise InputError(f"{path / CONFIG} does not describe an attnflow model.") from None
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        if folder.settings.code_file and not trust_code:
            raise UntrustedCode(path, folder.settings.code_file)
        return folder

    @classmethod
    def read(cls, read: Callable[[str], bytes]) -> Self:
        """For a folder of the user's own store, whose code is trusted."""
        config = config_of(read)
        if config["format"] > FORMAT:
            raise InputError(
                f"The model has format {config['format']}, and this attnflow reads up to {FORMAT}. "
                "Upgrade attnflow."
            )
        try:
            settings, task = ModelSettings(**config["model"]).portable(), task_of(config)
        except (KeyError, TypeError, ValueError):  # a format gains settings as attnflow does
            raise InputError(
                f"{CONFIG} has format {config['format']}, but not with settings that this attnflow "
                "knows. Upgrade attnflow, if a newer one wrote it."
            ) from None
        names = filter(None, (WEIGHTS, *config["sha256"], settings.code_file))
        files = {name: read(Path(name).name) for name in dict.fromkeys(names)}
        for name, data in files.items():
            if hashlib.sha256(data).hexdigest() != config["sha256"][name]:
                raise InputError(f"{name} is damaged: its hash is not the one in {CONFIG}.")
        languages, code = (config["source"], config["target"]), files.pop(settings.code_file, b"")
        if settings.is_pretrained:
            code = Definition.of(json.dumps(config["checkpoint"]).encode()).code()
        directions = tuple((source, target) for source, target in config.get("directions", ()))
        return cls(settings, *languages, files.pop(WEIGHTS), pack(files), task, code, directions)
