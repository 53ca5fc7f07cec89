"""How long to keep trying a server, and what to say on giving up."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from .address import shown

if TYPE_CHECKING:
    from tenacity import RetryCallState

T = TypeVar("T")

ATTEMPTS = 6
FIRST_WAIT_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 60.0
CONNECT_SECONDS = 5.0
STALL_SECONDS = 30.0
UNREACHABLE_SECONDS = 7.0
"""No attempt follows one that could not connect and ended later than this."""


class TransientError(Exception):
    """A failure that may pass. Its text is the reason, without the address."""

    def __init__(self, reason: str, retry_after_seconds: float = 0) -> None:
        super().__init__(reason)
        self.retry_after_seconds = retry_after_seconds


class Unreachable(TransientError):
    """A failure to connect at all. It is retried less, since most often there is no network."""


def with_retries(address: str, attempt: Callable[[], T]) -> T:
    """Repeat an attempt through transient errors, and raise ConnectionError if they last."""
    from tenacity import Retrying, retry_if_exception_type

    retrying = Retrying(
        retry=retry_if_exception_type(TransientError),
        wait=_wait_seconds,
        stop=_should_give_up,
        reraise=True,
    )
    try:
        return retrying(attempt)
    except TransientError as error:
        raise ConnectionError(
            f"Could not fetch {shown(address)}: {str(error).rstrip('.')}. Try again later, or "
            "put a copy of the file in a folder and set data.mirror to that folder."
        ) from None


def _last_error(state: "RetryCallState") -> TransientError:
    """Return the error with which the last attempt failed."""
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, TransientError)
    return error


def _wait_seconds(state: "RetryCallState") -> float:
    """Return the seconds until the next attempt: a doubling wait, or what the server asks for."""
    back_off = FIRST_WAIT_SECONDS * 2.0 ** (state.attempt_number - 1)
    return min(max(back_off, _last_error(state).retry_after_seconds), LONGEST_WAIT_SECONDS)


def _should_give_up(state: "RetryCallState") -> bool:
    """Return whether the attempts are used up, or the server has been unreachable for too long."""
    is_overdue = (state.seconds_since_start or 0) > UNREACHABLE_SECONDS
    is_unreachable = isinstance(_last_error(state), Unreachable)
    return state.attempt_number >= ATTEMPTS or (is_overdue and is_unreachable)
