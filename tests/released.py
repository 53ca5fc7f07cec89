"""A project folder that commit 36e2437 wrote, in stored/home-1.zip.

It holds small.yaml, a finished run of it, a run called `stopped` that Ctrl-C ended in training, and
a paused schedule of small.yaml with one finished run.
"""

import zipfile
from pathlib import Path


def unpack(folder):
    """Its databases and records name the folder that it was written in, so this also moves it."""
    with zipfile.ZipFile(Path(__file__).with_name("stored") / "home-1.zip") as archive:
        archive.extractall(folder)
    return folder / ".attnflow"
