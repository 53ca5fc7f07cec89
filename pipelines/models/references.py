"""What a MODEL may be: a folder, a run, a registered version, or a checkpoint or its hub name."""

import hashlib
import os
import re
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ... import InputError
from ...infra.home import Home
from ...model.backends.ctranslate2.translator import ABOUT
from ...model.backends.native import marian
from ...model.backends.transformers import reading
from ...model.backends.transformers.library import library, need
from ...model.folder import CONFIG, OWN_CONFIG, WEIGHTS, ModelFolder, UntrustedCode
from ...model.settings import DecodeSettings

if TYPE_CHECKING:
    from ..records.resolved_inputs import Parent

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
    kind, own = reading.model_type(path), path / OWN_CONFIG
    if kind == "marian":
        return _marian(reference, path)
    if kind and not own.exists():
        return _checkpoint(reference, path)
    if (path / CONFIG).exists():
        folder = ModelFolder.open(path, trust_code or home.holds(path))
        config = (own if kind else path / CONFIG).read_bytes()
        digest = _digest({CONFIG: config})  # it has the other files' hashes
        return Found(reference, digest, lambda: (folder, folder.task.default_decode))
    if is_hub_name(reference):
        return _on_hub(reference)
    return _of_run(reference, home)


def is_export(reference: str) -> bool:
    """Whether this names a CTranslate2 export, which can translate and nothing else."""
    return (Path(os.path.expanduser(reference)) / ABOUT).exists()


def is_hub_name(reference: str) -> bool:
    """A mistyped path into a folder that exists is not sent to the hub."""
    match = re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*(@[\w./-]+)?", reference, re.ASCII)
    return bool(match and not Path(match[1]).exists())


def _digest(files: Mapping[str, bytes]) -> str:
    hashes = [hashlib.sha256(files[name]).digest() for name in sorted(files)]
    return hashlib.sha256(b"".join(hashes)).hexdigest()


def _marian(reference: str, path: Path) -> Found:
    files = marian.read_files(path)
    return Found(reference, _digest(files), partial(marian.convert, files, reference))


def _checkpoint(reference: str, path: Path) -> Found:
    need("transformers")
    small = {file for each in reading.SMALL_FILES for file in path.glob(each)}
    hashes = {}
    for file in (*small, *reading.weight_files(path)):
        try:
            with file.open("rb") as content:
                hashes[file.name] = hashlib.file_digest(content, "sha256").digest()
        except OSError as error:
            raise InputError(f"{file}: {error.strerror}.") from None
    return Found(reference, _digest(hashes), partial(reading.read, path, reference))


def _on_hub(reference: str) -> Found:
    """Only the files that we read are fetched, and so never its code."""
    path = _fetch(reference, CONFIG)
    if (kind := reading.model_type(path)) is None:
        raise InputError(f"{reference} on the Hugging Face hub is not a model for transformers.")
    pinned = f"{reference.partition('@')[0]}@{path.name}"  # the folder is named after its commit
    if kind == "marian":
        fetched = _fetch(pinned, *marian.FILES, WEIGHTS, watched=not (path / WEIGHTS).exists())
        if not (fetched / WEIGHTS).exists():
            _fetch(pinned, marian.OLD_WEIGHTS)
        return _marian(pinned, path)

    def fetch_weights() -> None:
        slow = not reading.weight_files(path)
        any(reading.weight_files(_fetch(pinned, *k, watched=slow)) for k in reading.WEIGHT_FILES)

    def read() -> Model:
        return reading.read(_fetch(pinned, *reading.SMALL_FILES), reference, pinned, fetch_weights)

    need("transformers")
    return Found(pinned, _digest({"commit": pinned.encode()}), read)


def _fetch(reference: str, *patterns: str, watched: bool = False) -> Path:
    """Its folder in the hub's own cache."""
    hub, (name, _, revision) = library("huggingface_hub"), reference.partition("@")
    wanted = {"allow_patterns": list(patterns), "ignore_patterns": ["*/*"]}
    try:
        with nullcontext() if watched else library("huggingface_hub.utils").disable_progress_bars():
            return Path(hub.snapshot_download(name, revision=revision or None, **wanted))
    except library("huggingface_hub.errors").GatedRepoError:
        raise InputError(
            f"{name} is a gated model. Accept its terms on its page of the Hugging Face hub, and "
            "then run `hf auth login` or set HF_TOKEN."
        ) from None
    except (OSError, ValueError) as error:
        missing = getattr(getattr(error, "response", None), "status_code", 0) in (401, 403, 404)
        cause = str(error).strip().splitlines()[0]
        cause = "it has no such model, or only for those who log in." if missing else cause
        raise InputError(
            f"{reference} is not a model folder, with a config.json, and the Hugging Face hub does "
            f"not give it: {cause}"
        ) from None


def _of_run(reference: str, home: Home) -> Found:
    from ..records.record import find_record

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
    from ...infra.tracking.client import pointing_at
    from ...infra.tracking.registry import DIGEST, version_at
    from ..records.record import all_records
    from ..records.resolved_inputs import Parent
    from ..serving.mlflow_model import registered_model

    def read() -> Model:
        with pointing_at(home):
            folder, decode = registered_model(uri)
        # On a shared server, anybody may have registered it.
        if folder.settings.code_file and not (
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
