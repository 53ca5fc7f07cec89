"""What a MODEL may be: a folder, a run, a registered version, or a Marian model or its hub name."""

import hashlib
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from .. import InputError
from ..infra.home import Home
from ..model.exchange import marian
from ..model.exchange.exported import ABOUT
from ..model.exchange.formats import require
from ..model.folder import CONFIG, WEIGHTS, ModelFolder, UntrustedCode
from ..model.settings import DecodeSettings

if TYPE_CHECKING:
    from .records.pins import Parent

Model = tuple[ModelFolder, DecodeSettings]
PARENT = "parent"  # a registered version's tag


@dataclass(frozen=True)
class Found:
    """A model that has been found, and perhaps not yet read."""

    reference: str  # names it for good, as an alias or a recipe's name does not
    digest: str  # of its files
    read: Callable[[], Model]
    run_id: str | None = None  # of the MLflow run that made it
    parent: "Parent | None" = None  # what it was fine-tuned from


def find(reference: str, home: Home, trust_code: bool = False) -> Found:
    """A model that holds code is refused, unless it is trusted or this home has made it."""
    path = Path(os.path.expanduser(reference))
    if reference.startswith("models:/"):
        return _registered(reference, home, trust_code)
    if is_export(reference):
        raise InputError(f"{reference} is a CTranslate2 export. Give the model it was made from.")
    if marian.is_marian(path):
        return _marian(reference, path)
    if (path / CONFIG).exists():
        folder = ModelFolder.open(path, trust_code or home.holds(path))
        digest = _digest({CONFIG: (path / CONFIG).read_bytes()})  # it has the other files' hashes
        return Found(reference, digest, lambda: (folder, folder.task.default_decode))
    if is_hub_name(reference):
        return _marian(reference, _from_hub(reference))
    return _of_run(reference, home)


def is_export(reference: str) -> bool:
    """Whether this names a CTranslate2 export, which can translate and nothing else."""
    return (Path(os.path.expanduser(reference)) / ABOUT).exists()


def is_hub_name(reference: str) -> bool:
    """A mistyped path into a folder that exists is not sent to the hub."""
    match = re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*", reference, re.ASCII)
    return bool(match and not Path(match[1]).exists())


def _digest(files: Mapping[str, bytes]) -> str:
    hashes = [hashlib.sha256(files[name]).digest() for name in sorted(files)]
    return hashlib.sha256(b"".join(hashes)).hexdigest()


def _marian(reference: str, path: Path) -> Found:
    files = marian.read_files(path)
    return Found(reference, _digest(files), partial(marian.convert, files, reference))


def _from_hub(name: str) -> Path:
    """Its folder in the hub's own cache. Only the files that we read are fetched."""
    require("huggingface_hub", "huggingface")
    from huggingface_hub import snapshot_download

    def fetch(*names: str) -> Path:
        return Path(snapshot_download(name, allow_patterns=list(names)))

    try:
        if not marian.is_marian(fetch(CONFIG)):
            raise InputError(f"{name} on the Hugging Face hub is not a model for transformers.")
        path = fetch(*marian.FILES, WEIGHTS)
        return path if (path / WEIGHTS).exists() else fetch(marian.OLD_WEIGHTS)
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(
            f"{name} is not a model folder, with a config.json, and the Hugging Face hub does not "
            f"give it: {str(error).strip().splitlines()[0]}"
        ) from None


def _of_run(reference: str, home: Home) -> Found:
    from .records.record import find_record

    try:
        record = find_record(home, reference, useful=lambda each: each.model)
    except InputError as error:
        raise InputError(
            f"{reference} is not a model folder, with a config.json. {error}"
        ) from None
    artifact, decode = record.model_artifact(), DecodeSettings(**record.recipe["decode"])

    def read() -> Model:
        return ModelFolder.read(artifact.read), decode

    return Found(record.name, artifact.digest(), read, record.run_id, record.parent)


def _registered(uri: str, home: Home, trust_code: bool) -> Found:
    if not os.environ.get("MLFLOW_TRACKING_URI") and not home.path.is_dir():
        raise InputError(f"{uri}: nothing is registered here, as {home.path} does not exist.")
    from ..infra.tracking.client import pointing_at
    from ..infra.tracking.registry import DIGEST, version_at
    from .records.pins import Parent
    from .records.record import all_records
    from .serving import registered_model

    def read() -> Model:
        with pointing_at(home):
            folder, decode = registered_model(uri)
        # On a shared server, anybody may have registered it.
        if folder.code and not (
            trust_code or any(r.code == folder.code for r in all_records(home))
        ):
            raise UntrustedCode(uri, folder.settings.code_file)
        return folder, decode

    with pointing_at(home):
        version = version_at(uri)
    if version is None:  # a logged model's id
        model = read()
        return Found(uri, _digest(model[0].files()), lambda: model)
    uri, tags = f"models:/{version.name}/{version.version}", version.tags
    parent = Parent.model_validate_json(tags[PARENT]) if PARENT in tags else None
    return Found(uri, tags.get(DIGEST, str(version.source)), read, version.run_id, parent)
