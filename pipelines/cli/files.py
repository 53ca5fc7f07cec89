"""recipes, inspect and init: commands that start no engine."""

import json
import os
import re
import sys
from argparse import Namespace
from contextlib import ExitStack
from itertools import islice
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

from ... import InputError
from ...data.readers import InputFile, read_pairs
from ...data.source import DOCUMENTS, ROLES, Languages, Source
from ...data.sources import fetch, is_address, locate
from ...data.sources.address import shown
from ...data.survey import Survey
from ...model.tasks import TASKS
from ..recipe.layers import built_in_names, to_yaml
from ..recipe.loading import load_recipe
from ..recipe.paths import pair_up
from ..recipe.reference import json_schema
from ..recipe.schema import non_default
from ..recipe.sizing import sized_recipe
from ..terminal import Terminal, plural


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
    survey, counts = _survey(_sources(arguments.files, arguments), arguments, arguments.limit)
    if arguments.json:
        result = {"pairs": survey.pairs, "skipped": survey.skipped, "sample": survey.sample}
        print(json.dumps(result | {"files": counts}))
        return
    out, sides = Terminal(sys.stdout), _sides(arguments)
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
    sets = {name: _sources(files, arguments) for name, files in given.items() if files}
    survey, _ = _survey(sets["train"], arguments, None)
    for name in sets.keys() - {"train"}:  # to refuse a missing or unreadable file now
        _survey(sets[name], arguments, 1)
    sides, task = _sides(arguments), arguments.task
    if not survey.pairs:
        raise InputError(
            f"The training text has no {sides.unit}s. `attnflow inspect` shows what is read."
        )

    import torch

    folder = output.parent if output else Path()
    data: dict[str, Any] = sides._asdict() if TASKS[task].translates else {}
    data |= {name: [_entry(source, folder) for source in each] for name, each in sets.items()}
    stem = re.match(r"\w*", PurePosixPath(arguments.train[0]).name)
    name = f"{(stem and stem[0]) or 'corpus'}-{'-'.join(sides) if TASKS[task].translates else task}"
    load_recipe({"name": name, "task": task, "data": data})  # to refuse a wrong language code now
    text = sized_recipe(
        name, data, survey, torch.get_num_threads(), torch.cuda.device_count(), task
    )
    if output is None:
        print(text, end="")
        return
    try:
        output.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}.") from None
    Terminal().say(
        f"Wrote {output}, for {plural(survey.pairs, sides.unit)}. Next: attnflow run {output}"
    )


def _sides(arguments: Namespace) -> Languages:
    if roles := ROLES.get(TASKS[arguments.task].reads):
        return roles
    if not arguments.source or not arguments.target:
        raise InputError("Give --source and --target, such as en and de, or another --task.")
    return Languages(arguments.source, arguments.target)


def _sources(names: list[str], arguments: Namespace) -> list[Source]:
    keys = ("encoding", "format", "separator", "sheet", "member", "documents", "label_until")
    options = {key: getattr(arguments, key) for key in keys}
    if arguments.column and arguments.columns:
        raise InputError("Give --column or --columns, not both.")
    if columns := [arguments.column] if arguments.column else arguments.columns:
        options["columns"] = tuple(int(c) if c.isdecimal() else c for c in columns)
    if arguments.quoted:
        options["quoted"] = arguments.quoted == "true"
    paths = pair_up(names, sides := _sides(arguments))
    two_sided = arguments.format in ("lines", "sgml", "subtitles") and sides != DOCUMENTS
    if two_sided and len(paths) == len(names) == 2:
        paths = [(names[0], names[1])]
    return [Source(path=path, **options) for path in paths]


def _survey(
    sources: list[Source], arguments: Namespace, limit: int | None
) -> tuple[Survey, dict[str, int]]:
    languages, survey, counts = _sides(arguments), Survey(), {}
    for part in [part for source in sources for part in locate(source, languages)]:
        with ExitStack() as stack:
            files = [_obtain(location, part.checksum, stack) for location in part.locations]
            name = " + ".join(file.name for file in files)
            items = islice(read_pairs(files, part.options, languages), limit)
            counts[name] = survey.add(name, items, languages)
    for warning in survey.warnings:
        Terminal().warn(warning)
    return survey, counts


def _obtain(location: str, checksum: str | None, stack: ExitStack) -> InputFile:
    if not is_address(location):
        return InputFile(Path(location), location)
    copy = Path(stack.enter_context(TemporaryDirectory()), "download")
    with Terminal().progress("download") as advance:
        fetch(location, copy, checksum, lambda done, total: advance(done, total, shown(location)))
    return InputFile(copy, shown(location))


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
