"""Output for a person, on standard error: a line for each stage, a progress bar, the summary."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.segment import Segment
from rich.text import Text

NAME_WIDTH = len("synthesize")
PLAIN_PROGRESS_SECONDS = 30  # between lines, where there is no terminal to draw a bar on
Advance = Callable[[float, float | None, str], None]  # done, total, a few words
_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Return the text with its control characters escaped, except tabs and newlines.

    A corpus then cannot send commands to a terminal.
    """
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


class _Reading(NamedTuple):
    """How much of some work was done at one moment."""

    time: float
    done: float


class _Console(Console):
    """A rich console that escapes the control characters in whatever text it prints."""

    def render(self, *arguments: Any, **options: Any) -> Iterator[Segment]:
        """Yield rich's segments with their text made printable, and its own controls unchanged."""
        for segment in super().render(*arguments, **options):
            yield segment if segment.control else segment._replace(text=printable(segment.text))


class Terminal:
    """A printer of messages, warnings and progress, to standard error or another file."""

    def __init__(self, file: IO[str] | None = None) -> None:
        # Without markup, users' text stays text.
        self.console = _Console(
            file=file or sys.stderr, markup=False, emoji=False, highlight=False, soft_wrap=True
        )

    def say(self, *parts: str | tuple[str, str]) -> None:
        """Print one line, made of parts that are each a text or a pair (text, style).

        A failed write is ignored, except on standard output, where a result would be lost.
        """
        tolerated = () if self.console.file is sys.stdout else (OSError, SystemExit)
        with suppress(*tolerated):
            self.console.print(Text.assemble(*parts))

    def warn(self, message: str) -> None:
        """Print a message after a yellow "warning:"."""
        self.say(("warning: ", "bold yellow"), message)

    def stage(self, name: str, state: str, seconds: float, summary: str) -> None:
        """Print a stage's line: its name, whether it ran or was cached, its time and summary."""
        style = {"ran": "green", "cached": "dim"}.get(state, "yellow")
        self.say(
            f"  {name:<{NAME_WIDTH}} ", (f"{state:<8}", style), f"{duration(seconds):>7}  {summary}"
        )

    @contextmanager
    def progress(self, name: str) -> Iterator[Advance]:
        """Show a stage's progress within the block, and yield the function that advances it.

        A terminal gets a bar. Any other file gets a line now and then.
        """
        if not self.console.is_terminal:
            yield self._plain_progress(name)
            return
        columns = (
            TextColumn(f"  {name:<{NAME_WIDTH}}", markup=False),
            BarColumn(bar_width=20),
            TaskProgressColumn(),
            TimeRemainingColumn(compact=True),
            TextColumn("{task.description}", markup=False),
        )
        with Progress(
            *columns,
            console=self.console,
            transient=True,
            refresh_per_second=2,
            speed_estimate_period=3600,  # or a validation would make the time left jump
            redirect_stdout=False,
            redirect_stderr=False,
        ) as bar:
            task = bar.add_task("", total=None)

            def advance(done: float, total: float | None, text: str) -> None:
                if bar.tasks[0].total is None:
                    # What a resumed run finds already done says nothing of the speed.
                    bar.reset(task, completed=int(done))
                bar.update(task, completed=done, total=total, description=text)

            yield advance

    def _plain_progress(self, name: str) -> Advance:
        """Return a progress callback that prints an occasional line, in place of a bar."""
        first: _Reading | None = None  # from which the speed is measured
        last: _Reading | None = None  # at the last line

        def advance(done: float, total: float | None, text: str) -> None:
            nonlocal first, last
            now = time.monotonic()
            if not total:
                # Until there is a total, it is not known what a resumed run finds already done.
                last = None
            elif first is None or last is None or done < last.done:  # A restart goes back.
                first = last = _Reading(now, done)
            elif now - last.time >= PLAIN_PROGRESS_SECONDS and done > last.done:
                seconds_left = (total - done) * (now - first.time) / (done - first.done)
                state = f"{done / total:<8.0%}{duration(seconds_left):>7} left"
                self.say((f"  {name:<{NAME_WIDTH}} {state}  {text}", "dim"))
                last = _Reading(now, done)

        return advance


def duration(seconds: float) -> str:
    """Format seconds for a person, such as "4.2 s", "3m 05s" or "2h 10m"."""
    if seconds < 100:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m {rest:02}s" if minutes < 60 else f"{minutes // 60}h {minutes % 60:02}m"


def size(count: float) -> str:
    """Format a number of bytes for a person, such as "1.25 MB"."""
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"


def quantity(count: float) -> str:
    """Format a number of parameters for a person, such as "0.252M" or "1.32B"."""
    if count < 999.5e6:
        return f"{count / 1e6:.3g}M"
    return f"{count / 1e9:.3g}B" if count < 999.5e9 else f"{count / 1e9:,.0f}B"


def plural(count: int, noun: str) -> str:
    """Format a count with its noun, such as "1 pair" or "2,000 pairs"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def near(path: object) -> str:
    """Return a path relative to the working directory if it lies within that, or else unchanged."""
    return str(path).removeprefix(os.getcwd() + os.sep)  # noqa: PTH109
