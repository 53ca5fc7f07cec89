"""The `sweep` command: run the variants of a recipe, and print their table."""

import json
import sys
from argparse import Namespace

from rich.table import Table
from rich.text import Text

from ... import InputError
from ...infra.home import Home
from ..checks.preflight import (
    check_compute,
    check_model,
    check_servers,
    check_store_untouched,
    preflight,
)
from ..console.terminal import Terminal, near
from ..recipe.layers import parse_override
from ..recipe.schema import Recipe
from ..records.record import Record
from ..records.result import failure_of
from ..reports.presentation import how_to_review
from ..reports.ranking import caveat, verdict
from ..runs.launcher import launch
from ..runs.requests import new_record
from ..sweeps.plan import trials_of
from ..sweeps.table import cells


def sweep(arguments: Namespace) -> None:
    """Check every variant of a sweep, and run them, or with `--dry-run` list its runs."""
    overrides = [*arguments.overrides, *_as_overrides(arguments)]
    record = new_record(Home.find(), arguments.recipe, overrides)
    recipe = Recipe.model_validate(record.recipe)
    if not recipe.sweep:
        raise InputError(
            f"{arguments.recipe} has no `sweep` block, so there is nothing to vary. Add one, or "
            "give --grid model.dropout=0.1,0.3 or --seeds 1 2 3."
        )
    preflight(recipe, is_dry=arguments.dry_run)
    trials = trials_of(recipe)
    for trial in trials:
        check_compute(trial.recipe, is_dry=arguments.dry_run)
    one_of_each_variant = {trial.variant: trial for trial in trials}.values()
    for trial in one_of_each_variant:
        check_model(trial.recipe)
    if not arguments.dry_run:
        start(record, arguments.json)
        return
    check_servers()
    check_store_untouched(record.store())
    if arguments.json:
        print(json.dumps({"runs": [trial.title for trial in trials]}))
    else:
        print("\n".join(trial.title for trial in trials))


def _as_overrides(arguments: Namespace) -> list[str]:
    """Return `--grid`, `--seeds` and `--jobs` as overrides of the recipe's `sweep` block."""
    grid = {}
    for axis in arguments.grid:
        key, _, values = axis.partition("=")
        bracketed = values if values.startswith("[") else f"[{values}]"
        _, listed = parse_override(f"{key}={bracketed}")
        grid[key] = listed if isinstance(listed, list) else values.split(",")
    given = {"grid": grid, "seeds": arguments.seeds, "jobs": arguments.jobs}
    return [
        f"sweep.{key}={json.dumps(value, ensure_ascii=False)}"
        for key, value in given.items()
        if value
    ]


def start(record: Record, as_json: bool) -> None:
    """Launch a sweep, wait for it, print its table, and raise if it did not finish."""
    record = launch(record)
    terminal = Terminal()
    if record.variants:
        _print_table(record, Terminal(sys.stderr if as_json else sys.stdout))
        terminal.say("Report:     ", (near(record.folder / "report.html"), "cyan"))
        terminal.say("Review:     ", *how_to_review(record))
    result = {"name": record.name, "run_id": record.run_id, "variants": record.variants}
    if record.state != "finished":
        failure = failure_of(record)
        failure.__dict__["partial"] = result  # for `--json`
        raise failure
    if as_json:
        print(json.dumps(result))


def _print_table(record: Record, out: Terminal) -> None:
    """Print a sweep's table of variants, and then its verdict and any caveat."""
    heading, *rows = cells(record.variants)
    table = Table(box=None, pad_edge=False)
    for number, title in enumerate(heading):
        table.add_column(Text(title), justify="right" if number else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    out.say()
    if not out.console.is_terminal:  # A file has no edge to wrap at.
        out.console.width = 1000
    out.console.print(table)
    out.say()
    Terminal().say(verdict(record.variants))
    if warning := caveat(record.variants):
        Terminal().warn(warning)
