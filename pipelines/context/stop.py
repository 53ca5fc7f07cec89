"""A request to stop, which a stage heeds wherever that loses nothing."""

import threading
import time

from ... import Stopped

OUT_OF_TIME, PAUSED = "Stopped at the time limit.", "Paused in Prefect."


class StopRequest:
    def __init__(self, parent: "StopRequest | None" = None) -> None:
        self._parent, self._deadline = parent, float("inf")  # a sweep's, for each of its runs
        self._cause: str | None = None
        self.made = threading.Event()
        self.saved = ""  # a sentence on what was saved

    def make(self, cause: str, *, overriding: bool = False) -> None:
        self._cause = cause if overriding else self._cause or cause
        self.made.set()

    def make_after(self, minutes: float | None) -> None:
        self._deadline = time.monotonic() + 60 * (minutes or float("inf"))

    @property
    def cause(self) -> str | None:
        late = OUT_OF_TIME if time.monotonic() > self._deadline else None
        return self._cause or (self._parent and self._parent.cause) or late

    def check(self) -> None:
        if self.cause:
            raise Stopped(f"{self.cause} {self.saved}".strip())
