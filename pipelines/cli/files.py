"""recipes, inspect and init: commands that start no engine."""

import json
import os
import re
import sys
from argparse import Namespace
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

from ... import InputError
from ...data.settings import DataSettings
from ...data.source import Source
from ...data.sources import is_address
from ...data.survey import Survey
from ...infra.home import Home
from ...model.backends.transformers.task_setup import Use, fitted
from ...model.settings import NoiseSettings
from ...model.tasks import TASKS
from ..console.terminal import Terminal, plural
from ..models.references import find
from ..recipe.inheritance import inherit
from ..recipe.layers import built_in_names, to_yaml
from ..recipe.loading import load_recipe
from ..recipe.reference import json_schema
from ..recipe.schema import non_default
from ..recipe.sizing import Job, sized_recipe, tuning_recipe
from ..recipe.timing import Machine
from .reading import entries, sides_of, sources_of


def recipes(arguments: Namespace) -> None:
    if arguments.schema:
        print(json.dumps(json_schema(), indent=1))
    elif arguments.recipe:
        print(to_yaml(load_recipe(arguments.recipe, arguments.overrides).document()), end="")
    else:
        width = max(map(len, built_in_names()))
        for name in built_in_names():
            print(f"{name:<{width}}  {load_recipe(name).description}")


def inspect(arguments: Namespace) -> None:
    survey, counts = _survey(sources_of(arguments.files, arguments), arguments, arguments.limit)
    if arguments.json:
        result = {"pairs": survey.pairs, "skipped": survey.skipped, "sample": survey.sample}
        print(json.dumps(result | {"files": counts}))
        return
    out, sides = Terminal(sys.stdout), sides_of(arguments)
    for name, pairs in counts.items():
        out.say(f"{pairs:>11,}  {name}")
    out.say((plural(survey.pairs, f"usable {sides.unit}"), "bold"))
    for reason, count in survey.skipped.most_common():
        out.say(f"{count:,} skipped as {reason}, the first at {survey.first_skipped[reason]}")
    for source, target in survey.sample:
        out.say((f"\n{sides.source}  ", "dim"), source[:300])
        if target:
            out.say((f"{sides.target}  ", "dim"), target[:300])


def init(arguments: Namespace) -> None:
    output = None if arguments.output == "-" else Path(arguments.output)
    if output and output.exists():
        raise InputError(f"{output} exists. Delete it, or name another file with -o.")
    given = {"train": arguments.train, "valid": arguments.valid, "test": arguments.test}
    sets = {name: sources_of(files, arguments) for name, files in given.items() if files}
    survey, _ = _survey(sets["train"], arguments, None)
    split_off = min(DataSettings.split_size, survey.pairs // 20)
    valid, test = (
        _survey(sets[name], arguments, None)[0].pairs if name in sets else split_off
        for name in ("valid", "test")
    )
    sides, task = sides_of(arguments), arguments.task
    if not survey.pairs:
        raise InputError(
            f"The training text has no {sides.unit}s. `attnflow inspect` shows what is read."
        )

    folder = output.parent if output else Path()
    data: dict[str, Any] = sides._asdict() if TASKS[task].translates else {}
    data |= {name: [_entry(source, folder) for source in each] for name, each in sets.items()}
    stem = re.match(r"\w*", PurePosixPath(arguments.train[0]).name)
    name = f"{(stem and stem[0]) or 'corpus'}-{'-'.join(sides) if TASKS[task].translates else task}"
    load_recipe({"name": name, "task": task, "data": data})  # to refuse a wrong language code now
    job = Job(name, task, data, survey, valid, test, Machine.here(), arguments.minutes)
    if parent := arguments.parent:
        found, _ = find(parent, Home.find()).read()
        use = Use(TASKS[task].configured(NoiseSettings()), *sides)
        found = fitted(found, use, parent) if found.settings.is_pretrained else found
        values = {"name": name, "task": task, "data": data, "finetune": {"model": parent}}
        inherit(load_recipe(values), b"", found)
        is_path = Path(parent).is_dir() and not Path(parent).is_absolute()
        parent = f"./{os.path.relpath(parent, folder)}" if is_path else parent
    text, seconds = tuning_recipe(job, parent, found) if parent else sized_recipe(job)
    time = f"The run should take about {plural(max(1, round(seconds / 60)), 'minute')} here."
    if arguments.minutes and seconds > 60 * arguments.minutes + 30:
        Terminal().warn("--minutes leaves too little for starting and scoring, so it takes longer.")
    if output is None:
        print(text, end="")
        Terminal().say(time)
        return
    try:
        output.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}.") from None
    Terminal().say(
        f"Wrote {output}, for {plural(survey.pairs, sides.unit)}. {time} "
        f"Next: attnflow run {output}"
    )


def _survey(
    sources: list[Source], arguments: Namespace, limit: int | None
) -> tuple[Survey, dict[str, int]]:
    survey, counts = Survey(), {}
    for name, items in entries(sources, sides := sides_of(arguments)):
        counts[name] = survey.add(name, islice(items, limit), sides)
    for warning in survey.warnings:
        Terminal().warn(warning)
    return survey, counts


def _entry(source: Source, folder: Path) -> object:
    """A source as a recipe in `folder` writes it."""

    def relative(path: str) -> str:
        return (
            path if is_address(path) or Path(path).is_absolute() else os.path.relpath(path, folder)
        )

    settings = non_default(source, besides=("path",))
    if isinstance(source.path, tuple):
        return {"path": list(map(relative, source.path)), **settings}
    return {"path": relative(source.path), **settings} if settings else relative(source.path)
