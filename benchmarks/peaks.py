"""The most memory that a process, and each one that it starts, is seen to hold. Linux only."""

import re
import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import psutil

INTERVAL = 0.05  # seconds between two readings
READINGS_FOR_A_LISTING = 20  # Listing a process's descendants costs more than reading them.


class Peak(NamedTuple):
    """The largest resident set in bytes, and the largest part of it that was no mapped file."""

    resident: int = 0
    private: int = 0


class PeakWatcher(threading.Thread):
    """A context that reads the memory of a process and of its descendants, until it is left."""

    def __init__(self, process: int) -> None:
        super().__init__(daemon=True)
        self.root = psutil.Process(process)
        self.processes = [self.root]
        self.peaks: dict[int, Peak] = {}
        self.titles: dict[int, str] = {}  # the command lines, as they were at the largest reading
        self.ended = threading.Event()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.ended.set()
        self.join()
        self._read_all()

    def largest(self, title: str = "") -> Peak:
        """Return the most of either kind that any process with this in its command line held."""
        peaks = [peak for process, peak in self.peaks.items() if title in self.titles[process]]
        return Peak(*map(max, zip(*peaks, strict=True)))

    def run(self) -> None:
        """Read all the processes again and again."""
        readings = 0
        while not self.ended.wait(INTERVAL):
            if readings % READINGS_FOR_A_LISTING == 0:
                with suppress(psutil.Error):
                    self.processes = [self.root, *self.root.children(recursive=True)]
            self._read_all()
            readings += 1

    def _read_all(self) -> None:
        """Raise each living process's peaks to what it holds now."""
        for process in self.processes:
            with suppress(OSError, psutil.Error):
                status = Path(f"/proc/{process.pid}/status").read_text()
                sizes = [1024 * int(n) for n in re.findall(r"(?:VmHWM|RssAnon):\s*(\d+)", status)]
                before = self.peaks.get(process.pid, Peak())
                if sizes and sizes[0] > before.resident:
                    self.titles[process.pid] = " ".join(process.cmdline())
                if sizes:  # A process that has ended has none.
                    self.peaks[process.pid] = Peak(*map(max, before, sizes))
