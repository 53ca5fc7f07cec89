"""A model folder as an MLflow pyfunc model, and back."""

import json
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow.pyfunc
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

from .. import InputError
from ..infra.shipping import stage_modules
from ..infra.tracking.client import outages_as_connection_errors
from ..infra.tracking.registry import downloaded
from ..model.folder import ModelFolder
from ..model.settings import DecodeSettings

DECODE = "decode.json"
REQUIREMENTS = ("mlflow", "numpy", "safetensors", "sentencepiece", "sentencex", "torch")


def save_pyfunc(folder: ModelFolder, decode: DecodeSettings, path: Path, about: Model) -> None:
    """The saved model holds the code of `attnflow.model`, and so loads without attnflow."""
    options = [
        ParamSpec("beam", "long", decode.beam),
        ParamSpec("length_penalty", "double", decode.length_penalty),
    ]
    with TemporaryDirectory() as scratch:
        model = Path(scratch, "model")
        model.mkdir()
        for name, content in folder.files().items():
            (model / name).write_bytes(content)
        (model / DECODE).write_text(json.dumps(asdict(decode)))
        text = Schema([ColSpec("string")])
        mlflow.pyfunc.save_model(
            str(path),
            python_model=str(Path(__file__).with_name("pyfunc_model.py")),
            artifacts={"model": str(model)},
            code_paths=[str(stage_modules(Path(scratch), ("model",)))],
            signature=ModelSignature(text, text, ParamSchema(options)),
            pip_requirements=[f"{name}=={version(name).split('+')[0]}" for name in REQUIREMENTS],
            mlflow_model=about,
        )


def registered_model(uri: str) -> tuple[ModelFolder, DecodeSettings]:
    """Read the files of a registered model. None of the code that was logged with it is run."""
    try:
        with outages_as_connection_errors(), downloaded(uri) as path:
            model = path / "artifacts" / "model"
            if not (model / DECODE).exists():
                raise InputError(f"{uri} is not a model that attnflow registered.")
            return ModelFolder.open(model), DecodeSettings(
                **json.loads((model / DECODE).read_text())
            )
    except MlflowException as error:
        raise InputError(f"{uri}: {error.message}") from None
