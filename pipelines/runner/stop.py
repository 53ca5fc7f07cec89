"""A request to stop, which a stage heeds wherever that loses nothing."""

import threading
import time
from typing import NamedTuple

from ... import Stopped
from ..records.record import StopKind

OUT_OF_TIME = "Stopped at the time limit."
PAUSED = "Paused in Prefect."


class Reason(NamedTuple):
    kind: StopKind
    words: str


class StopRequest:
    def __init__(self, parent: "StopRequest | None" = None) -> None:
        self._parent = parent  # a sweep's, for each of its runs
        self._deadline = float("inf")
        self._reason: Reason | None = None
        self.made = threading.Event()
        self.saved = ""  # a sentence on what was saved

    def make(self, cause: str, kind: StopKind = "request", *, overriding: bool = False) -> None:
        if overriding or self._reason is None:
            self._reason = Reason(kind, cause)
        self.made.set()

    def make_after(self, minutes: float | None) -> None:
        self._deadline = time.monotonic() + 60 * (minutes or float("inf"))

    @property
    def reason(self) -> Reason | None:
        late = Reason("time-limit", OUT_OF_TIME) if time.monotonic() > self._deadline else None
        inherited = self._parent.reason if self._parent else None
        return self._reason or inherited or late

    @property
    def cause(self) -> str | None:
        reason = self.reason
        return reason.words if reason else None

    def check(self) -> None:
        if self.cause:
            raise Stopped(f"{self.cause} {self.saved}".strip())
