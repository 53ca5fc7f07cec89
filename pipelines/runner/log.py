"""Writes what a stage reports to the terminal, Prefect, MLflow and the run's record."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from ...infra.prefect_api import Artifacts
from ...infra.storage.folder import Folder
from ...infra.tracking.tracker import Tracker
from ..console.terminal import NAME_WIDTH, Advance, Terminal
from ..records.record import Record, StageRecord
from ..reports.presentation import as_markdown
from .report import MlflowRequest, Report

if TYPE_CHECKING:
    from mlflow import MlflowClient

BAR_SECONDS = 4  # between updates of Prefect's progress bar
LINE_SECONDS = 20  # between the lines on progress in Prefect's log


@dataclass
class StageLog:
    """The `LiveLog` of one stage of a real run, which also takes the stage's final report."""

    stage: str
    record: Record
    terminal: Terminal
    tracker: Tracker
    logger: logging.Logger | logging.LoggerAdapter[logging.Logger]
    artifacts: Artifacts
    has_bar: bool = False  # whether Prefect shows a progress bar for the stage

    @property
    def entry(self) -> StageRecord:
        """The stage's entry in the run's record."""
        return self.record.stages[self.stage]

    def note(self, message: str) -> None:
        """Show a remark on the terminal and in Prefect's log."""
        self.logger.info("%s", message)
        self.terminal.say((f"  {self.stage:<{NAME_WIDTH}} {message}", "dim"))

    def warn(self, message: str) -> None:
        """Show a warning on the terminal and in Prefect's log, and tag the MLflow run with it."""
        self.logger.warning("%s", message)
        self.terminal.warn(message)
        self.tracker.tags({f"warning.{self.stage}": message})

    def send(self, report: Report) -> None:
        """Show a report's messages, queue its figures for MLflow, and put it in the record."""
        for note in report.notes:
            self.note(note)
        for warning in report.warnings:
            self.warn(warning)
        self._log_to_mlflow(report)
        for name, text in report.run_files.items():
            Folder.at(self.record.folder).write(name, text.encode())
        if report.summary:
            self.entry.summary = report.summary
            self.entry.path = report.path
            self.entry.facts = report.facts
        for name, value in vars(report.results).items():
            if value is not None:
                setattr(self.record, name, value)

    def _log_to_mlflow(self, report: Report) -> None:
        """Queue all that a report holds for MLflow."""
        for dataset in report.datasets:
            self.tracker.dataset(*dataset)
        if report.parameters:
            self.tracker.parameters(dict(report.parameters), self.record.attempt)
        self.tracker.points(report.metrics)
        if report.tags:
            self.tracker.tags(dict(report.tags))
        for name, text in report.files.items():
            self.tracker.text(name, text)
        for request in report.requests:
            self.tracker.call(partial(self._make_request, request))

    def _make_request(self, request: MlflowRequest, client: "MlflowClient") -> None:
        """Call a stage's own request with the MLflow client and the id of this run."""
        request(client, self.tracker.run_id)

    @contextmanager
    def progress(self) -> Iterator[Advance]:
        """Show progress on the terminal and in Prefect, and yield the function that advances it."""
        next_bar = next_line = time.monotonic() + BAR_SECONDS

        def advance(done: float, total: float | None, text: str) -> None:
            nonlocal next_bar, next_line
            draw(done, total, text)
            now = time.monotonic()
            if not total or now <= next_bar:
                return
            self.has_bar = True
            next_bar = now + BAR_SECONDS
            card = f"{self.stage}: {text}" if text else self.stage
            self.artifacts.progress(self.stage, 100 * min(done / total, 1), as_markdown(card))
            if done and now > next_line:
                next_line = now + LINE_SECONDS
                share = f"{self.stage} is {done / total:.0%} done"
                self.logger.info("%s", f"{share}: {text}" if text else share)

        with self.terminal.progress(self.stage) as draw:
            yield advance
