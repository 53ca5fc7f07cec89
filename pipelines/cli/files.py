"""The commands `recipes`, `inspect` and `init`, which start no engine."""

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
from ...data.source import Languages, Source
from ...data.sources import is_address
from ...data.survey import Survey
from ...infra.home import Home
from ...model.description import Use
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
    """Print the built-in recipes, every setting of one recipe, or the JSON schema of recipes."""
    if arguments.schema:
        print(json.dumps(json_schema(), indent=1))
    elif arguments.recipe:
        print(to_yaml(load_recipe(arguments.recipe, arguments.overrides).document()), end="")
    else:
        width = max(map(len, built_in_names()))
        for name in built_in_names():
            print(f"{name:<{width}}  {load_recipe(name).description}")


def inspect(arguments: Namespace) -> None:
    """Print how many pairs the given files hold, what was skipped, and a sample."""
    sources = sources_of(arguments.files, arguments)
    survey, counts = _survey(sources, arguments, arguments.limit)
    if arguments.json:
        result = {"pairs": survey.pairs, "skipped": survey.skipped, "sample": survey.sample}
        print(json.dumps(result | {"files": counts}))
        return
    out = Terminal(sys.stdout)
    sides = sides_of(arguments)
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
    """Write a recipe sized for the given files and this machine, and say how long it will run."""
    output = None if arguments.output == "-" else Path(arguments.output)
    if output and output.exists():
        raise InputError(f"{output} exists. Delete it, or name another file with -o.")
    folder = output.parent if output else Path()
    job = _describe_job(arguments, folder)
    sides = sides_of(arguments)
    if arguments.parent:
        text, seconds = _finetuning_recipe(job, arguments.parent, sides, folder)
    else:
        text, seconds = sized_recipe(job)

    minutes = max(1, round(seconds / 60))
    estimate = f"The run should take about {plural(minutes, 'minute')} here."
    if arguments.minutes and seconds > 60 * arguments.minutes + 30:
        Terminal().warn("--minutes leaves too little for starting and scoring, so it takes longer.")
    if output is None:
        print(text, end="")
        Terminal().say(estimate)
        return
    try:
        output.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}.") from None
    Terminal().say(
        f"Wrote {output}, for {plural(job.survey.pairs, sides.unit)}. {estimate} "
        f"Next: attnflow run {output}"
    )


def _describe_job(arguments: Namespace, folder: Path) -> Job:
    """Read the files that `init` was given, and return what its recipe in `folder` must fit."""
    given = {"train": arguments.train, "valid": arguments.valid, "test": arguments.test}
    sets = {name: sources_of(files, arguments) for name, files in given.items() if files}
    survey, _ = _survey(sets["train"], arguments)

    def count_pairs(set_name: str) -> int:
        if set_name not in sets:  # It will be split off from the training text.
            return min(DataSettings.split_size, survey.pairs // 20)
        held_out, _ = _survey(sets[set_name], arguments)
        return held_out.pairs

    valid = count_pairs("valid")
    test = count_pairs("test")
    sides = sides_of(arguments)
    if not survey.pairs:
        raise InputError(
            f"The training text has no {sides.unit}s. `attnflow inspect` shows what is read."
        )

    task = arguments.task
    languages = {key: getattr(sides, key) for key in TASKS[task].required_data}
    data: dict[str, Any] = dict(languages)
    for set_name, sources in sets.items():
        data[set_name] = [_recipe_entry(source, folder) for source in sources]
    first_word = re.match(r"\w+", PurePosixPath(arguments.train[0]).name)
    corpus = first_word[0] if first_word else "corpus"
    name = f"{corpus}-{'-'.join(languages.values()) or task}"
    load_recipe({"name": name, "task": task, "data": data})  # to refuse a wrong language code now
    return Job(name, task, data, survey, valid, test, Machine.here(), arguments.minutes)


def _finetuning_recipe(
    job: Job, reference: str, sides: Languages, folder: Path
) -> tuple[str, float]:
    """Check that the model `reference` suits the job; return a recipe for it, and its seconds."""
    use = Use(TASKS[job.task].configured(NoiseSettings()), *sides)
    parent = find(reference, Home.find()).read().fitted(use, reference)
    values = {"name": job.name, "task": job.task, "data": job.data}
    inherit(load_recipe({**values, "finetune": {"model": reference}}), b"", parent)
    if Path(reference).is_dir() and not Path(reference).is_absolute():
        reference = f"./{os.path.relpath(reference, folder)}"
    return tuning_recipe(job, reference, parent)


def _survey(
    sources: list[Source], arguments: Namespace, limit: int | None = None
) -> tuple[Survey, dict[str, int]]:
    """Read up to `limit` entries of each file; return their statistics and each file's pairs."""
    sides = sides_of(arguments)
    survey = Survey()
    counts = {}
    for name, items in entries(sources, sides):
        counts[name] = survey.add(name, islice(items, limit), sides)
    for warning in survey.warnings:
        Terminal().warn(warning)
    return survey, counts


def _recipe_entry(source: Source, folder: Path) -> object:
    """Return a source as a recipe in `folder` writes it: a bare path, or a block with options."""

    def relative(path: str) -> str:
        if is_address(path) or Path(path).is_absolute():
            return path
        return os.path.relpath(path, folder)

    options = non_default(source, besides=("path",))
    if isinstance(source.path, tuple):
        return {"path": list(map(relative, source.path)), **options}
    return {"path": relative(source.path), **options} if options else relative(source.path)
