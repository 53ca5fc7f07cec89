"""A model folder as an MLflow pyfunc model, and back."""

import json
import re
import shutil
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from ...infra import offline  # noqa: F401

# isort: split
import mlflow.artifacts
import mlflow.pyfunc
from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

from ... import InputError
from ...data.cleaning.trained_on import TRAINED_ON
from ...infra.shipping import stage_modules
from ...infra.tracking.carried_code import use_carried_code
from ...infra.tracking.digests import FILES_DIGEST, Altered, check_seal, checksums, unsealed_digest
from ...infra.tracking.registry import DIGEST, reading, version_at
from ...model.backends.descriptions import DESCRIPTION_FILES
from ...model.backends.loading import open_folder
from ...model.backends.older_formats import REGISTERED_DECODE
from ...model.folder import ModelFolder
from ...model.weights import Scratch

TYPES = {bool: "boolean", int: "long", float: "double", str: "string"}
EXAMPLE = ["A dog runs across the meadow.", "Two children are playing."]
REQUIREMENTS = (
    "babel",
    "mlflow",
    "numpy",
    "regex",
    "safetensors",
    "sentencepiece",
    "sentencex",
    "torch",
)


def save_pyfunc(folder: ModelFolder, path: Path, about: Model) -> None:
    """Save a model for MLflow, with the code of `attnflow.model`, so it loads without attnflow."""
    request_parameters = {"glossary": "", "to": "", "source": "", "details": False}
    defaults = asdict(folder.decode) | request_parameters
    options = [ParamSpec(name, TYPES[type(value)], value) for name, value in defaults.items()]
    needed = (*REQUIREMENTS, *folder.backend.requirements)
    with TemporaryDirectory() as scratch:
        model = Path(scratch, "model")
        folder.save(model)
        if (folder.path / TRAINED_ON).is_file():
            shutil.copyfile(folder.path / TRAINED_ON, model / TRAINED_ON)
        text = Schema([ColSpec("string")])
        mlflow.pyfunc.save_model(
            str(path),
            python_model=str(Path(__file__).with_name("pyfunc_model.py")),
            artifacts={"model": str(model)},
            code_paths=[str(stage_modules(Path(scratch), ("model", "data/text")))],
            signature=ModelSignature(text, text, ParamSchema(options)),
            pip_requirements=[f"{name}=={version(name).split('+')[0]}" for name in needed],
            mlflow_model=about,
        )
    _add_example(path)
    use_carried_code(path)


def _add_example(path: Path) -> None:
    """Add an example of input to a saved model.

    Given to `save_model`, it would be translated as a trial, and that imports PyTorch.
    """
    files = {
        "artifact_path": "input_example.json",
        "serving_input_path": "serving_input_example.json",
    }
    (path / files["artifact_path"]).write_text(json.dumps(EXAMPLE))
    (path / files["serving_input_path"]).write_text(json.dumps({"inputs": EXAMPLE}))
    saved = Model.load(path)
    saved.saved_input_example_info = {"type": "json_object", **files}
    saved.save(path / "MLmodel")


def registered_model(uri: str) -> ModelFolder:
    """Download a registered model into a temporary folder, and hold its files to their digest.

    None of the code that was logged with it is run.
    """
    version = version_at(uri)
    if version:  # An alias may move meanwhile.
        uri = f"models:/{version.name}/{version.version}"
    tags = _tags_with_digest(uri, version)
    scratch = Scratch()
    with reading(uri):
        path = Path(mlflow.artifacts.download_artifacts(uri, dst_path=str(scratch.path)))
        model = path / "artifacts" / "model"
        if FILES_DIGEST in tags:
            check_seal(uri, path, tags[FILES_DIGEST])
        elif not any((model / name).exists() for name in DESCRIPTION_FILES):
            raise InputError(f"{uri} is not a model that attnflow registered.")
        elif DIGEST in tags and (model / REGISTERED_DECODE).exists():
            _check_unsealed(uri, model, tags[DIGEST])
        else:
            raise Altered(uri, "no version of it has a digest to hold it to")
        return open_folder(model, trust_code=True, scratch=scratch)


def _tags_with_digest(uri: str, version: ModelVersion | None) -> dict[str, str]:
    """Return the version's tags or, if it has no digest, another's of the same logged model.

    A version that a person registers in MLflow has no tags, and a logged model's id names none.
    """
    if version and {DIGEST, FILES_DIGEST} & version.tags.keys():
        return dict(version.tags)
    source = version.source if version else uri
    if not re.fullmatch(r"models:/m-\w+", str(source)):
        return {}
    with reading(uri):
        versions = MlflowClient().search_model_versions(f"source_path = '{source}'")
    oldest_first = sorted(versions, key=lambda other: other.creation_timestamp)
    return next((dict(other.tags) for other in oldest_first if DIGEST in other.tags), {})


def _check_unsealed(uri: str, model: Path, digest: str) -> None:
    """Check a version from before seals, whose digest covers its model folder and its glossary."""
    files = checksums(model)
    del files[REGISTERED_DECODE]
    try:
        glossary = json.loads((model / REGISTERED_DECODE).read_bytes()).get("glossary")
    except (ValueError, AttributeError):
        raise Altered(uri, f"{REGISTERED_DECODE} was changed") from None
    if digest != unsealed_digest(files, glossary):
        raise Altered(uri, f"its weights, vocabulary, settings or glossary have another {DIGEST}")
