"""s3://bucket/key, with the keys, region and endpoint that AWS's own tools would use."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from pyarrow import ArrowInvalid, fs

from .... import InputError
from .. import retries
from ..address import path_of, shown, suggestion
from ..patterns import File, Matches, fixed_folder, is_deep, is_glob, match
from ..retries import TransientError, Unreachable, with_retries
from ..transfer import ResumePoint, Transfer

CHUNK_BYTES = 16 * 2**20
"""Each chunk is a request of its own."""

DENIED = re.compile(r"ACCESS_DENIED|ACCESS_KEY|SIGNATURE|TOKEN|Token|HTTP status 40[013]")
MISSING = re.compile(r"NO_SUCH_|RESOURCE_NOT_FOUND|[Bb]ucket .* not found|HTTP status 404")


def find(pattern: str) -> Matches:
    """Return the S3 objects that a key or a glob names. Refuse a pattern that names none."""
    path = path_of(pattern).rstrip("/")
    if "/" not in path or is_glob(path.partition("/")[0]):
        raise InputError(f"{shown(pattern)} names no object. Write s3://BUCKET/KEY.")
    listing = with_retries(pattern, lambda: _list_entries(pattern, path))
    entries = {entry.path: entry for entry in listing}
    matches = match(path, (name for name, entry in entries.items() if entry.is_file))
    if not matches and path in entries:
        raise InputError(f"{pattern} is a folder. Name the files in it, as in s3://{path}/*.tsv.")
    if not matches:
        names = (name.rpartition("/")[2] for name in entries)
        raise InputError(f"No file matches {pattern}.{suggestion(path.rpartition('/')[2], names)}")
    return {key: File(f"s3://{name}") for key, name in matches.items()}


def version(address: str) -> str:
    """Return a token that changes with an S3 object: its time of change and its size."""
    with _explaining_errors(address):
        return _object_version(_connect(address), path_of(address))


@contextmanager
def read(address: str, resume: ResumePoint | None) -> Iterator[Transfer]:
    """Open the download of an S3 object, from the resume point if the object is unchanged."""
    path = path_of(address)
    with _explaining_errors(address):
        store = _connect(address)
        current_version = _object_version(store, path)
        file = store.open_input_file(path)
    start = resume.offset if resume and resume.version == current_version else 0

    def chunks() -> Iterator[bytes]:
        with _explaining_errors(address):
            file.seek(start)
            while chunk := file.read(CHUNK_BYTES):
                yield chunk
            if _object_version(store, path) != current_version:
                raise TransientError("it changed while it was being read")

    with file:
        yield Transfer(chunks(), start, file.size(), current_version)


def _list_entries(pattern: str, path: str) -> list[fs.FileInfo]:
    """Return the object that a path names, or else the entries that a glob might match."""
    with _explaining_errors(pattern):
        store = _connect(pattern)
        # Reading an object by its key needs no right to list the bucket.
        if not is_glob(path):
            entry = store.get_file_info(path)
            if entry.is_file:
                return [entry]
        below = fs.FileSelector(fixed_folder(path), recursive=is_deep(path), allow_not_found=True)
        return list(store.get_file_info(below))


def _object_version(store: fs.FileSystem, path: str) -> str:
    """Return an object's time of change and size as text, or raise FileNotFoundError."""
    entry = store.get_file_info(path)
    if not entry.is_file:
        raise FileNotFoundError(path)
    return f"{entry.mtime_ns} ns, {entry.size} bytes"


def _connect(address: str) -> fs.FileSystem:
    """Return a file system for an address's bucket. An address that holds keys is refused."""
    if shown(address) != address:
        raise InputError(
            f"{shown(address)}: keep keys out of the address, which is logged with the recipe. "
            "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    return fs.S3FileSystem(
        endpoint_override=endpoint,
        region=None if endpoint else fs.resolve_s3_region(path_of(address).partition("/")[0]),
        connect_timeout=retries.CONNECT_SECONDS,
        request_timeout=retries.STALL_SECONDS,
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),  # the retries are ours
    )


@contextmanager
def _explaining_errors(address: str) -> Iterator[None]:
    """Turn Arrow's errors into InputError, or into TransientError if they may pass.

    Arrow raises OSError for nearly everything, so only the text tells what happened.
    """
    try:
        yield
    except ArrowInvalid:
        raise InputError(f"{shown(address)} is not a valid S3 address.") from None
    except OSError as error:
        reason = str(error).rpartition("AWS Error ")[2]
        if isinstance(error, FileNotFoundError) or MISSING.search(reason):
            raise InputError(f"{address} does not exist. Check the bucket and the key.") from None
        if DENIED.search(reason):
            raise InputError(
                f"{address}: access was denied. Check AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
            ) from None
        if "NETWORK_CONNECTION" in reason:
            raise Unreachable("no connection to the server") from None
        raise TransientError(reason) from None
