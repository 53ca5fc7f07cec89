"""The Prefect flow of a sweep. Each of its runs is a subflow, in a thread, on one Ray."""

from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import copy_context
from pathlib import Path
from typing import Any

from prefect import State, flow
from prefect.states import Cancelled

from ... import RunError, Stopped
from ...infra.home import Home
from ...model.tasks.figures import brief
from ..flow import run_stages
from ..runs.context import Run
from ..runs.record import Record, all_records
from ..runs.session import open_run, open_trial
from ..terminal import plural
from .plan import Trial, room_for, trials_of
from .table import log_table, table_of


@flow(name="attnflow-sweep", persist_result=False)
def sweep(recipe: dict[str, Any], home: str, run_name: str) -> State[None] | None:
    """Variants of one recipe, run side by side and ranked on validation."""
    try:
        with open_run(recipe, Home(Path(home)), run_name) as run:
            trials = trials_of(run.recipe)
            records = _run_all(run, trials)
            log_table(run, table_of(run.recipe, trials, records))
            if failed := sum(record.state != "finished" for record in records):
                run.check()
                raise RunError(f"{failed} of {plural(len(records), 'run')} failed.")
    except Stopped as stop:
        return Cancelled(message=str(stop))
    return None


def _run_all(run: Run, trials: list[Trial]) -> list[Record]:
    """What several need is made by the first to ask, while its lease holds the others back."""
    nodes, jobs = [node["Resources"] for node in run.cluster.nodes()], run.recipe.sweep.jobs
    trials = [trial.sharing(nodes, min(jobs or len(trials), len(trials))) for trial in trials]
    jobs = min(jobs or len(trials), room_for(trials, nodes))
    run.terminal.say((f"  {plural(len(trials), 'run')}, {jobs} at a time", "dim"))
    begun = {r.trial: r for r in all_records(run.home) if r.sweep == run.record.name}
    with ThreadPoolExecutor(jobs) as pool, run.terminal.progress("sweep") as advance:
        # With a copy of the context, Prefect knows each one for a subflow of this.
        futures = [
            pool.submit(copy_context().run, _run_one, run, t, begun.get(t.title)) for t in trials
        ]
        while waiting := wait(futures, timeout=0.25).not_done:
            advance(len(futures) - len(waiting), len(futures), "")
    return [future.result() for future in futures]


def _run_one(run: Run, trial: Trial, begun: Record | None) -> Record:
    record = _record_of(run, trial, begun)
    if record.state == "finished" or run.stop_cause:
        return record

    @flow(name="attnflow", flow_run_name=record.name, persist_result=False)
    def one() -> State[None] | None:
        try:
            with open_trial(record, run) as own:
                run_stages(own)
        except Stopped as stop:
            return Cancelled(message=str(stop))
        return None

    state = one(return_state=True)
    if record.state == "running":  # Prefect could not even start it
        record.end("failed", str(state.message), status=1)
        record.save()
    _announce(run, record)
    return record


def _announce(run: Run, record: Record) -> None:
    seconds = sum(stage.seconds for stage in record.stages.values())
    state = "ran" if record.state == "finished" else record.state
    outcome = record.cause or f"valid {brief(record.scores['valid'])}"
    run.terminal.stage("sweep", state, seconds, f"{record.trial}: {outcome}")


def _record_of(run: Run, trial: Trial, begun: Record | None) -> Record:
    """A retry of the sweep goes on with the runs that it had begun."""
    if begun:
        if begun.state != "finished":
            begun.begin_again()
            begun.owner = run.record.owner
            begun.recipe["compute"] = trial.recipe.document()["compute"]
        return begun
    place = {"sweep": run.record.name, "trial": trial.title, "owner": run.record.owner}
    # Not registered: the winner is for the user to choose, with `attnflow retry`.
    return Record.new(run.home, trial.recipe, label=trial.label, until="evaluate", **place)
