"""What a stage tells people: on the terminal, and on its task's page in Prefect."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ...infra.prefect_api import Artifacts
from ...infra.storage.artifact import Artifact
from ...infra.tracking.tracker import Tracker
from ..console.terminal import NAME_WIDTH, Advance, Terminal
from ..records.record import StageRecord
from ..reports.presentation import as_markdown

BAR_SECONDS, LINE_SECONDS = 4, 20  # between updates of Prefect's progress bar, and of its log


@dataclass
class StageLog:
    stage: str
    entry: StageRecord
    terminal: Terminal
    tracker: Tracker
    logger: logging.Logger | logging.LoggerAdapter[logging.Logger]
    artifacts: Artifacts
    results: dict[str, Any] = field(default_factory=dict)  # for the run's record
    has_bar: bool = False

    def report(self, summary: str, artifact: Artifact | None = None, **facts: object) -> None:
        """Give the stage its line on the terminal, and its entry in the `--json` result."""
        self.entry.summary, self.entry.facts = summary, facts
        self.entry.path = str(artifact.folder) if artifact else None

    def note(self, message: str) -> None:
        self.logger.info("%s", message)
        self.terminal.say((f"  {self.stage:<{NAME_WIDTH}} {message}", "dim"))

    def warn(self, message: str) -> None:
        self.logger.warning("%s", message)
        self.terminal.warn(message)
        self.tracker.tags({f"warning.{self.stage}": message})

    @contextmanager
    def progress(self) -> Iterator[Advance]:
        next_bar = next_line = time.monotonic() + BAR_SECONDS

        def advance(done: float, total: float | None, words: str) -> None:
            nonlocal next_bar, next_line
            draw(done, total, words)
            if total and (now := time.monotonic()) > next_bar:
                self.has_bar, next_bar = True, now + BAR_SECONDS
                self.artifacts.progress(self.stage, 100 * min(done / total, 1), as_markdown(words))
                if now > next_line:
                    next_line = now + LINE_SECONDS
                    self.logger.info("%.0f%%  %s", 100 * done / total, words)

        with self.terminal.progress(self.stage) as draw:
            yield advance
