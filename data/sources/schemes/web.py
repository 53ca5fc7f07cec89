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

# At the level below, httpx logs every address whole, with its signature.
logging.getLogger("httpx").setLevel(logging.WARNING)


class Refused(InputError):
    """The server answered with an error that will not pass."""

    def __init__(self, address: str, status: int) -> None:
        advice = "Check that you have access" if status in (401, 403) else "Check the address"
        super().__init__(
            f"{shown(address)}: {_answer(status)}. {advice}, or put a copy in data.mirror."
        )
        self.status = status


def version(address: str, headers: Headers | None = None) -> str | None:
    # GET and not HEAD, which some servers and all signed addresses refuse. The body is not read.
    with _get(address, headers) as response:
        _check(response, address)
        etag: str | None = response.headers.get("ETag")
        modified = response.headers.get("Last-Modified")
        return etag or (f"{modified}, {_length(response)} bytes" if modified else None)


@contextmanager
def read(
    address: str, resume: ResumePoint | None, headers: Headers | None = None
) -> Iterator[Transfer]:
    if resume:
        rest = {"Range": f"bytes={resume.offset}-", "If-Range": resume.version}
        with _get(address, {**(headers or {}), **rest}) as response:
            if response.status_code not in (206, 416):
                yield _whole(response, address)
                return
            if transfer := _continued(response, resume):
                yield transfer
                return
    with _get(address, headers) as response:
        yield _whole(response, address)


def get_json(address: str, headers: Headers | None = None) -> tuple[Any, str | None]:
    """An API's answer, and the address of its next page if there is one."""
    with _get(address, headers) as response:
        _check(response, address)
        try:
            answer = json.loads(response.read())
        except ValueError:
            raise TransientError("the server's answer is not JSON") from None
        link = response.links.get("next")
        return answer, str(response.url.join(link["url"])) if link else None


def check_proxies() -> None:
    """httpx makes no client at all if one proxy is of an unknown kind, even for a local server."""
    try:
        httpx.Client(verify=_ssl_context()).close()
    except (ValueError, httpx.InvalidURL):
        names = [n for n in os.environ if n.lower() in ("all_proxy", "http_proxy", "https_proxy")]
        usable = re.compile(r"(https?|socks5h?)://", re.IGNORECASE)
        wrong = [name for name in names if not usable.match(os.environ[name])] or names
        raise InputError(
            f"{' and '.join(wrong)}: this is not a proxy that can be used. Write http://HOST:PORT, "
            "or socks5://HOST:PORT in place of socks://, or unset it."
        ) from None


def same_origin(first: str, second: str) -> bool:
    one, other = httpx.URL(first), httpx.URL(second)
    return (one.scheme, one.netloc) == (other.scheme, other.netloc)


@contextmanager
def _get(address: str, headers: Headers | None) -> Iterator[httpx.Response]:
    """A response whose body is yet to be read. httpx keeps credentials from other hosts."""
    ours = {"User-Agent": f"attnflow/{__version__}", "Accept-Encoding": "identity"}
    check_proxies()
    try:
        with httpx.stream(
            "GET",
            address,
            headers={**ours, **(headers or {})},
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
    """Made once: loading the certificates takes longer than a small request."""
    return httpx.create_ssl_context()


def _check(response: httpx.Response, address: str) -> None:
    status = response.status_code
    if status in (408, 429) or response.is_server_error:
        raise TransientError(_answer(status), _retry_after_seconds(response))
    if status != 200:
        raise Refused(address, status)


def _whole(response: httpx.Response, address: str) -> Transfer:
    _check(response, address)
    # On a .gz file, Content-Encoding describes the file. On another it describes the transfer,
    # whose length and offsets are then not the file's.
    encoded = response.headers.get("Content-Encoding", "identity") != "identity"
    if encoded and not path_of(address).lower().endswith((".gz", ".tgz")):
        return Transfer(response.iter_bytes())
    return Transfer(response.iter_raw(), 0, _length(response), _validator(response))


def _continued(response: httpx.Response, resume: ResumePoint) -> Transfer | None:
    """The rest of the file, if this is it. Some servers obey Range and ignore If-Range."""
    span = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
    if not span or int(span[1]) != resume.offset or _validator(response) != resume.version:
        return None
    return Transfer(response.iter_raw(), resume.offset, int(span[2]), resume.version)


def _validator(response: httpx.Response) -> str | None:
    """What If-Range may carry. A weak ETag does not promise the same bytes."""
    validator: str | None = response.headers.get("ETag") or response.headers.get("Last-Modified")
    return None if validator is None or validator.startswith("W/") else validator


def _length(response: httpx.Response) -> int | None:
    length = response.headers.get("Content-Length")
    return int(length) if length else None


def _retry_after_seconds(response: httpx.Response) -> float:
    if spent := re.search(r"r=0\s*;\s*t=(\d+)", response.headers.get("RateLimit", "")):  # the Hub's
        return float(spent[1])
    value = response.headers.get("Retry-After", "")
    if value.isdecimal():
        return float(value)
    with suppress(ValueError):
        return parsedate_to_datetime(str(value)).timestamp() - time.time()
    return 0


def _answer(status: int) -> str:
    return f"the server answered {status} {httpx.codes.get_reason_phrase(status)}".strip()
