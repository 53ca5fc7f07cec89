"""A model folder as an MLflow pyfunc model, and back."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from ...infra import offline  # noqa: F401

# isort: split
import mlflow.pyfunc
from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

from ... import InputError
from ...infra.shipping import stage_modules
from ...infra.tracking.digests import FILES_DIGEST, Altered, check_seal, checksums, unsealed_digest
from ...infra.tracking.registry import DIGEST, downloaded, reading, version_at
from ...model.folder import ModelFolder
from ...model.settings import DecodeSettings

DECODE = "decode.json"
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


def save_pyfunc(folder: ModelFolder, decode: DecodeSettings, path: Path, about: Model) -> None:
    """The saved model holds the code of `attnflow.model`, and so loads without attnflow."""
    of_a_request = dict.fromkeys(("glossary", "to", "source"), "")
    defaults = asdict(decode) | of_a_request
    options = [ParamSpec(name, TYPES[type(value)], value) for name, value in defaults.items()]
    needed = (*REQUIREMENTS, *["transformers"] * folder.settings.is_pretrained)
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
            code_paths=[str(stage_modules(Path(scratch), ("model", "data/text")))],
            signature=ModelSignature(text, text, ParamSchema(options)),
            pip_requirements=[f"{name}=={version(name).split('+')[0]}" for name in needed],
            mlflow_model=about,
        )
    _add_example(path)


def _add_example(path: Path) -> None:
    """Given to `save_model`, it would be translated as a trial, and that imports PyTorch."""
    files = {
        "artifact_path": "input_example.json",
        "serving_input_path": "serving_input_example.json",
    }
    (path / files["artifact_path"]).write_text(json.dumps(EXAMPLE))
    (path / files["serving_input_path"]).write_text(json.dumps({"inputs": EXAMPLE}))
    saved = Model.load(path)
    saved.saved_input_example_info = {"type": "json_object", **files}
    saved.save(path / "MLmodel")


def registered_model(uri: str) -> tuple[ModelFolder, DecodeSettings]:
    """Read the files of a registered model. None of the code that was logged with it is run."""
    with _as_registered(uri) as model:
        decode = DecodeSettings(**json.loads((model / DECODE).read_text()))
        return ModelFolder.open(model, trust_code=True), decode


@contextmanager
def _as_registered(uri: str) -> Iterator[Path]:
    """A private copy of a registered model's folder, which has been held to its digest."""
    version = version_at(uri)
    if version:  # an alias may move meanwhile
        uri = f"models:/{version.name}/{version.version}"
    tags = _tags_with_digest(uri, version)
    with downloaded(uri) as path:
        model = path / "artifacts" / "model"
        if FILES_DIGEST in tags:
            check_seal(uri, path, tags[FILES_DIGEST])
        elif not (model / DECODE).exists():
            raise InputError(f"{uri} is not a model that attnflow registered.")
        elif DIGEST in tags:
            _check_unsealed(uri, model, tags[DIGEST])
        else:
            raise Altered(uri, "no version of it has a digest to hold it to")
        yield model


def _tags_with_digest(uri: str, version: ModelVersion | None) -> dict[str, str]:
    """The version's tags or, if it has no digest, those of another of the same logged model.

    A version that a person registers in MLflow has no tags, and a logged model's id names none.
    """
    if version and {DIGEST, FILES_DIGEST} & version.tags.keys():
        return dict(version.tags)
    source = version.source if version else uri
    if not re.fullmatch(r"models:/m-\w+", str(source)):
        return {}
    with reading(uri):
        versions = MlflowClient().search_model_versions(f"source_path = '{source}'")
    oldest_first = sorted(versions, key=lambda each: each.creation_timestamp)
    return next((dict(each.tags) for each in oldest_first if DIGEST in each.tags), {})


def _check_unsealed(uri: str, model: Path, digest: str) -> None:
    """Check a version from before seals, whose digest covers its model folder and its glossary."""
    files = checksums(model)
    del files[DECODE]
    try:
        glossary = json.loads((model / DECODE).read_bytes()).get("glossary")
    except (ValueError, AttributeError):
        raise Altered(uri, f"{DECODE} was changed") from None
    if digest != unsealed_digest(files, glossary):
        raise Altered(uri, f"its weights, vocabulary, settings or glossary have another {DIGEST}")
