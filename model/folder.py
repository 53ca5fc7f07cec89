"""The model folder: three files that load with PyTorch and SentencePiece alone."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from .. import InputError
from .settings import ModelSettings

FORMAT = 1
CONFIG, WEIGHTS, VOCABULARY = "config.json", "model.safetensors", "sentencepiece.model"


@dataclass(frozen=True)
class ModelFolder:
    settings: ModelSettings
    source: str
    target: str
    weights: bytes
    vocabulary: bytes

    def files(self) -> dict[str, bytes]:
        files = {WEIGHTS: self.weights, VOCABULARY: self.vocabulary}
        config = {
            "format": FORMAT,
            "source": self.source,
            "target": self.target,
            "model": asdict(self.settings),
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
        files = {name: read(name) for name in (WEIGHTS, VOCABULARY)}
        for name, data in files.items():
            if hashlib.sha256(data).hexdigest() != config["sha256"][name]:
                raise InputError(f"{name} is damaged: its hash is not the one in {CONFIG}.")
        settings = ModelSettings(**config["model"])
        return cls(settings, config["source"], config["target"], files[WEIGHTS], files[VOCABULARY])
