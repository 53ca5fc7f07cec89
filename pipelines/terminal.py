"""What a person sees: a line for each stage, a progress bar, and the summary. On standard error."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import IO, Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.segment import Segment
from rich.text import Text

NAME_WIDTH = len("synthesize")
PLAIN_PROGRESS_SECONDS = 30  # between lines, where there is no terminal to draw a bar on
Advance = Callable[[float, float | None, str], None]  # done, total, a few words
_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """With control characters spelled out, so that a corpus cannot send commands to a terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


class _Console(Console):
    def render(self, *arguments: Any, **options: Any) -> Iterator[Segment]:
        for each in super().render(*arguments, **options):
            yield each if each.control else each._replace(text=printable(each.text))


class Terminal:
    def __init__(self, file: IO[str] | None = None) -> None:
        # Without markup, users' text stays text.
        self.console = _Console(
            file=file or sys.stderr, markup=False, emoji=False, highlight=False, soft_wrap=True
        )

    def say(self, *parts: str | tuple[str, str]) -> None:
        """Print text, or (text, style). Only a lost result is a reason to fail."""
        with nullcontext() if self.console.file is sys.stdout else suppress(OSError, SystemExit):
            self.console.print(Text.assemble(*parts))

    def warn(self, message: str) -> None:
        self.say(("warning: ", "bold yellow"), message)

    def stage(self, name: str, state: str, seconds: float, summary: str) -> None:
        style = {"ran": "green", "cached": "dim"}.get(state, "yellow")
        self.say(
            f"  {name:<{NAME_WIDTH}} ", (f"{state:<8}", style), f"{duration(seconds):>7}  {summary}"
        )

    @contextmanager
    def progress(self, name: str) -> Iterator[Advance]:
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
                if bar.tasks[0].total is None:  # what a resume finds done says nothing of the speed
                    bar.reset(task, completed=int(done))
                bar.update(task, completed=done, total=total, description=text)

            yield advance

    def _plain_progress(self, name: str) -> Advance:
        first: tuple[float, float] | None = None  # the time, and the amount that was done by then
        last = first  # the same, of the last line

        def advance(done: float, total: float | None, text: str) -> None:
            nonlocal first, last
            now = time.monotonic()
            if not total:  # until then it is not known what a resume finds done
                last = None
            elif not (first and last) or done < last[1]:  # a restart goes back
                first = last = now, done
            elif now - last[0] >= PLAIN_PROGRESS_SECONDS and done > last[1]:
                left = (total - done) * (now - first[0]) / (done - first[1])
                state = f"{done / total:<8.0%}{duration(left):>7} left"
                self.say((f"  {name:<{NAME_WIDTH}} {state}  {text}", "dim"))
                last = now, done

        return advance


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m {rest:02}s" if minutes < 60 else f"{minutes // 60}h {minutes % 60:02}m"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def near(path: object) -> str:
    """A path as it would be typed here."""
    return str(path).removeprefix(os.getcwd() + os.sep)  # noqa: PTH109
