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
    """No connection was made. Most often there is no network, so we give up sooner."""


def with_retries(address: str, attempt: Callable[[], T]) -> T:
    """Repeat an attempt through transient errors, and raise ConnectionError if they last."""
    from tenacity import Retrying, retry_if_exception_type

    retrying = Retrying(
        retry=retry_if_exception_type(TransientError), wait=_wait, stop=_give_up, reraise=True
    )
    try:
        return retrying(attempt)
    except TransientError as error:
        raise ConnectionError(
            f"Could not fetch {shown(address)}: {str(error).rstrip('.')}. Try again later, or "
            "put a copy of the file in a folder and set data.mirror to that folder."
        ) from None


def _error(state: "RetryCallState") -> TransientError:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, TransientError)
    return error


def _wait(state: "RetryCallState") -> float:
    back_off = FIRST_WAIT_SECONDS * 2.0 ** (state.attempt_number - 1)
    return min(max(back_off, _error(state).retry_after_seconds), LONGEST_WAIT_SECONDS)


def _give_up(state: "RetryCallState") -> bool:
    overdue = (state.seconds_since_start or 0) > UNREACHABLE_SECONDS
    return state.attempt_number >= ATTEMPTS or (overdue and isinstance(_error(state), Unreachable))
