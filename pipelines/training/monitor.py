"""The flow's view of a training in progress. All that it knows, it reads from the store."""

import logging
import time
from typing import Any

from ... import RunError
from ...infra.tracking.tracker import Point
from ..console.terminal import Advance, plural
from ..reports.samples import Samples, log_samples
from ..runner.stage import Context
from .job import Job

POLL_SECONDS = 1
STOP_GRACE_SECONDS = 45  # for workers that have not begun, and so have nothing to save


def log_curves(context: Context, points: list[Point], samples: list[Samples]) -> None:
    """To MLflow, where those of pre-training stand apart."""
    folder = "" if context.log.stage == "train" else f"{context.log.stage}/"
    context.tracker.points(point._replace(name=folder + point.name) for point in points)
    log_samples(context.tracker, samples, f"{folder}samples.txt")


class Monitor:
    """Forwards the curves to MLflow, moves the progress bar, and passes on a request to stop."""

    def __init__(self, context: Context, job: Job, advance: Advance) -> None:
        self.context, self.advance = context, advance
        self.checkpoints, self.settings = job.checkpoints, job.settings
        self.seen: set[str] = set()
        self.latest: dict[str, float] = {}
        self.samples: list[Samples] = []
        self.status: dict[str, Any] = {}
        self.polled = self.heard = time.monotonic()
        self.asked_to_stop = False

    def __call__(self) -> None:
        try:
            if self.context.stop.cause and not self.asked_to_stop:
                self.checkpoints.ask_to_stop()
                self.asked_to_stop = True
            if time.monotonic() - self.polled > POLL_SECONDS:
                self.polled = time.monotonic()
                self.read()
        except OSError as error:  # the workers may well be fine
            logging.getLogger(__name__).warning("Could not reach the store: %s", error)
        silence, stall = time.monotonic() - self.heard, self.context.compute.stall_seconds
        if silence > (stall if self.status else STOP_GRACE_SECONDS):  # a checkpoint may take long
            self.context.stop.check()
        if silence > 2 * stall + 300:
            raise RunError(
                f"No worker has trained for {silence:.0f} s. Has the cluster enough left?"
            )

    def read(self) -> None:
        status, settings, log = self.checkpoints.status(), self.settings, self.context.log
        if status and status != self.status:
            if self.status and status["workers"] != self.status["workers"]:
                log.note(f"going on with {plural(status['workers'], 'worker')}")
            for kind, tell in (("notes", log.note), ("warnings", log.warn)):
                for words in status.get(kind, []):
                    if words not in self.status.get(kind, []):
                        tell(words)
            self.status, self.heard = status, time.monotonic()
        step = self.status.get("step", 0)
        points = list(self.checkpoints.points(settings, step, self.seen))
        validated = any(point.name == "valid/loss" for point in points)  # after its samples
        if validated:
            newest = self.samples[-1]["step"] if self.samples else 0
            self.samples += self.checkpoints.samples(settings, step, after=newest)
        log_curves(self.context, points, self.samples if validated else [])
        self.latest |= {point.name: point.value for point in points}
        self.advance(step, settings.steps if step else None, self._words(step))

    def _words(self, step: int) -> str:
        forms = {
            "train/loss": "loss {:.2f}",
            "valid/bleu": "BLEU {:.1f}",
            "valid/rouge1": "ROUGE-1 {:.1f}",
            "valid/accuracy": "accuracy {:.3f}",
            "train/tokens_per_second": "{:,.0f} tokens/s",
        }
        known = [form.format(self.latest[key]) for key, form in forms.items() if key in self.latest]
        return "  ".join([f"step {step:,}", *known]) if self.status else "starting workers"
