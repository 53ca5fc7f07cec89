"""The result of one of the doctor's checks."""

from collections.abc import Callable
from dataclasses import dataclass

from ... import InputError, RunError
from ...data.sources.address import without_secrets


@dataclass(frozen=True)
class Check:
    """The outcome of one check, with what it found or, if it failed, what to do."""

    name: str
    ok: bool
    detail: str


def run_check(name: str, probe: Callable[[], str]) -> Check:
    """Call `probe`, and return a passed check with its text, or a failed one with its error."""
    try:
        return Check(name, True, probe())
    except Exception as error:  # whatever it is, the other checks are still worth having
        is_expected = isinstance(error, InputError | RunError | OSError)
        message = str(error) if is_expected else f"{type(error).__name__}: {error}"
        return Check(name, False, without_secrets(" ".join(message.split())))
