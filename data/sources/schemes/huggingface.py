"""hf://datasets/owner/name[@revision]/path: files of a dataset on the Hugging Face Hub."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from .... import InputError
from ..address import suggestion
from ..patterns import File, Matches, fixed_folder, is_deep, match
from ..retries import with_retries
from ..transfer import ResumePoint, Transfer
from . import web

ADDRESS = re.compile(
    r"(?i:hf)://datasets/(?P<dataset>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/(?:convert|pr)/[^/]+|[^/]+))?/(?P<path>.+)"
)


class HubPath(NamedTuple):
    dataset: str
    revision: str
    """Quoted, since it may hold slashes."""
    path: str

    @classmethod
    def parse(cls, address: str) -> "HubPath":
        found = ADDRESS.fullmatch(address)
        if not found:
            raise InputError(
                f"{address} names no file of a dataset. Write hf://datasets/OWNER/NAME/PATH, "
                "as in hf://datasets/wmt/wmt14/de-en/train-*.parquet."
            )
        revision = quote(unquote(found["revision"] or "main"), safe="")
        return cls(found["dataset"], revision, found["path"])

    def download_url(self) -> str:
        return f"{_endpoint()}/datasets/{self.dataset}/resolve/{self.revision}/{quote(self.path)}"

    def listing_url(self) -> str:
        tree = f"{_endpoint()}/api/datasets/{self.dataset}/tree/{self.revision}"
        folder = f"{tree}/{quote(fixed_folder(self.path))}".rstrip("/")
        return f"{folder}?recursive={str(is_deep(self.path)).lower()}"


def find(pattern: str) -> Matches:
    """The files that a path or a glob names, with the checksums of the large ones."""
    hub_path = HubPath.parse(pattern)
    path = hub_path.path.rstrip("/")
    entries = {entry["path"]: entry for entry in _listing(pattern, hub_path._replace(path=path))}
    matches = match(path, (name for name, entry in entries.items() if entry["type"] == "file"))
    if not matches and path in entries:
        raise InputError(f"{pattern} is a folder. Name the files in it, as in {path}/*.parquet.")
    if not matches:
        raise InputError(f"No file matches {pattern}.{suggestion(path, entries)}")
    root = pattern.removesuffix(hub_path.path)
    return {key: File(root + name, _checksum(entries[name])) for key, name in matches.items()}


def version(address: str) -> str | None:
    url = HubPath.parse(address).download_url()
    with _explained(address):
        return web.version(url, _credentials(url))


@contextmanager
def read(address: str, resume: ResumePoint | None) -> Iterator[Transfer]:
    url = HubPath.parse(address).download_url()
    with _explained(address), web.read(url, resume, _credentials(url)) as transfer:
        yield transfer


def _listing(pattern: str, hub_path: HubPath) -> Iterator[dict[str, Any]]:
    page: str | None = hub_path.listing_url()
    while page:
        with _explained(pattern):
            entries, page = with_retries(pattern, partial(web.get_json, page, _credentials(page)))
        yield from entries


def _checksum(entry: dict[str, Any]) -> str | None:
    # A gated dataset's listing shows asterisks for the hash to those who lack access.
    digest = (entry.get("lfs") or {}).get("oid", "")
    return f"sha256:{digest}" if re.fullmatch("[0-9a-f]{64}", digest) else None


def _endpoint() -> str:
    return (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")


def _credentials(url: str) -> web.Headers:
    token = os.environ.get("HF_TOKEN", "").strip()
    if token and web.same_origin(url, _endpoint()):
        return {"Authorization": f"Bearer {token}"}
    return {}


@contextmanager
def _explained(address: str) -> Iterator[None]:
    try:
        yield
    except web.Refused as refusal:
        # The Hub does not tell a private dataset from one that does not exist.
        raise InputError(
            f"{address}: the Hub answered {refusal.status}. Check the dataset's name, the revision "
            "and the path. For a private or gated dataset, set HF_TOKEN to a token with access."
        ) from None
