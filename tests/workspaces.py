"""A stage's workspace on a store in a folder, with no Prefect, Ray, MLflow or record."""

from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

import cloudpickle
from commands import SMALL

from attnflow.infra.home import Home
from attnflow.pipelines.recipe.loading import load_recipe
from attnflow.pipelines.records.resolved_inputs import ResolvedInputs
from attnflow.pipelines.runner.cache import Cache, CacheListener
from attnflow.pipelines.runner.stop import StopRequest
from attnflow.pipelines.runner.workspace import RunInfo, Workspace


def shipped(value):
    """Return a copy made as Ray makes one for a worker, so that what cannot travel fails here."""
    return cloudpickle.loads(cloudpickle.dumps(value))


@dataclass(frozen=True)
class InProcessDataset:
    readers: list
    load: object = lambda: lambda rows: rows

    def map_batches(self, function):
        return replace(self, load=lambda: function)

    def map_on_actors(self, load, gpus=0):
        return replace(self, load=load)

    def collect(self):
        read = {shard: reader() for shard, reader in enumerate(shipped(self.readers))}
        read = {shard: rows for shard, rows in read.items() if len(rows)}
        operation = shipped(self.load)() if read else None
        made = {shard: operation(rows) for shard, rows in read.items()}
        return {shard: rows for shard, rows in made.items() if len(rows)}

    def write(self, sink):
        return {shard: shipped(sink)(shard, rows) for shard, rows in self.collect().items()}


@dataclass
class InProcessExecutor:
    is_local: bool = True

    def nodes(self):
        return [{"CPU": 1}]

    def map(self, function, items, advance, gpus):
        return [shipped(function)(shipped(item)) for item in items]

    def read_shards(self, readers, progress):
        return InProcessDataset(list(readers))

    def wait_for_room(self, workers, note):
        pass

    def run_workers(self, function, workers, compute, scratch, poll):
        import torch

        poll()
        return shipped(function)(torch.device("cpu"))


@dataclass
class Transcript:
    """A live log that keeps what it is sent."""

    notes: list = field(default_factory=list)
    warnings: list = field(default_factory=list)
    reports: list = field(default_factory=list)

    def note(self, message):
        self.notes.append(message)

    def warn(self, message):
        self.warnings.append(message)

    def send(self, report):
        self.notes += report.notes
        self.warnings += report.warnings
        self.reports.append(report)

    def progress(self):
        return nullcontext(lambda done, total, text: None)


@dataclass
class NotesUses(CacheListener):
    uses: list

    def using(self, folders):
        self.uses += [name for name in folders if name not in self.uses]


class Reached(Exception):
    """The stage that `until` names is done."""


class LocalRun:
    """One run's stages, called in this process. Runs in the same folder share a store.

    `run(stage, *inputs)` calls a stage and returns its value, and `run.until("clean")` calls the
    pipeline's. By a stage's name, `values`, `reports` and `states` (ran or cached) hold what came
    of it. `live` has every note, warning and report. Calling a stage again is a retry.
    """

    def __init__(self, folder, *overrides, base="demo", rerun=(), **run_info):
        self.home = Home(Path(folder))
        self.home.create()
        self.recipe = load_recipe(str(base), [*SMALL, "compute.threads=1", *overrides])
        document = self.recipe.document()
        self.info = RunInfo("a-run", document, self.home.runs / "a-run", **run_info)
        self.resolved = ResolvedInputs(code=self.recipe.code())
        self.rerun = set(rerun)
        self.executor, self.live, self.stop = InProcessExecutor(), Transcript(), StopRequest()
        self.values, self.reports, self.states = {}, {}, {}

    @property
    def ran(self):
        """The stages that made something when they were last called."""
        return [name for name, state in self.states.items() if state == "ran"]

    def workspace(self, stage):
        compute = self.recipe.compute
        store, rerunning = self.home.store(compute.storage), stage.name in self.rerun
        listener = NotesUses(self.resolved.uses)
        cache = Cache(store, stage.name, stage.version, self.stop, listener, rerunning)
        return Workspace(
            self.home, self.info, self.resolved, compute, cache, self.executor, self.live, self.stop
        )

    def __call__(self, stage, /, *args, **kwargs):
        workspace = self.workspace(stage)
        result = stage(workspace, *args, **kwargs)
        self.live.send(result.report)
        self.values[stage.name], self.reports[stage.name] = result.value, result.report
        if result.report.results.recipe:
            self.info = replace(self.info, recipe=result.report.results.recipe)
        if result.rejection:
            raise result.rejection
        self.states[stage.name] = "ran" if workspace.cache.made_something else "cached"
        self.rerun.discard(stage.name)
        return result.value

    def until(self, last):
        """Call the pipeline's stages up to this one, and return its value."""
        from attnflow.pipelines.pipeline import pipeline

        def run(stage, /, *args, **kwargs):
            value = self(stage, *args, **kwargs)
            if stage.name == last:
                raise Reached
            return value

        try:
            pipeline(run, self.recipe)
        except Reached:
            return self.values[last]
        raise AssertionError(f"the recipe has no stage {last}")
