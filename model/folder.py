"""The model folder: a few files that load with PyTorch and SentencePiece alone."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

from .. import InputError
from .settings import ModelSettings
from .tasks import TRANSLATE, Task
from .vocabulary import FILE, PAIRED_FILES, pack, unpack

FORMAT = 3  # which names a task. A translation model needs no more than 2
CONFIG, WEIGHTS, VOCABULARY = "config.json", "model.safetensors", FILE

# Format 1 is these settings, with these choices, and one SentencePiece model. A model that needs no
# more is still written in it, so that its digest stays and an older attnflow reads it.
FIRST_SETTINGS = {
    *("d_model", "heads", "d_k", "d_v", "d_ff", "encoder_layers", "decoder_layers"),
    *("dropout", "positions", "norm", "activation", "max_length"),
}
FIRST_CHOICES = {"sinusoidal", "learned", "post", "pre", "relu", "gelu"}


@dataclass(frozen=True)
class ModelFolder:
    settings: ModelSettings
    source: str
    target: str
    weights: bytes
    vocabulary: bytes
    task: Task = TRANSLATE

    def files(self) -> dict[str, bytes]:
        files = {WEIGHTS: self.weights, **unpack(self.vocabulary)}
        settings = {
            field.name: value
            for field in fields(self.settings)
            if (value := getattr(self.settings, field.name)) != field.default
            or field.name in FIRST_SETTINGS
        }
        choices = {value for value in settings.values() if isinstance(value, str)}
        plain = (
            VOCABULARY in files and settings.keys() == FIRST_SETTINGS and choices <= FIRST_CHOICES
        )
        config = {
            "format": FORMAT if self.task != TRANSLATE else 1 if plain else 2,
            **self.task.described(),
            "source": self.source,
            "target": self.target,
            "model": settings,
            "sha256": {name: hashlib.sha256(data).hexdigest() for name, data in files.items()},
        }
        return {CONFIG: json.dumps(config, indent=2).encode(), **files}

    @classmethod
    def open(cls, path: Path) -> Self:
        try:
            return cls.read(lambda name: (path / name).read_bytes())
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}.") from None
        except (KeyError, TypeError, json.JSONDecodeError, UnicodeDecodeError):
            raise InputError(f"{path / CONFIG} does not describe an attnflow model.") from None
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    @classmethod
    def read(cls, read: Callable[[str], bytes]) -> Self:
        config = json.loads(read(CONFIG))
        if config["format"] > FORMAT:
            raise InputError(
                f"The model has format {config['format']}, and this attnflow reads up to {FORMAT}. "
                "Upgrade attnflow."
            )
        try:
            settings, task = ModelSettings(**config["model"]), Task.of(config)
        except (KeyError, TypeError, ValueError):  # a format gains settings as attnflow does
            raise InputError(
                f"{CONFIG} has format {config['format']}, but not with settings that this attnflow "
                "knows. Upgrade attnflow, if a newer one wrote it."
            ) from None
        vocabulary = (VOCABULARY,) if VOCABULARY in config["sha256"] else PAIRED_FILES
        files = {name: read(name) for name in (WEIGHTS, *vocabulary)}
        for name, data in files.items():
            if hashlib.sha256(data).hexdigest() != config["sha256"][name]:
                raise InputError(f"{name} is damaged: its hash is not the one in {CONFIG}.")
        return cls(settings, config["source"], config["target"], files[WEIGHTS], pack(files), task)
