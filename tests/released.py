"""A project folder that commit 36e2437 wrote, in stored/home-1.zip.

It holds small.yaml, a finished run of it, a run called `stopped` that Ctrl-C ended in training, and
a paused schedule of small.yaml with one finished run.
"""

import zipfile
from pathlib import Path

from workspaces import LocalRun

from attnflow.infra.home import Home
from attnflow.pipelines.recipe.loading import load_recipe


def unpack(folder):
    """Its databases and records name the folder that it was written in, so this also moves it."""
    with zipfile.ZipFile(Path(__file__).with_name("stored") / "home-1.zip") as archive:
        archive.extractall(folder)
    return folder / ".attnflow"


def clean_again(recipe):
    """Clean a stored recipe's text and learn its vocabulary again, in the current home's store."""
    run = LocalRun(Home.find().path)
    run.recipe = load_recipe(recipe)
    run.until("vocab")
