"""The digests of a registered model's files: recorded with its version, and checked on opening."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from ... import InputError
from ..storage.artifact import digest_of

CHECKSUMS = "sha256.json"  # a file of the model, with the SHA-256 of each other file
FILES_DIGEST = "files_digest"  # a tag of the version, with the SHA-256 of that file
ADDED_BY_MLFLOW = "registered_model_meta"  # on each download


class Altered(InputError):
    """A registered model is not what was registered."""

    def __init__(self, uri: str, cause: str) -> None:
        super().__init__(
            f"{uri} is not what was registered: {cause}. Restore its files, or delete that version "
            "in MLflow and run its recipe again."
        )


def seal(model: Path) -> dict[str, str]:
    """List a saved model's checksums in its folder, and return the tags for its version."""
    listing = json.dumps(checksums(model), indent=1).encode()
    (model / CHECKSUMS).write_bytes(listing)
    return {FILES_DIGEST: hashlib.sha256(listing).hexdigest()}


def check_seal(uri: str, model: Path, digest: str) -> None:
    """Refuse a model of which any file was changed, removed or added after `seal`."""
    actual = checksums(model)
    if actual.pop(CHECKSUMS, None) != digest:
        raise Altered(uri, f"its {CHECKSUMS} does not have the version's {FILES_DIGEST}")
    sealed = json.loads((model / CHECKSUMS).read_bytes())
    for name in sorted(sealed.keys() | actual.keys()):
        if name not in actual:
            raise Altered(uri, f"{name} was removed")
        if name not in sealed:
            raise Altered(uri, f"{name} was added")
        if actual[name] != sealed[name]:
            raise Altered(uri, f"{name} was changed")


def unsealed_digest(files: Mapping[str, str], glossary: object) -> str:
    """Return the digest that identifies a version registered without a seal.

    It is made from the checksums of the model folder's files, and from its glossary, if any.
    """
    digest = digest_of([files[name] for name in sorted(files)])
    return digest_of([digest, glossary]) if glossary else digest


def checksums(folder: Path) -> dict[str, str]:
    """Return the SHA-256 of each file below a folder, but for those that loading leaves there."""
    digests = {}
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        is_bytecode = path.parent.name == "__pycache__" and path.suffix == ".pyc"
        if path.is_file() and not is_bytecode and name != ADDED_BY_MLFLOW:
            with path.open("rb") as file:
                digests[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests
