"""The flow's view of a training in progress. All that it knows, it reads from the store."""

import logging
import time
from typing import Any

from ... import RunError
from ...infra.tracking.tracker import Point
from ..console.terminal import Advance, plural
from ..reports.samples import Samples, samples_as_text
from ..runner.report import Report
from ..runner.workspace import Workspace
from .job import Job

POLL_SECONDS = 1
STOP_GRACE_SECONDS = 45  # for workers that have not begun, and so have nothing to save
FIRST_HEARTBEAT_SECONDS = 3  # from the workers' first step until the flow has heard of it
# How the latest point of these curves is shown beside the progress bar.
SHOWN = {
    "train/loss": "loss {:.2f}",
    "valid/bleu": "BLEU {:.1f}",
    "valid/rouge1": "ROUGE-1 {:.1f}",
    "valid/accuracy": "accuracy {:.3f}",
    "train/tokens_per_second": "{:,.0f} tokens/s",
}


def curves_report(stage: str, points: list[Point], samples: list[Samples]) -> Report:
    """Return a report of curves and samples, with those of pre-training in a folder apart."""
    folder = "" if stage == "train" else f"{stage}/"
    report = Report(metrics=[point._replace(name=folder + point.name) for point in points])
    if text := samples_as_text(samples):
        report.files[f"{folder}samples.txt"] = text
    return report


class Monitor:
    """A callback that forwards the curves, moves the progress bar and passes on a stop request."""

    def __init__(self, workspace: Workspace, job: Job, advance: Advance) -> None:
        self.workspace = workspace
        self.advance = advance
        self.checkpoints = job.checkpoints
        self.settings = job.settings
        self.seen_files: set[str] = set()  # of the curves
        self.latest: dict[str, float] = {}  # the last value of each curve
        self.samples: list[Samples] = []
        self.status: dict[str, Any] = {}
        self.last_polled = time.monotonic()
        self.last_heard = time.monotonic()
        self.asked_to_stop = False

    def __call__(self) -> None:
        """Poll the store if that is due, and raise if the workers have been silent for too long."""
        stop = self.workspace.stop
        try:
            if stop.cause and not self.asked_to_stop:
                self.checkpoints.ask_to_stop()
                self.asked_to_stop = True
                # Workers that were slow to start may have just begun, with no heartbeat read yet.
                soonest = time.monotonic() - STOP_GRACE_SECONDS + FIRST_HEARTBEAT_SECONDS
                self.last_heard = max(self.last_heard, soonest)
            if time.monotonic() - self.last_polled > POLL_SECONDS:
                self.last_polled = time.monotonic()
                self.read()
        except OSError as error:  # The workers may well be fine.
            logging.getLogger(__name__).warning("Could not reach the store: %s", error)
        silence = time.monotonic() - self.last_heard
        stall_seconds = self.workspace.compute.stall_seconds
        # Workers that have begun get longer to stop, since their checkpoint may take long.
        if silence > (stall_seconds if self.status else STOP_GRACE_SECONDS):
            stop.check()
        if silence > 2 * stall_seconds + 300:
            raise RunError(
                f"No worker has trained for {silence:.0f} s. Has the cluster enough left?"
            )

    def read(self) -> None:
        """Read what the workers have stored since the last call, and report it."""
        self._read_status()
        step = self.status.get("step", 0)
        self._read_curves(step)
        self.advance(step, self.settings.steps if step else None, self._progress_text(step))

    def _read_status(self) -> None:
        """Read the first worker's heartbeat, and show the notes and warnings that are new in it."""
        status = self.checkpoints.status()
        if not status or status == self.status:
            return
        live = self.workspace.live
        if self.status and status["workers"] != self.status["workers"]:
            live.note(f"going on with {plural(status['workers'], 'worker')}")
        for kind, show in (("notes", live.note), ("warnings", live.warn)):
            for message in status.get(kind, []):
                if message not in self.status.get(kind, []):
                    show(message)
        self.status = status
        self.last_heard = time.monotonic()

    def _read_curves(self, step: int) -> None:
        """Send the new points up to this step, and after a validation all the samples so far."""
        points = list(self.checkpoints.points(self.settings, step, self.seen_files))
        if not points:
            return
        samples = []
        if any(point.name == "valid/loss" for point in points):  # It is stored after its samples.
            newest = self.samples[-1]["step"] if self.samples else 0
            self.samples += self.checkpoints.samples(self.settings, step, after=newest)
            samples = self.samples
        self.workspace.live.send(curves_report(self.workspace.stage, points, samples))
        self.latest |= {point.name: point.value for point in points}

    def _progress_text(self, step: int) -> str:
        """Return the words beside the progress bar: the step and the latest scores."""
        if not self.status:
            return "starting workers"
        known = [form.format(self.latest[key]) for key, form in SHOWN.items() if key in self.latest]
        return "  ".join([f"step {step:,}", *known])
