"""run, retry, status and gc."""

import json
import os
import sys
import time
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import asdict
from itertools import pairwise

from ...infra.home import Home
from ...model.metrics.names import brief
from ..api import finish
from ..console.terminal import Terminal, near, size
from ..recipe.schema import Recipe
from ..records import garbage_collection as garbage
from ..records.record import Record, all_records, find_record
from ..records.result import result_of
from ..reports.presentation import how_to_review, link_of, needs_ui
from ..runs.recovery import recover
from ..runs.requests import check_stage_names, new_run, record_to_retry
from . import sweeps

MARKS = {"ran": ("+", "green"), "cached": ("=", "dim"), "running": (">", "cyan")}
STYLES = {"finished": "green", "running": "cyan", "stopped": "yellow", "abandoned": "dim"}


def run(arguments: Namespace) -> None:
    record = new_run(arguments.recipe, arguments.overrides, arguments.until, arguments.rerun)
    if arguments.dry_run:
        _dry_run(record, arguments.json)
    else:
        _start(record, arguments.json)


def retry(arguments: Namespace) -> None:
    record = record_to_retry(arguments.run, arguments.overrides)
    (sweeps.start if record.is_sweep else _start)(record, arguments.json)


def _start(record: Record, as_json: bool) -> None:
    result = finish(record)
    if as_json:
        print(json.dumps(asdict(result)))


def _dry_run(record: Record, as_json: bool) -> None:
    from ..pipeline import pipeline
    from ..runner.dry_run import dry_run, stage_names

    stages = stage_names(pipeline, Recipe.model_validate(record.recipe))
    check_stage_names(stages, record.until, record.rerun)
    plan = dry_run(pipeline, record)
    if as_json:
        print(json.dumps({"stages": plan}))
    else:
        for name, entry in plan.items():
            print(f"{name:<9} {entry['state']:<11}{entry['reason']}".rstrip())


def status(arguments: Namespace) -> None:
    home, out, warn = Home.find(), Terminal(sys.stdout), Terminal().warn
    recover(home, Terminal())
    records = [find_record(home, arguments.run)] if arguments.run else all_records(home, warn)
    if arguments.json:
        print(json.dumps({"runs": list(map(_described, records))}))
    elif arguments.run:
        _show(records[0], out)
    elif not records:
        out.say(f"No runs in {home.path} yet. Try: attnflow run demo")
    else:
        width = max(len(record.name) for record in records)
        stages = _in_order(record.plan or list(record.stages) for record in records)
        for record in records:
            _list(record, width, stages, out)
        out.say((f"\n+ ran  = cached  > running  ! failed or stopped: {' '.join(stages)}", "dim"))


def _in_order(plans: Iterable[list[str]]) -> list[str]:
    """The stages of all plans, each after the one that it follows in its own."""
    names: list[str] = []
    for plan in plans:
        for before, name in pairwise(["", *plan]):
            if name not in names:
                names.insert(names.index(before) + 1 if before else 0, name)
    return names


def _described(record: Record) -> dict[str, object]:
    facts = {"state": record.state, "started": record.started, "cause": record.cause}
    facts["waiting"] = record.waiting
    return asdict(result_of(record)) | facts | {"log": str(record.log)}


def _list(record: Record, width: int, stages: list[str], out: Terminal) -> None:
    marks = [
        MARKS.get(record.stages[name].state, ("!", "red"))
        if name in record.stages
        else ("." if name in record.plan else " ", "dim")
        for name in (() if record.is_sweep else stages)
    ]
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


def _show(record: Record, out: Terminal) -> None:
    started = time.strftime("%Y-%m-%d %H:%M", time.localtime(record.started))
    out.say((record.name, "bold"), f"  {record.state}, started {started}, attempt {record.attempt}")
    for name, stage in record.stages.items():
        out.stage(name, stage.state, stage.seconds, stage.summary)
    can_carry_on = record.cause and record.verdict != "rejected"  # a gate would reject it again
    lines = {
        "Cause": record.cause,
        "Waiting": record.waiting,
        "Log": near(record.log),
        "MLflow run": record.run_id,
        "Review": record.run_id and "attnflow ui, then " * needs_ui(record) + link_of(record),
        "Prefect run": record.flow_run_id,
        "Carry on": can_carry_on and f"attnflow retry {record.name}",
    }
    for label, text in lines.items():
        if text:
            out.say(f"{label + ':':<13}{text}")


def gc(arguments: Namespace) -> None:
    home, terminal = Home.find(), Terminal()
    recover(home, terminal)
    abandoned = [garbage.abandonable(find_record(home, name)) for name in arguments.abandon]
    names = {record.name for record in abandoned}
    abandoned += [r for r in all_records(home) if r.sweep in names and r.state != "finished"]
    names = {record.name for record in abandoned}
    found = garbage.find(home, names)
    total = sum(found.values())
    for folder, count in found.items():
        terminal.say(f"{size(count):>9}  {near(folder)}")
    delete = arguments.yes or (
        bool(found) and os.isatty(0) and _confirmed(f"Delete these {size(total)}? [y/N] ")
    )
    if delete:
        garbage.abandon(abandoned)
        garbage.delete(home, list(found))
    if not found:
        terminal.say("Nothing to free.")
    else:
        terminal.say(f"Freed {size(total)}." if delete else f"`--yes` would free {size(total)}.")
    if arguments.json:
        print(json.dumps({"folders": list(map(str, found)), "bytes": total, "deleted": delete}))


def _confirmed(question: str) -> bool:
    print(question, end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
