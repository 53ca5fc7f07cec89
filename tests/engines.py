"""Real Ray, Prefect and MLflow, started once for many runs of the flow in this process."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from commands import SMALL, mlflow_client

from attnflow.infra.cluster.connection import Cluster
from attnflow.infra.home import Home
from attnflow.infra.servers.prefect_server import PrefectServer
from attnflow.pipelines.console.terminal import Terminal
from attnflow.pipelines.recipe.loading import load_recipe
from attnflow.pipelines.records.record import Record

STAGES = tuple("download ingest clean vocab tokenize train average evaluate register".split())  # noqa: SIM905


class Engines:
    def __init__(self, home, cluster):
        self.home, self.cluster = home, cluster
        self.executor = None  # in place of Ray's

    def record(self, *overrides, base="demo", **fields):
        recipe = load_recipe(base, [*SMALL, "compute.threads=1", *overrides])
        return Record.new(self.home, recipe, **fields)

    def start(self, record):
        """What the launcher's child does, on the running engines."""
        from attnflow.pipelines.flow import execute
        from attnflow.pipelines.runner.runner import StageRunner
        from attnflow.pipelines.runner.stop import StopRequest

        record.save()
        runner = StageRunner(record, self.cluster, Terminal(), StopRequest())
        runner.executor = self.executor or runner.executor
        execute(runner)
        record.settled = True
        record.save()
        return Record.load(record.folder)

    def run(self, *overrides, state="finished", **fields):
        record = self.start(self.record(*overrides, **fields))
        assert record.state == state, record.cause
        return record

    def retry(self, record):
        """Up to the same stage, even if it has finished."""
        return self.start(record.next_attempt().model_copy(update={"until": record.until}))

    @property
    def mlflow(self):
        return mlflow_client(self.home.path)


@contextmanager
def started(folder):
    home = Home(folder)
    home.create()
    server = PrefectServer(home)
    with (
        patch.dict(os.environ),  # restored even if an engine fails to start
        server.use(None) as environment,
        tempfile.TemporaryDirectory(dir="/tmp") as scratch,
    ):
        os.environ.update(environment, ATTNFLOW_HOME=str(home.path))
        cluster = Cluster(Path(scratch), home.store(), load_recipe("demo").compute)
        from ray._raylet import AuthenticationTokenLoader

        AuthenticationTokenLoader.instance().reset_cache()  # it may hold an earlier cluster's token
        cluster.connect()
        from prefect import settings
        from prefect.logging.handlers import APILogWorker

        server.wait(environment["PREFECT_API_URL"])
        ours = settings.PREFECT_API_URL, settings.PREFECT_API_AUTH_STRING, settings.PREFECT_UI_URL
        with settings.temporary_settings({each: environment[each.name] for each in ours}):
            yield Engines(home, cluster)
            APILogWorker.drain_all(timeout=5)
        cluster.close()
