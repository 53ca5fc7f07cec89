"""hf://datasets/owner/name[@revision]/path: files of a dataset on the Hugging Face Hub.

`huggingface_hub` reads the addresses and gives the files' URLs, but the requests go through `web`.
The library's own listing has no time limit, sends the token to any host that a next page is on,
and reports on the machine unless a variable was set before it was imported.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from urllib.parse import quote

from huggingface_hub import HfUri, constants, hf_hub_url, parse_hf_uri
from huggingface_hub.errors import HfUriError

from .... import InputError
from ..address import path_of, suggestion
from ..patterns import File, Matches, fixed_folder, is_deep, match
from ..retries import with_retries
from ..transfer import ResumePoint, Transfer
from . import web


def find(pattern: str) -> Matches:
    """Return the dataset's files that a path or a glob names, with the checksums of large ones."""
    path = _parse_address(pattern).path_in_repo
    entries = {entry["path"]: entry for entry in _list_entries(pattern)}
    file_names = [name for name, entry in entries.items() if entry["type"] == "file"]
    matches = match(path, file_names)
    if not matches and path in entries:
        raise InputError(f"{pattern} is a folder. Name the files in it, as in {path}/*.parquet.")
    if not matches:
        raise InputError(f"No file matches {pattern}.{suggestion(path, entries)}")
    root = pattern.rstrip("/").removesuffix(path)
    return {key: File(root + name, _checksum(entries[name])) for key, name in matches.items()}


def version(address: str) -> str | None:
    """Return a token that changes with the content of a file on the Hub, such as its ETag."""
    url = _download_url(address)
    with _explaining_refusal(address):
        return web.version(url, _credentials(url))


@contextmanager
def read(address: str, resume: ResumePoint | None) -> Iterator[Transfer]:
    """Open the download of a file on the Hub, from the resume point if that still holds."""
    url = _download_url(address)
    with _explaining_refusal(address), web.read(url, resume, _credentials(url)) as transfer:
        yield transfer


def _parse_address(address: str) -> HfUri:
    """Split an hf:// address into its dataset, revision and path. Refuse any other kind."""
    with suppress(HfUriError):
        uri = parse_hf_uri(f"hf://{path_of(address)}")  # The scheme may have been in capitals.
        if uri.type == "dataset" and uri.path_in_repo:
            return uri
    raise InputError(
        f"{address} names no file of a dataset. Write hf://datasets/OWNER/NAME/PATH, "
        "as in hf://datasets/wmt/wmt14/de-en/train-*.parquet."
    )


def _download_url(address: str) -> str:
    """Return the URL from which the Hub serves the file at an hf:// address."""
    uri = _parse_address(address)
    return hf_hub_url(
        uri.id, uri.path_in_repo, repo_type="dataset", revision=uri.revision, endpoint=_endpoint()
    )


def _list_entries(pattern: str) -> Iterator[dict[str, Any]]:
    """Yield the Hub's entry for each file and folder that a pattern might match, from all pages."""
    uri = _parse_address(pattern)
    revision = quote(uri.revision or constants.DEFAULT_REVISION, safe="")
    folder = quote(fixed_folder(uri.path_in_repo))
    tree = f"{_endpoint()}/api/datasets/{uri.id}/tree/{revision}/{folder}".rstrip("/")
    recursive = "true" if is_deep(uri.path_in_repo) else "false"
    page: str | None = f"{tree}?recursive={recursive}"
    while page:
        with _explaining_refusal(pattern):
            entries, page = with_retries(pattern, partial(web.get_json, page, _credentials(page)))
        yield from entries


def _checksum(entry: dict[str, Any]) -> str | None:
    """Return the SHA-256 checksum that a listing gives for a file in Git LFS, or else None."""
    # A gated dataset's listing shows asterisks for the hash to those who lack access.
    digest = (entry.get("lfs") or {}).get("oid", "")
    return f"sha256:{digest}" if re.fullmatch("[0-9a-f]{64}", digest) else None


def _endpoint() -> str:
    """Return the Hub's URL, which HF_ENDPOINT may change at any time."""
    return (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")


def _credentials(url: str) -> web.Headers:
    """Return the header that carries HF_TOKEN if a URL is on the Hub's own host, or else none."""
    token = os.environ.get("HF_TOKEN", "").strip()
    if token and web.same_origin(url, _endpoint()):
        return {"Authorization": f"Bearer {token}"}
    return {}


@contextmanager
def _explaining_refusal(address: str) -> Iterator[None]:
    """Turn a refusal by the Hub into an InputError that says what to check."""
    try:
        yield
    except web.Refused as refusal:
        # The Hub does not tell a private dataset from one that does not exist.
        raise InputError(
            f"{address}: the Hub answered {refusal.status}. Check the dataset's name, the revision "
            "and the path. For a private or gated dataset, set HF_TOKEN to a token with access."
        ) from None
