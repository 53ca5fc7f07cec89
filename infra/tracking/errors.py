"""MLflow's errors are of two kinds: an outage, which passes, and a refusal, which lasts."""

import socket
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import requests
from mlflow.exceptions import MlflowException

from ... import RunError

NO_ANSWER = (requests.ConnectionError, requests.Timeout, requests.exceptions.RetryError)
NO_CONNECTION = (ConnectionError, TimeoutError, socket.gaierror)
EXISTS = "RESOURCE_ALREADY_EXISTS"
ABSENT = "RESOURCE_DOES_NOT_EXIST"


class Refusal(RunError):
    """MLflow has refused a request, and would refuse the same request again."""


def status_of(error: BaseException) -> int | None:
    """Return the HTTP status of the reply that an error was raised for, if there was a reply.

    MLflow's exceptions do not keep it, and say 500 for whatever they cannot classify. So we read it
    from the reply itself, which the function that raised the error was given.
    """
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    reply = frames[-1].f_locals.get("response") if frames else None
    reply = getattr(error, "response", reply)
    return reply.status_code if isinstance(reply, requests.Response) else None


def is_outage(error: BaseException) -> bool:
    """Return whether an error of an MLflow call is transient, so that a retry may succeed."""
    if status := status_of(error):
        return status in (408, 429, 500) or status > 501
    if isinstance(error, requests.exceptions.SSLError):
        return "EOF" in str(error)  # a cut connection, and not a certificate
    if getattr(error, "error_code", None) == "TEMPORARILY_UNAVAILABLE":  # its database
        return "readonly database" not in str(error)
    cause = error.__cause__ or error.__context__
    return isinstance(error, NO_ANSWER + NO_CONNECTION) or bool(cause and is_outage(cause))


def reason(error: BaseException) -> str:
    """Return an error's message as one short line, with its HTTP status if it has one.

    The message is cut, since a gateway may answer with a whole page.
    """
    status = status_of(error)
    message = " ".join(str(error).split())[:400]
    return f"HTTP {status}: {message}" if status else message


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn MLflow's errors in the block into ConnectionError for an outage, or else Refusal.

    A stage is tried again after a ConnectionError.
    """
    try:
        yield
    except (MlflowException, requests.RequestException) as error:
        if is_outage(error):
            raise ConnectionError(f"MLflow does not answer: {reason(error)}") from error
        raise Refusal(f"MLflow refused: {reason(error)}") from error


@contextmanager
def ignoring(code: str) -> Iterator[None]:
    """Suppress an MLflow exception with this error code in the block, and let all others pass."""
    try:
        yield
    except MlflowException as error:
        if error.error_code != code:
            raise
