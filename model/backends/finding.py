"""Finding out what a folder or a name on the Hugging Face hub holds, before it is read."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ... import InputError
from ..folder import CONFIG, OWN_CONFIG, ModelFolder, sha256_of
from ..libraries import library, need
from ..weights import WEIGHTS
from .descriptions import DESCRIPTION_FILES
from .loading import open_folder
from .native import marian
from .transformers import reading

MARIAN = "marian"  # A checkpoint of this `model_type` is converted onto our own layers.


class Located(NamedTuple):
    """A model that has been found, and is perhaps not yet read."""

    name: str  # A name on the hub has its commit here.
    digest: Callable[[], str]  # This returns a hash that stands for the model's files.
    read: Callable[[], ModelFolder]
    is_read: bool = False  # Whether `read` returns at once.


def locate_folder(path: Path, name: str, trust_code: bool) -> Located | None:
    """Return the model in a folder: ours, an export or a public checkpoint. None if it has none."""
    model_type = reading.model_type(path)
    if model_type == MARIAN:
        return _marian_model(path, name)
    if model_type and not (path / OWN_CONFIG).exists():
        need("transformers")
        return Located(name, partial(_checkpoint_digest, path), partial(reading.read, path, name))
    descriptions = [path / file for file in DESCRIPTION_FILES if (path / file).exists()]
    if not descriptions:
        return None
    folder = open_folder(path, trust_code)
    digest = partial(_digest_of_files, descriptions[:1])  # It holds the other files' hashes.
    return Located(name, digest, lambda: folder, is_read=True)


def locate_on_hub(name: str) -> Located:
    """Return a model of the hub. Only the files that we read are fetched, and so never its code."""
    path = _fetch(name, CONFIG)
    model_type = reading.model_type(path)
    if model_type is None:
        raise InputError(f"{name} on the Hugging Face hub is not a model for transformers.")
    pinned = f"{name.partition('@')[0]}@{path.name}"  # The folder is named after its commit.
    if model_type == MARIAN:
        _fetch(pinned, *marian.FILES, WEIGHTS, shows_progress=not (path / WEIGHTS).exists())
        if not (path / WEIGHTS).exists():
            _fetch(pinned, marian.OLD_WEIGHTS)
        return _marian_model(path, pinned)

    def fetch_weights() -> None:
        is_slow = not reading.weight_files(path)
        for patterns in reading.WEIGHT_FILES:
            if reading.weight_files(_fetch(pinned, *patterns, shows_progress=is_slow)):
                return

    def read() -> ModelFolder:
        return reading.read(_fetch(pinned, *reading.SMALL_FILES), name, pinned, fetch_weights)

    need("transformers")
    commit_hash = hashlib.sha256(pinned.encode()).digest()
    return Located(pinned, partial(_joined, {"commit": commit_hash}), read)


def fetch_small_files(name: str) -> Path:
    """Download a hub model's config and tokenizer but no weights, and return their folder."""
    return _fetch(name, *reading.SMALL_FILES)


def _marian_model(path: Path, name: str) -> Located:
    """Return the Marian model in a folder, which is converted when it is read."""
    digest = partial(_digest_of_files, marian.files_in(path))
    return Located(name, digest, partial(marian.convert, path, name))


def _checkpoint_digest(path: Path) -> str:
    """Return a hash of those files of a public checkpoint that we read."""
    small_files = {file for pattern in reading.SMALL_FILES for file in path.glob(pattern)}
    hashes = _hashes_of([*small_files, *reading.weight_files(path)])
    # Each hash is hashed again, since the records of runs know a parent by this digest.
    return _joined({name: hashlib.sha256(hashes[name]).digest() for name in hashes})


def _digest_of_files(files: Iterable[Path]) -> str:
    """Return one hash for the contents of these files."""
    return _joined(_hashes_of(files))


def _hashes_of(files: Iterable[Path]) -> dict[str, bytes]:
    """Return the SHA-256 of each file, by its name."""
    try:
        return {file.name: bytes.fromhex(sha256_of(file)) for file in files}
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}.") from None


def _joined(hashes: Mapping[str, bytes]) -> str:
    """Return the SHA-256 of several hashes, taken in the order of their names."""
    return hashlib.sha256(b"".join(hashes[name] for name in sorted(hashes))).hexdigest()


def _fetch(reference: str, *patterns: str, shows_progress: bool = False) -> Path:
    """Download a model's files that match the patterns, and return its folder in the cache."""
    hub = library("huggingface_hub")
    name, _, revision = reference.partition("@")
    wanted = {"allow_patterns": list(patterns), "ignore_patterns": ["*/*"]}
    hidden = library("huggingface_hub.utils").disable_progress_bars
    try:
        with nullcontext() if shows_progress else hidden():
            return Path(hub.snapshot_download(name, revision=revision or None, **wanted))
    except library("huggingface_hub.errors").GatedRepoError:
        raise InputError(
            f"{name} is a gated model. Accept its terms on its page of the Hugging Face hub, and "
            "then run `hf auth login` or set HF_TOKEN."
        ) from None
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        if getattr(getattr(error, "response", None), "status_code", 0) in (401, 403, 404):
            cause = "it has no such model, or only for those who log in."
        raise InputError(
            f"{reference} is not a model folder, with a config.json, and the Hugging Face hub does "
            f"not give it: {cause}"
        ) from None
