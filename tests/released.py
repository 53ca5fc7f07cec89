"""A project folder that commit 36e2437 wrote, in stored/home-1.zip.

It holds small.yaml, a finished run of it, a run called `stopped` that Ctrl-C ended in training, and
a paused schedule of small.yaml with one finished run.
"""

import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

WRITTEN_IN = "/tmp/released"


def unpack(folder):
    """Its databases and records name the folder that it was written in, so those are changed."""
    with zipfile.ZipFile(Path(__file__).with_name("stored") / "home-1.zip") as archive:
        archive.extractall(folder)
    home = folder / ".attnflow"
    for path in [*home.glob("runs/*/run.json"), *home.glob("store/runs/*.json")]:
        path.write_text(path.read_text().replace(WRITTEN_IN, str(folder)))
    for database, columns in {
        "mlflow.db": [
            "experiments.artifact_location",
            "runs.artifact_uri",
            "logged_models.artifact_location",
            "model_versions.storage_location",
        ],
        "prefect/prefect.db": ["deployment.parameters", "flow_run.parameters"],
    }.items():
        with closing(sqlite3.connect(home / database)) as connection, connection:
            for table, column in (each.split(".") for each in columns):
                change = f"update {table} set {column} = replace({column}, ?, ?)"
                connection.execute(change, (WRITTEN_IN, str(folder)))
    return home
