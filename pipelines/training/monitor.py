"""The flow's view of a training in progress. All that it knows, it reads from the trajectory."""

import logging
import time
from typing import Any

from ... import RunError
from ..reports.samples import Samples, log_samples
from ..runs.context import Run
from ..terminal import Advance, plural
from .trajectory import Trajectory

POLL_SECONDS = 1
STOP_GRACE_SECONDS = 45  # for workers that have not begun, and so have nothing to save


class Monitor:
    """Forwards the curves to MLflow, moves the progress bar, and passes on a request to stop."""

    def __init__(self, run: Run, trajectory: Trajectory, advance: Advance) -> None:
        self.run, self.trajectory, self.advance = run, trajectory, advance
        self.seen: set[str] = set()
        self.latest: dict[str, float] = {}
        self.samples: list[Samples] = []
        self.status: dict[str, Any] = {}
        self.polled = self.heard = time.monotonic()
        self.asked_to_stop = False

    def __call__(self) -> None:
        try:
            if self.run.stop_cause and not self.asked_to_stop:
                self.trajectory.ask_to_stop()
                self.asked_to_stop = True
            if time.monotonic() - self.polled > POLL_SECONDS:
                self.polled = time.monotonic()
                self.read()
        except OSError as error:  # the workers may well be fine
            logging.getLogger(__name__).warning("Could not reach the store: %s", error)
        silence = time.monotonic() - self.heard
        if silence > STOP_GRACE_SECONDS:
            self.run.check()
        if silence > 2 * self.run.recipe.compute.stall_seconds + 300:
            raise RunError(
                f"No worker has trained for {silence:.0f} s. Has the cluster enough left?"
            )

    def read(self) -> None:
        status, settings = self.trajectory.status(), self.run.recipe.train
        if status and status != self.status:
            if self.status and status["workers"] != self.status["workers"]:
                self.run.note(f"going on with {plural(status['workers'], 'worker')}")
            for note in status.get("notes", []):
                if note not in self.status.get("notes", []):
                    self.run.note(note)
            self.status, self.heard = status, time.monotonic()
        step = self.status.get("step", 0)
        points = list(self.trajectory.points(settings, step, self.seen))
        self.run.tracker.points(points)
        if any(point.name == "valid/bleu" for point in points):  # its samples are written before
            newest = self.samples[-1]["step"] if self.samples else 0
            self.samples += self.trajectory.samples(settings, step, after=newest)
            log_samples(self.run.tracker, self.samples)
        self.latest |= {point.name: point.value for point in points}
        self.advance(step, settings.steps if self.status else None, self._words(step))

    def _words(self, step: int) -> str:
        forms = {
            "train/loss": "loss {:.2f}",
            "valid/bleu": "BLEU {:.1f}",
            "train/tokens_per_second": "{:,.0f} tokens/s",
        }
        known = [form.format(self.latest[key]) for key, form in forms.items() if key in self.latest]
        return "  ".join([f"step {step:,}", *known]) if self.status else "starting workers"
