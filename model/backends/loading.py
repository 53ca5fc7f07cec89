"""Opening a folder that attnflow wrote, and loading its model."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from ... import InputError
from ..folder import CONFIG, ModelFolder, UntrustedCode, sha256_of
from ..settings import DecodeSettings
from ..weights import Scratch, Weights
from .descriptions import Damaged, StoredModel, read_stored_model


def open_folder(
    path: Path, trust_code: bool = False, scratch: Scratch | None = None
) -> ModelFolder:
    """Open a model's folder or an export, in any format, and check its files against their hashes.

    A model that holds Python code is refused unless that is trusted. `scratch` is the temporary
    folder that `path` lies in, if any, and lasts as long as the model.
    """
    try:
        stored = read_stored_model(lambda name: (path / name).read_bytes())
        weights = Weights.at(path, scratch)
        _check_weights(weights, stored)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}.") from None
    except (KeyError, TypeError, json.JSONDecodeError, UnicodeDecodeError):
        raise InputError(f"{path / CONFIG} does not describe an attnflow model.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    code_file = stored.description.backend.code_file
    if code_file and not trust_code:
        raise UntrustedCode(path, code_file)
    return ModelFolder.of(stored.description, weights)


def _check_weights(weights: Weights, stored: StoredModel) -> None:
    """Raise InputError unless each file of the weights has the hash that is stored for it."""
    backend = stored.description.backend
    if not backend.has_safetensors:
        return
    for file in weights.files:
        if sha256_of(file) != stored.weight_hashes.get(file.name):
            raise Damaged(file.name, backend.description_file)


def open_model(
    folder: ModelFolder, decode: DecodeSettings | None = None, device: str | None = None
) -> Any:
    """Load a model as its task's predictor. This runs any Python code that the model holds.

    Without `decode`, the settings are the folder's own. Without `device`, a GPU is used if there
    is one.
    """
    if decode is not None:
        folder = replace(folder, decode=decode)
    return folder.backend.open_predictor(folder, folder.weights, device)
