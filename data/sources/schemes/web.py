"""http:// and https://, and the requests that other schemes make over them."""

import json
import logging
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import cache
from ssl import SSLContext
from typing import Any

import httpx

from .... import InputError, __version__
from .. import retries
from ..address import path_of, shown
from ..retries import TransientError, Unreachable
from ..transfer import ResumePoint, Transfer

Headers = Mapping[str, str]

_PROXY_VARIABLES = ("all_proxy", "http_proxy", "https_proxy")

# At the level below, httpx logs every address whole, with its signature.
logging.getLogger("httpx").setLevel(logging.WARNING)


class Refused(InputError):
    """The error for an HTTP status that trying again will not change, such as 404."""

    def __init__(self, address: str, status: int) -> None:
        advice = "Check that you have access" if status in (401, 403) else "Check the address"
        super().__init__(
            f"{shown(address)}: {_describe_status(status)}. {advice}, or put a copy in data.mirror."
        )
        self.status = status


def version(address: str, headers: Headers | None = None) -> str | None:
    """Return a file's ETag, or else its time of change and size, or None if neither is given."""
    # Some servers and all signed addresses refuse HEAD, so this is a GET whose body is not read.
    with _get(address, headers) as response:
        _check_status(response, address)
        etag: str | None = response.headers.get("ETag")
        if etag:
            return etag
        modified = response.headers.get("Last-Modified")
        return f"{modified}, {_content_length(response)} bytes" if modified else None


@contextmanager
def read(
    address: str, resume: ResumePoint | None, headers: Headers | None = None
) -> Iterator[Transfer]:
    """Open the download of a URL, from the resume point if the server can carry on there."""
    if resume:
        range_headers = {"Range": f"bytes={resume.offset}-", "If-Range": resume.version}
        with _get(address, {**(headers or {}), **range_headers}) as response:
            if response.status_code not in (206, 416):  # The answer is not about the range.
                yield _whole_transfer(response, address)
                return
            if transfer := _resumed_transfer(response, resume):
                yield transfer
                return
    with _get(address, headers) as response:
        yield _whole_transfer(response, address)


def get_json(address: str, headers: Headers | None = None) -> tuple[Any, str | None]:
    """Request a URL, and return its JSON with the URL of the next page, if there is one."""
    with _get(address, headers) as response:
        _check_status(response, address)
        try:
            answer = json.loads(response.read())
        except ValueError:
            raise TransientError("the server's answer is not JSON") from None
        link = response.links.get("next")
        next_page = str(response.url.join(link["url"])) if link else None
        return answer, next_page


def check_proxies() -> None:
    """Raise InputError if the environment names a proxy that cannot be used.

    httpx makes no client at all if one proxy is of an unknown kind, even for a local server.
    """
    try:
        httpx.Client(verify=_ssl_context()).close()
    except (ValueError, httpx.InvalidURL):
        names = [name for name in os.environ if name.lower() in _PROXY_VARIABLES]
        usable = re.compile(r"(https?|socks5h?)://", re.IGNORECASE)
        wrong = [name for name in names if not usable.match(os.environ[name])] or names
        raise InputError(
            f"{' and '.join(wrong)}: this is not a proxy that can be used. Write http://HOST:PORT, "
            "or socks5://HOST:PORT in place of socks://, or unset it."
        ) from None


def same_origin(first: str, second: str) -> bool:
    """Return whether two URLs have the same scheme, host and port."""
    first_url = httpx.URL(first)
    second_url = httpx.URL(second)
    return first_url.scheme == second_url.scheme and first_url.netloc == second_url.netloc


@contextmanager
def _get(address: str, headers: Headers | None) -> Iterator[httpx.Response]:
    """Send a GET request, and give the response with its body yet to be read.

    Failures become InputError or TransientError. Redirects are followed, and httpx keeps the
    credentials from other hosts.
    """
    default_headers = {"User-Agent": f"attnflow/{__version__}", "Accept-Encoding": "identity"}
    check_proxies()
    try:
        with httpx.stream(
            "GET",
            address,
            headers={**default_headers, **(headers or {})},
            timeout=httpx.Timeout(retries.STALL_SECONDS, connect=retries.CONNECT_SECONDS),
            follow_redirects=True,
            verify=_ssl_context(),
        ) as response:
            yield response
    except (httpx.InvalidURL, httpx.UnsupportedProtocol):
        raise InputError(f"{shown(address)} is not a valid web address.") from None
    except httpx.LocalProtocolError:  # its text would quote the header, which may be a token
        raise InputError(f"{shown(address)}: the credentials hold a forbidden character.") from None
    except httpx.TooManyRedirects:
        raise InputError(f"{shown(address)} redirects without end. Check the address.") from None
    except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
        raise Unreachable(f"no connection to the server ({error})") from None
    except httpx.TimeoutException:
        raise TransientError(f"the server sent nothing for {retries.STALL_SECONDS:g} s") from None
    except httpx.RequestError:
        raise TransientError("the connection was cut") from None


@cache
def _ssl_context() -> SSLContext:
    """Return the TLS settings that all requests share.

    They are made once, since loading the certificates takes longer than a small request.
    """
    return httpx.create_ssl_context()


def _check_status(response: httpx.Response, address: str) -> None:
    """Raise TransientError for a status that may pass, and Refused for any other but 200."""
    status = response.status_code
    if status in (408, 429) or response.is_server_error:
        raise TransientError(_describe_status(status), _retry_after_seconds(response))
    if status != 200:
        raise Refused(address, status)


def _whole_transfer(response: httpx.Response, address: str) -> Transfer:
    """Return a response as the transfer of a whole file, or raise the error for its status."""
    _check_status(response, address)
    # On a .gz file, Content-Encoding describes the file. On another it describes the transfer,
    # whose length and offsets are then not the file's.
    encoded = response.headers.get("Content-Encoding", "identity") != "identity"
    if encoded and not path_of(address).lower().endswith((".gz", ".tgz")):
        return Transfer(response.iter_bytes())
    return Transfer(response.iter_raw(), 0, _content_length(response), _validator(response))


def _resumed_transfer(response: httpx.Response, resume: ResumePoint) -> Transfer | None:
    """Return a response as the rest of a file, or None if it has another offset or version.

    Some servers obey Range and ignore If-Range.
    """
    content_range = response.headers.get("Content-Range", "")
    span = re.fullmatch(r"bytes (?P<start>\d+)-\d+/(?P<size>\d+)", content_range)
    if not span or int(span["start"]) != resume.offset or _validator(response) != resume.version:
        return None
    return Transfer(response.iter_raw(), resume.offset, int(span["size"]), resume.version)


def _validator(response: httpx.Response) -> str | None:
    """Return the ETag or date by which If-Range can resume this response, or None.

    A weak ETag will not do, since it does not promise the same bytes.
    """
    validator: str | None = response.headers.get("ETag") or response.headers.get("Last-Modified")
    return None if validator is None or validator.startswith("W/") else validator


def _content_length(response: httpx.Response) -> int | None:
    """Return a response's Content-Length, or None if it states none."""
    length = response.headers.get("Content-Length")
    return int(length) if length else None


def _retry_after_seconds(response: httpx.Response) -> float:
    """Return how long a response asks us to wait before the next request, or 0."""
    # The Hugging Face Hub states the requests that remain, and the seconds until there are more.
    if spent := re.search(r"r=0\s*;\s*t=(\d+)", response.headers.get("RateLimit", "")):
        return float(spent[1])
    value = response.headers.get("Retry-After", "")
    if value.isdecimal():
        return float(value)
    with suppress(ValueError):
        return parsedate_to_datetime(str(value)).timestamp() - time.time()
    return 0


def _describe_status(status: int) -> str:
    """Return a phrase for an HTTP status, such as "the server answered 404 Not Found"."""
    return f"the server answered {status} {httpx.codes.get_reason_phrase(status)}".strip()
