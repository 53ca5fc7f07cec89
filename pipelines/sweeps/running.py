"""A sweep's part of the flow. Each of its runs is a subflow, in a thread, on one Ray."""

import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

from prefect.context import SettingsContext, get_settings_context

from ... import RunError
from ...infra.cluster.workers import plan_workers
from ...infra.home import Home
from ...model.metrics.names import brief
from ..console.terminal import Terminal, plural
from ..recipe.schema import Recipe
from ..records.record import Record, all_records
from ..records.services import FILE as SERVICES
from ..runner.runner import StageRunner
from ..runner.stop import StopRequest
from .plan import Trial, room_for, trials_of
from .table import log_table, table_of

Execute = Callable[[StageRunner], None]


def run_sweep(sweep: StageRunner, recipe: Recipe, execute: Execute) -> None:
    """Run all trials of a sweep, as many at a time as fit, and log their table.

    What several runs need is made by the first to ask, while its lock holds the others back.
    """
    planned = trials_of(recipe)
    jobs = min(recipe.sweep.jobs or len(planned), len(planned))
    if sweep.cluster.is_local:
        _claim_gpus(sweep, planned, jobs)
    nodes = sweep.cluster.nodes()
    trials = [trial.sharing(nodes, jobs) for trial in planned]
    jobs = min(jobs, room_for(trials, nodes))
    settings = get_settings_context()
    sweep.terminal.say((f"  {plural(len(trials), 'run')}, {jobs} at a time", "dim"))
    begun = {
        record.trial: record
        for record in all_records(Home(sweep.record.home))
        if record.sweep == sweep.record.name
    }

    def run(trial: Trial) -> Record:
        """Run a trial, unless it is done or the sweep is stopping, and return its record."""
        earlier = begun.get(trial.title)
        record = _record_of(sweep.record, trial, earlier)
        if record is not earlier and not sweep.stop.cause:
            with SettingsContext(profile=settings.profile, settings=settings.settings):
                _run_one(sweep, record, execute)
        return record

    with ThreadPoolExecutor(jobs) as pool, sweep.terminal.progress("sweep") as advance:
        futures = [pool.submit(run, trial) for trial in trials]
        while waiting := wait(futures, timeout=0.5).not_done:
            advance(len(futures) - len(waiting), len(futures), "")
    records = [future.result() for future in futures]
    log_table(sweep.record, sweep.tracker, table_of(recipe, planned, records), records)
    if failed := sum(record.state != "finished" for record in records):
        sweep.stop.check()
        raise RunError(f"{failed} of {plural(len(records), 'run')} failed.")


def _claim_gpus(sweep: StageRunner, trials: list[Trial], jobs: int) -> None:
    """Wait for as many of this machine's GPUs as `jobs` trials can use, if they use any.

    The runs share one Ray, so the sweep claims the GPUs for them all.
    """
    nodes = sweep.cluster.nodes()
    computes = (trial.sharing(nodes, jobs).recipe.compute for trial in trials)
    plans = (plan_workers(compute, nodes, can_grow=False) for compute in computes)
    if on_gpus := [plan for plan in plans if plan.on_gpu]:
        least = max(plan.least for plan in on_gpus)
        most = jobs * max(plan.most for plan in on_gpus)
        sweep.queue_slot.wait_for_local_gpus(
            least, most, lambda note: sweep.terminal.say(f"  {note}")
        )


def _run_one(sweep: StageRunner, record: Record, execute: Execute) -> None:
    """Execute one run of a sweep in this thread, and print its line on the sweep's terminal."""
    record.save()
    with suppress(FileNotFoundError):  # for a retry of this run alone
        shutil.copy(sweep.record.folder / SERVICES, record.folder)
    try:
        with record.log.open("a", encoding="utf-8", errors="replace") as log:
            execute(StageRunner(record, sweep.cluster, Terminal(log), StopRequest(sweep.stop)))
    finally:
        record.settled = record.state != "running"  # It has no processes of its own.
        record.save()
    seconds = sum(stage.seconds for stage in record.stages.values())
    state = "ran" if record.state == "finished" else record.state
    outcome = record.cause or f"valid {brief(record.scores['valid'])}"
    sweep.terminal.stage("sweep", state, seconds, f"{record.trial}: {outcome}")


def _record_of(sweep: Record, trial: Trial, begun: Record | None) -> Record:
    """Return the record with which a trial is to run, or the `begun` one if it need not run.

    A retry of the sweep goes on with the runs that it had begun.
    """
    within: dict[str, Any] = {"callers": [sweep.flow_run_id]}
    if begun is None:  # It is not registered: the user chooses the winner, with `attnflow retry`.
        place = {"sweep": sweep.name, "trial": trial.title, "until": "evaluate"}
        within["sweep_view"] = sweep.sweep_view
        within["command"] = trial.command(sweep.command)
        return Record.new(Home(sweep.home), trial.recipe, label=trial.label, **place, **within)
    if begun.state == "finished" or begun.is_alive:
        return begun
    record = begun.next_attempt(**within)
    record.recipe["compute"] = trial.recipe.document()["compute"]
    return record
