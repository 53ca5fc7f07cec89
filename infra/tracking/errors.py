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
EXISTS, ABSENT = "RESOURCE_ALREADY_EXISTS", "RESOURCE_DOES_NOT_EXIST"


class Refusal(RunError):
    """The same request would get the same answer again."""


def status_of(error: BaseException) -> int | None:
    """The status of the reply that an error was raised for.

    MLflow's exceptions do not keep it, and say 500 for whatever they cannot classify. So we read it
    from the reply itself, which the function that raised the error was given.
    """
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    reply = frames[-1].f_locals.get("response") if frames else None
    reply = getattr(error, "response", reply)
    return reply.status_code if isinstance(reply, requests.Response) else None


def is_outage(error: BaseException) -> bool:
    """Whether the same call may succeed later."""
    if status := status_of(error):
        return status in (408, 429, 500) or status > 501
    if isinstance(error, requests.exceptions.SSLError):
        return "EOF" in str(error)  # a cut connection, and not a certificate
    if getattr(error, "error_code", None) == "TEMPORARILY_UNAVAILABLE":  # its database
        return "readonly database" not in str(error)
    cause = error.__cause__ or error.__context__
    return isinstance(error, NO_ANSWER + NO_CONNECTION) or bool(cause and is_outage(cause))


def reason(error: BaseException) -> str:
    """On one line, as a gateway may answer with a whole page."""
    status, words = status_of(error), " ".join(str(error).split())[:400]
    return f"HTTP {status}: {words}" if status else words


@contextmanager
def plain_errors() -> Iterator[None]:
    """Raise ConnectionError for an outage, which a stage tries again, and otherwise Refusal."""
    try:
        yield
    except (MlflowException, requests.RequestException) as error:
        if is_outage(error):
            raise ConnectionError(f"MLflow does not answer: {reason(error)}") from error
        raise Refusal(f"MLflow refused: {reason(error)}") from error


@contextmanager
def ignoring(code: str) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code != code:
            raise
