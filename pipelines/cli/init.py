"""The command `init`, which writes a recipe that fits a corpus and this machine."""

import os
import re
from argparse import Namespace
from pathlib import Path, PurePosixPath
from typing import Any

from ... import InputError
from ...data.settings import DataSettings
from ...data.source import Source
from ...data.sources import is_address
from ...infra.home import Home
from ...model.tasks import TASKS
from ..console.terminal import Terminal, plural
from ..models.references import find
from ..planning.fitting import fitting_workload
from ..planning.job import Job
from ..planning.new_model import sized_recipe
from ..planning.text import TextSize
from ..planning.timing import Machine
from ..planning.tuning import tuning_recipe
from ..recipe.inheritance import inherit, use_in
from ..recipe.loading import load_recipe
from ..recipe.schema import non_default
from .files import survey_of
from .reading import sides_of, sources_of


def init(arguments: Namespace) -> None:
    """Write a recipe sized for the given files and this machine, and say how long it will run."""
    output = None if arguments.output == "-" else Path(arguments.output)
    if output and output.exists():
        raise InputError(f"{output} exists. Delete it, or name another file with -o.")
    folder = output.parent if output else Path()
    job = _describe_job(arguments, folder)
    sides = sides_of(arguments)
    if arguments.parent:
        text, seconds = _finetuning_recipe(job, arguments.parent, folder)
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
    survey, _ = survey_of(sets["train"], arguments)

    def count_pairs(set_name: str) -> int:
        if set_name not in sets:  # It will be split off from the training text.
            return min(DataSettings.split_size, survey.pairs // 20)
        held_out, _ = survey_of(sets[set_name], arguments)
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


def _finetuning_recipe(job: Job, reference: str, folder: Path) -> tuple[str, float]:
    """Check that the model `reference` suits the job; return a recipe for it, and its seconds."""
    values = {"name": job.name, "task": job.task, "data": job.data}
    recipe = load_recipe({**values, "finetune": {"model": reference}})
    home = Home.find()
    text = TextSize(job.survey, job.survey.pairs)
    workload = fitting_workload(recipe, home, text, Terminal().warn)  # before any download
    inherit(recipe, b"", find(reference, home).read().fitted(use_in(recipe), reference))
    if Path(reference).is_dir() and not Path(reference).is_absolute():
        reference = f"./{os.path.relpath(reference, folder)}"
    return tuning_recipe(job, reference, workload)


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
