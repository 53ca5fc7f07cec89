"""The commands `run`, `retry` and `status`."""

import json
import sys
import time
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import asdict
from itertools import pairwise

from ...infra.home import Home
from ...model.metrics.names import brief
from ..api import finish
from ..console.terminal import Terminal, near
from ..recipe.schema import Recipe
from ..records.record import Record, all_records, find_record
from ..records.result import result_of
from ..reports.presentation import how_to_review, link_of, must_start_ui
from ..runs.recovery import recover
from ..runs.requests import check_stage_names, new_run, record_to_retry
from . import sweeps

MARKS = {"ran": ("+", "green"), "cached": ("=", "dim"), "running": (">", "cyan")}
STYLES = {"finished": "green", "running": "cyan", "stopped": "yellow", "abandoned": "dim"}


def run(arguments: Namespace) -> None:
    """Run a recipe, or with `--dry-run` say which of its stages would run."""
    record = new_run(
        arguments.recipe, arguments.overrides, arguments.until, arguments.rerun, arguments.dry_run
    )
    if arguments.dry_run:
        _dry_run(record, arguments.json)
    else:
        _start(record, arguments.json)


def retry(arguments: Namespace) -> None:
    """Make another attempt at the named run or sweep."""
    record = record_to_retry(arguments.run, arguments.overrides)
    if record.is_sweep:
        sweeps.start(record, arguments.json)
    else:
        _start(record, arguments.json)


def _start(record: Record, as_json: bool) -> None:
    """Launch a run, wait for it to finish, and print its result if JSON is asked for."""
    result = finish(record)
    if as_json:
        print(json.dumps(asdict(result)))


def _dry_run(record: Record, as_json: bool) -> None:
    """Print for each stage of a run whether it would run and why, and what training would need."""
    from ..pipeline import pipeline
    from ..runner.dry_run import dry_run, may_train, stage_names

    recipe = Recipe.model_validate(record.recipe)
    check_stage_names(stage_names(pipeline, recipe), record.until, record.rerun)
    stages = dry_run(pipeline, record)
    lines = [
        f"{name:<9} {entry['state']:<11}{entry['reason']}".rstrip()
        for name, entry in stages.items()
    ]
    result: dict[str, object] = {"stages": stages, "plan": None}
    if may_train(stages):
        from ..planning import presenting  # This imports PyTorch.
        from ..planning.plan import plan_dry_run

        plan = plan_dry_run(recipe, Home(record.home))
        lines += ["", *presenting.as_summary(plan)]
        result["plan"] = presenting.as_json(plan)
    print(json.dumps(result) if as_json else "\n".join(lines))


def status(arguments: Namespace) -> None:
    """List the home's runs, or show the named one, after settling any that were killed."""
    home = Home.find()
    out = Terminal(sys.stdout)
    messages = Terminal()
    recover(home, messages)
    records = (
        [find_record(home, arguments.run)] if arguments.run else all_records(home, messages.warn)
    )
    if arguments.json:
        print(json.dumps({"runs": list(map(_as_json, records))}))
    elif arguments.run:
        _print_details(records[0], out)
    elif not records:
        out.say(f"No runs in {home.path} yet. Try: attnflow run demo")
    else:
        width = max(len(record.name) for record in records)
        stages = _merge_plans(record.plan or list(record.stages) for record in records)
        for record in records:
            _print_row(record, width, stages, out)
        out.say((f"\n+ ran  = cached  > running  ! failed or stopped: {' '.join(stages)}", "dim"))


def _merge_plans(plans: Iterable[list[str]]) -> list[str]:
    """Merge lists of stages into one, in which each follows the stage before it in its own."""
    names: list[str] = []
    for plan in plans:
        for before, name in pairwise(["", *plan]):
            if name not in names:
                names.insert(names.index(before) + 1 if before else 0, name)
    return names


def _as_json(record: Record) -> dict[str, object]:
    """Return a run's entry in `status --json`: its result so far, and how it stands."""
    return asdict(result_of(record)) | {
        "state": record.state,
        "started": record.started,
        "cause": record.cause,
        "waiting": record.waiting,
        "log": str(record.log),
    }


def _mark(record: Record, stage: str) -> tuple[str, str]:
    """Return the character, and its style, that shows how one stage of a run stands."""
    if stage in record.stages:
        return MARKS.get(record.stages[stage].state, ("!", "red"))
    return "." if stage in record.plan else " ", "dim"


def _print_row(record: Record, width: int, stages: list[str], out: Terminal) -> None:
    """Print a run's line in the list, with a mark for each stage, and why it waits or failed."""
    marks = [] if record.is_sweep else [_mark(record, stage) for stage in stages]
    scores = "".join(f"  {name} {brief(scores)}" for name, scores in record.scores.items())
    state = (f"{record.state:<10}", STYLES.get(record.state, "red"))
    out.say(f"{record.name:<{width}}  ", state, *marks, scores)
    if record.waiting:
        out.say((f"    Waiting: {record.waiting}", "yellow"))
    if record.state == "running" and record.run_id:
        out.say("    ", *how_to_review(record))
    if record.cause and record.state != "abandoned":
        out.say(f"    in {next(reversed(record.stages), 'start')}: {record.cause}")
        out.say((f"    log: {near(record.log)}", "dim"))


def _print_details(record: Record, out: Terminal) -> None:
    """Print one run in full: its stages, its cause of failure, and where to find it."""
    started = time.strftime("%Y-%m-%d %H:%M", time.localtime(record.started))
    out.say((record.name, "bold"), f"  {record.state}, started {started}, attempt {record.attempt}")
    for name, stage in record.stages.items():
        out.stage(name, stage.state, stage.seconds, stage.summary)
    can_carry_on = record.cause and record.verdict != "rejected"  # A gate would reject it again.
    review = None
    if record.run_id:
        first_step = "attnflow ui, then " if must_start_ui(record) else ""
        review = first_step + link_of(record)
    lines = {
        "Cause": record.cause,
        "Waiting": record.waiting,
        "Log": near(record.log),
        "MLflow run": record.run_id,
        "Review": review,
        "Prefect run": record.flow_run_id,
        "Carry on": f"attnflow retry {record.name}" if can_carry_on else None,
    }
    for label, text in lines.items():
        if text:
            out.say(f"{label + ':':<13}{text}")
