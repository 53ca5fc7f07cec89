"""The Prefect flow. Every run takes it, whoever starts it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from inspect import signature
from typing import Any

from ..infra import offline  # noqa: F401

# isort: split
from prefect import State, flow
from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import Abort, Pause
from prefect.flow_engine import run_flow
from prefect.states import Cancelled

from ..infra.home import Home
from ..infra.prefect_api import end_flow_run
from ..infra.storage.artifact import Damaged
from .orchestration import deployments
from .orchestration.events import announce, clear_outcome
from .pipeline import pipeline
from .recipe.schema import Recipe
from .records.record import STOPPED
from .runner.dry_run import stage_names
from .runner.runner import Finished, StageRunner
from .runs.dispatcher import host
from .runs.requests import check_stage_names
from .runs.session import attempt, final_state, within_flow_run
from .sweeps.running import run_sweep

OWN_RUN: ContextVar[StageRunner] = ContextVar("the run that this process was launched for")


@flow(name=deployments.FLOW, persist_result=False)
def text_to_model(
    recipe: dict[str, Any] | str,
    overrides: str | None = None,
    until: str | None = None,
    rerun: str | None = None,
    keep: int | None = None,
) -> State[Any]:
    """Take raw text to a trained, averaged, scored and registered Transformer."""
    if runner := OWN_RUN.get(None):  # Its record holds what the parameters asked for.
        _carry_out(runner)
        return final_state(runner.record)
    # This is a worker's process, or a user's. Prefect may kill it while a checkpoint is written.
    return host(Home.find())


def execute(runner: StageRunner) -> None:
    """Make an attempt at a run in this process, as its Prefect flow run."""
    record = runner.record
    flow_run = deployments.flow_run_of(record)
    clear_outcome(flow_run)
    if record.starter == "engine":  # That engine is already running the flow, and keeps its state.
        with within_flow_run(text_to_model, flow_run), suppress(Pause):
            _carry_out(runner)
        return
    with _as_own_run(runner), suppress(Pause, Abort):
        run_flow(text_to_model, _with_known_parameters(flow_run), return_type="state")
    if record.state == "running":
        state = flow_run.state
        record.end("stopped", f"Prefect did not start it: {state and state.message}", STOPPED)
        record.save()
        end_flow_run(flow_run.id, Cancelled(message=record.cause))
        announce(record)


def _with_known_parameters(flow_run: FlowRun) -> FlowRun:
    """Return the flow run, after dropping any parameter that the flow does not take.

    Prefect would refuse to retry a stored flow run that has one, such as `home`.
    """
    known = signature(text_to_model.fn).parameters
    flow_run.parameters = {key: value for key, value in flow_run.parameters.items() if key in known}
    return flow_run


@contextmanager
def _as_own_run(runner: StageRunner) -> Iterator[None]:
    """Within the block, the flow carries out this runner's run, and launches no other process."""
    token = OWN_RUN.set(runner)
    try:
        yield
    finally:
        OWN_RUN.reset(token)


def _carry_out(runner: StageRunner) -> None:
    """Plan the run's stages, run them, and record how the attempt ended."""
    recipe = Recipe.model_validate(runner.record.recipe)
    runner.record.plan = [] if recipe.sweep else stage_names(pipeline, recipe)
    attempt(runner, partial(_run_stages, runner, recipe))


def _run_stages(runner: StageRunner, recipe: Recipe) -> None:
    """Run the pipeline as far as `--until`, or for a sweep, run all its runs."""
    record = runner.record
    check_stage_names(record.plan, record.until, record.rerun)
    with suppress(Finished):
        if recipe.sweep:
            run_sweep(runner, recipe, execute)
            return
        try:
            pipeline(runner, recipe)
        except Damaged as damage:  # It shows only on reading. A second pass makes the file again.
            runner.terminal.warn(f"{damage}, and will be made again.")
            pipeline(runner, recipe)
