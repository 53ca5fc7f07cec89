"""A request to stop, which a stage heeds wherever that loses nothing."""

import threading
import time
from typing import NamedTuple

from ... import Stopped
from ..records.record import StopKind

OUT_OF_TIME = "Stopped at the time limit."
PAUSED = "Paused in Prefect."


class Reason(NamedTuple):
    """Why a run is to stop: the kind of cause, and a sentence for people."""

    kind: StopKind
    message: str


class StopRequest:
    """The flag by which a signal, Prefect's buttons or the time limit ask a run to stop."""

    def __init__(self, parent: "StopRequest | None" = None) -> None:
        self._parent = parent  # a sweep's, for each of its runs
        self._deadline = float("inf")
        self._reason: Reason | None = None
        self.made = threading.Event()
        self.saved = ""  # a sentence that says what the stage has saved

    def make(self, cause: str, kind: StopKind = "request", *, overriding: bool = False) -> None:
        """Ask the run to stop. The first cause stands, unless a later one is `overriding`."""
        if overriding or self._reason is None:
            self._reason = Reason(kind, cause)
        self.made.set()

    def make_after(self, minutes: float | None) -> None:
        """Set a time limit of so many minutes from now, or with None, no limit."""
        seconds = 60 * minutes if minutes else float("inf")
        self._deadline = time.monotonic() + seconds

    @property
    def reason(self) -> Reason | None:
        """Why the run is to stop: by its own request, its sweep's or the time limit. Or None."""
        if self._reason:
            return self._reason
        inherited = self._parent.reason if self._parent else None
        if inherited:
            return inherited
        if time.monotonic() > self._deadline:
            return Reason("time-limit", OUT_OF_TIME)
        return None

    @property
    def cause(self) -> str | None:
        """The sentence that says why the run is to stop, or None if it may go on."""
        reason = self.reason
        return reason.message if reason else None

    def check(self) -> None:
        """Raise `Stopped` if the run has been asked to stop."""
        if self.cause:
            raise Stopped(f"{self.cause} {self.saved}".strip())
