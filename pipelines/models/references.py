"""Finding a MODEL: a folder, a run, a registered version, or a checkpoint or its hub name."""

import hashlib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from ... import InputError
from ...infra.home import Home
from ...infra.storage.artifact import Artifact
from ...model.backends.finding import Located, locate_folder, locate_on_hub
from ...model.description import ModelDescription
from ...model.folder import ModelFolder, UntrustedCode, description_files
from ...model.settings import DecodeSettings

if TYPE_CHECKING:
    from ..records.resolved_inputs import Parent

PARENT = "parent"  # This tag of a registered version says what it was fine-tuned from.
REGISTERED = "models:/"  # The name of a registered model begins so.


@dataclass(frozen=True)
class Found:
    """A model that has been found, and perhaps not yet read."""

    reference: str  # This names it for good, as an alias or a recipe's name does not.
    compute_digest: Callable[[], str]
    read: Callable[[], ModelFolder]
    run_id: str | None = None  # The MLflow run that made it.
    parent: "Parent | None" = None  # What it was fine-tuned from.
    reads_quickly: bool = False  # Whether reading it needs no download and no conversion.
    artifact: Artifact | None = None  # Its folder in the store, if it is a run's model.

    @cached_property
    def digest(self) -> str:
        """A hash that stands for the model's files."""
        return self.compute_digest()


def find(reference: str, home: Home, trust_code: bool = False, to_search: bool = False) -> Found:
    """Find the model that a folder, a run's name, a registry URI or a hub name refers to.

    A model that holds code is refused, unless it is trusted or this home has made it. One that
    can only search, as an export can, is refused unless it is wanted just `to_search`.
    """
    if reference.startswith(REGISTERED):
        return _registered(reference, home, trust_code)
    path = Path(os.path.expanduser(reference))
    if located := locate_folder(path, reference, trust_code or home.holds(path)):
        if located.is_read and not to_search:
            located.read().backend.require_network(reference)
        return _found(located)
    if is_hub_name(reference):
        return _found(locate_on_hub(reference))
    return _of_run(reference, home)


def is_hub_name(reference: str) -> bool:
    """Return whether a reference looks like `owner/model`, with no local folder called `owner`.

    So a mistyped path into a folder that exists is not sent to the hub.
    """
    match = re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*(@[\w./-]+)?", reference, re.ASCII)
    return bool(match and not Path(match[1]).exists())


def is_same_model(uri: str, description: ModelDescription, home: Home) -> bool:
    """Return whether a registered version is intact and has this description, in any format.

    The weights are not compared. This recognises a version that an earlier release registered,
    whose files, and so whose digest, are not those that are written today.
    """
    try:
        registered = find(uri, home, trust_code=True).read()
    except InputError:
        return False
    ours = description_files(description.finished(), {})
    return description_files(replace(registered, confidence_fit=None).finished(), {}) == ours


def _found(located: Located) -> Found:
    """Return a model of a folder or of the hub as a found one."""
    return Found(located.name, located.digest, located.read, reads_quickly=located.is_read)


def _of_run(reference: str, home: Home) -> Found:
    """Find the model of a run, or of the newest run of a recipe."""
    from ..records.record import find_record
    from .storage import model_digest, read_model, stored_model

    try:
        record = find_record(home, reference, useful=lambda candidate: candidate.model)
    except InputError as error:
        raise InputError(
            f"{reference} is not a model folder, with a config.json. {error}"
        ) from None
    artifact = record.model_artifact()

    def read() -> ModelFolder:
        folder = read_model(artifact)
        if stored_model(artifact).has_decode:
            return folder
        return replace(folder, decode=DecodeSettings(**record.recipe["decode"]))

    return Found(
        record.name,
        partial(model_digest, artifact),
        read,
        record.run_id,
        record.parent,
        reads_quickly=True,
        artifact=artifact,
    )


def _registered(uri: str, home: Home, trust_code: bool) -> Found:
    """Find a version in MLflow's registry, or a logged model by its id."""
    if not os.environ.get("MLFLOW_TRACKING_URI") and not home.path.is_dir():
        raise InputError(f"{uri}: nothing is registered here, as {home.path} does not exist.")
    from ...infra.tracking.client import pointing_at
    from ...infra.tracking.registry import DIGEST, version_at
    from ..records.resolved_inputs import Parent

    with pointing_at(home):
        version = version_at(uri)
    if version is None:  # It is a logged model's id.
        folder = _read_registered(uri, home, trust_code)
        return Found(uri, partial(_digest_of, folder), lambda: folder)
    uri = f"{REGISTERED}{version.name}/{version.version}"
    digest = version.tags.get(DIGEST, str(version.source))
    parent = Parent.model_validate_json(version.tags[PARENT]) if PARENT in version.tags else None
    read = partial(_read_registered, uri, home, trust_code)
    return Found(uri, lambda: digest, read, version.run_id, parent)


def _read_registered(uri: str, home: Home, trust_code: bool) -> ModelFolder:
    """Download and check a registered model. Its code must be trusted, or one of this home's."""
    from ...infra.tracking.client import pointing_at
    from ..records.record import all_records
    from ..serving.mlflow_model import registered_model

    with pointing_at(home):
        folder = registered_model(uri)
    backend = folder.backend
    if not backend.code_file or trust_code:
        return folder
    # On a shared server, anybody may have registered it.
    if not any(record.code == backend.user_code for record in all_records(home)):
        raise UntrustedCode(uri, backend.code_file)
    return folder


def _digest_of(folder: ModelFolder) -> str:
    """Return a hash of a model's description and weights."""
    files = description_files(folder, {"weights": folder.weights.digest()})
    return hashlib.sha256(files[folder.backend.description_file]).hexdigest()
