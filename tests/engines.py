"""Real Ray, Prefect and MLflow, started once for many runs of the flow in this process."""

import json
import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from commands import SMALL, mlflow_client

from attnflow.infra.cluster.connection import Cluster
from attnflow.infra.home import Home
from attnflow.infra.processes import Process
from attnflow.infra.servers import PrefectServer
from attnflow.pipelines.recipe.loading import load_recipe
from attnflow.pipelines.runs.record import Record


class Engines:
    def __init__(self, home, cluster):
        self.home, self.cluster = home, cluster

    def record(self, *overrides, base="demo", **fields):
        recipe = load_recipe(base, [*SMALL, "compute.threads=1", *overrides])
        # As its owner, this process would end the shared engines when the run ends.
        return Record.new(self.home, recipe, owner=Process.of(os.getppid()), **fields)

    def start(self, record, flow=None):
        from attnflow.pipelines.flow import text_to_model

        record.save()
        (flow or text_to_model)(record.recipe, str(self.home.path), record.name, return_state=True)
        shutil.rmtree(json.loads((record.folder / "processes.json").read_text())["scratch"])
        return Record.load(record.folder)

    def run(self, *overrides, state="finished", **fields):
        record = self.start(self.record(*overrides, **fields))
        assert record.state == state, record.cause
        return record

    def retry(self, record, flow=None):
        owner = record.owner
        record.begin_again()
        record.owner = owner
        return self.start(record, flow)

    @property
    def mlflow(self):
        return mlflow_client(self.home.path)


@contextmanager
def started(folder):
    home, before = Home(folder), dict(os.environ)
    home.create()
    server = PrefectServer(home)
    with (
        server.use() as environment,
        tempfile.TemporaryDirectory(dir="/tmp") as scratch,
        pytest.MonkeyPatch.context() as patch,
    ):
        os.environ.update(environment, ATTNFLOW_HOME=str(home.path))
        cluster = Cluster(Path(scratch), home.store(), load_recipe("demo").compute)
        from ray._raylet import AuthenticationTokenLoader

        AuthenticationTokenLoader.instance().reset_cache()  # it may hold an earlier cluster's token
        cluster.connect()
        from prefect.settings import PREFECT_API_URL, temporary_settings

        from attnflow.infra.prefect_api import send_logs

        server.wait(environment["PREFECT_API_URL"])
        patch.setattr(Record, "cluster", lambda *_: cluster)
        patch.setattr(cluster, "close", lambda: None)
        with temporary_settings({PREFECT_API_URL: environment["PREFECT_API_URL"]}):
            yield Engines(home, cluster)
            send_logs()
        Cluster.close(cluster)
    os.environ.clear()
    os.environ.update(before)
