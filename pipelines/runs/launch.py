"""Starting a run or a retry, and telling how it went."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ... import InputError, RunError, Stopped
from ...infra.home import Home
from ...model.tasks.figures import FIGURES, headline, with_interval
from ...model.vocabulary import tidy
from ..api import Result
from ..recipe.layers import parse_override
from ..recipe.loading import Overrides, load_recipe
from ..recipe.preflight import check_compute, check_services, preflight
from ..recipe.schema import Recipe
from ..reports.presentation import how_to_review
from ..terminal import NAME_WIDTH, Terminal, near
from .naming import as_typed, label_of
from .record import STOPPED, WRONG_INPUT, Record, find_record
from .recovery import recover
from .supervisor import supervise


def new_record(
    recipe: str | Path | Mapping[str, Any],
    overrides: Overrides,
    until: str | None,
    rerun: Iterable[str],
) -> Record:
    rerun = [rerun] if isinstance(rerun, str) else list(rerun)
    if not isinstance(overrides, Mapping):
        overrides = [overrides] if isinstance(overrides, str) else list(overrides)
    loaded = load_recipe(recipe, overrides)
    if loaded.sweep:
        raise InputError(
            f"{loaded.name} has a `sweep` block. Use `attnflow sweep`, or add 'sweep={{}}'."
        )
    words = as_typed(overrides)
    command = [] if isinstance(recipe, Mapping) else [str(recipe), *words]
    record = Record.new(
        Home.find(), loaded, label=label_of(words), command=command, until=until, rerun=rerun
    )
    for name in filter(None, [until, *rerun]):
        if name not in (stages := record.stage_names):
            raise InputError(f"There is no stage {name}. The stages are {', '.join(stages)}.")
    preflight(loaded)
    return record


def record_to_retry(reference: str, overrides: list[str]) -> Record:
    home = Home.find()
    recover(home, Terminal())
    record = find_record(home, reference)
    if record.state == "running" and record.owner.alive():
        raise InputError(f"{record.name} is still running, as process {record.owner.pid}.")
    for key, _ in map(parse_override, overrides):
        if not key.startswith("compute."):
            raise InputError(
                f"A retry can change only compute keys, and {key} would change the result. "
                "`attnflow run` with it reuses every stage that it leaves alone."
            )
    recipe = load_recipe(record.recipe, overrides)
    check_compute(recipe)
    record.recipe, record.until = (
        recipe.document(),
        None if record.state == "finished" else record.until,
    )
    record.begin_again()
    return record


def start(record: Record) -> Result:
    record = run_to_its_end(record)
    if record.state != "finished":
        raise failure_of(record)
    _summarize(record, Terminal())
    return result_of(record)


def run_to_its_end(record: Record) -> Record:
    home, terminal = Home(record.home), Terminal()
    home.create()
    check_services(record.store())
    recover(home, terminal)
    record.save()
    terminal.say((record.name, "bold"), (f"  {record.recipe['description']}".rstrip(), "dim"))
    return supervise(record, terminal)


def result_of(record: Record) -> Result:
    stages = {
        name: {"state": stage.state, "seconds": stage.seconds, "path": stage.path, **stage.facts}
        for name, stage in record.stages.items()
    }
    model = stages.get("average", {}).get("path")
    parent = record.parent.reference if record.parent else None
    return Result(
        record.name,
        record.run_id,
        model,
        record.registered,
        stages,
        record.scores,
        parent,
        record.exports,
    )


def failure_of(record: Record) -> BaseException:
    again = f"attnflow retry {record.name}"
    if record.exit_status == WRONG_INPUT:
        return InputError(record.cause)
    if record.exit_status == STOPPED:
        return Stopped(f"{record.cause} Its work is saved. To carry on: {again}")
    return RunError(f"{record.cause}\nThe log is {near(record.log)}. To carry on: {again}")


def _summarize(record: Record, terminal: Terminal) -> None:
    recipe = Recipe.model_validate(record.recipe)
    width = max([NAME_WIDTH, *map(len, record.scores)])
    terminal.say()
    for name, scores in record.scores.items():
        main = headline(scores)
        figures = "  ".join(
            f"{each.title} "
            + (with_interval(scores, key) if main in key else each.written(scores[key]))
            for key, each in FIGURES.items()
            if key in scores
        )
        if (before := scores.get(f"parent_{main}")) is not None:
            figures += (
                f"  before fine-tuning: {FIGURES[main].title} {FIGURES[main].written(before)}"
            )
        removed = recipe.clean.drop_leaks or name in recipe.data.split_off
        fate = "removed" if removed else "KEPT IN THE TRAINING TEXT"
        leaks = f"  training {recipe.sides.unit}s that repeat it: {scores['leaks']:,}, {fate}"
        terminal.say(
            f"  {name:<{width}} ", (figures, "bold"), (leaks if scores["leaks"] else "", "dim")
        )
    if record.scores:
        terminal.say((f"  {'':<{width}} {record.scores['valid']['signature']}\n", "dim"))
    for question, answer in record.samples:
        terminal.say((f"  {tidy(question)[:300]}\n", "dim"), f"  {tidy(answer)[:300]}\n")
    if record.model:
        command = recipe.traits.command
        terminal.say(f"{command.title() + ':':<12}", (f"attnflow {command} {record.name}", "cyan"))
    for name, export in record.exports.items():
        terminal.say("Exported:   ", (near(export["path"]), "cyan"), (f"  {name}", "dim"))
    if not record.registered:
        terminal.say("Finish:     ", (f"attnflow retry {record.name}", "cyan"))
    if "evaluate" in record.stages:
        terminal.say("Report:     ", (near(record.stages["evaluate"].facts["report"]), "cyan"))
    terminal.say("Review:     ", *how_to_review(record))
