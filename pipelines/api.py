"""`attnflow.run` and `attnflow.load`, on which the command line is built too."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

from .. import InputError
from ..infra.home import Home
from ..model.backends.loading import open_model
from ..model.description import Use
from ..model.predictor import GivenGlossary
from ..model.tasks import TASKS, TRANSLATE
from ..model.vocabulary.directions import Direction
from .models.references import find
from .records.record import Record
from .records.result import Result as Result
from .records.result import failure_of, result_of


def run(
    recipe: str | Path | Mapping[str, Any],
    overrides: Mapping[str, object] | Iterable[str] = (),
    *,
    until: str | None = None,
    rerun: Iterable[str] = (),
) -> Result:
    """Take a recipe, by name, path or as a mapping, through every stage that is not cached.

    `overrides` is `{"train.steps": 2000}` or `["train.steps=2000"]`. Raises InputError if something
    given is wrong, Stopped after a signal or a time limit, and RunError for any other failure.
    Within a Prefect flow, the run is a subflow of it.
    """
    from .runs.requests import new_run

    return finish(new_run(recipe, overrides, until, rerun))


def finish(record: Record) -> Result:
    """Start an attempt at a run, wait for its end, and say on the terminal what came of it."""
    from .console.terminal import Terminal
    from .reports.summary import summarize  # here, so that `load` starts sooner
    from .runs.launcher import launch

    record = launch(record)
    if record.state != "finished":
        raise failure_of(record)
    summarize(record, Terminal())
    return result_of(record)


def load(
    model: str | Path | Result | list[str | Path | Result],
    *,
    device: str | None = None,
    trust_code: bool = False,
    task: str | None = None,
    source: str | None = None,
    target: str | None = None,
    glossary: GivenGlossary = None,
    precision: str | None = None,
) -> Any:
    """Load a model, which has the method of its task.

    That is `translate`, `generate`, `classify`, `fill` or `summarize`.
    `model` is a folder, a run, `models:/name@champion`, a checkpoint's folder or hub name, or a
    CTranslate2 export. A list of models is an ensemble, which decodes as its first one does.
    `trust_code` lets a model from elsewhere run the attention or the network that it holds.
    `task`, `source` and `target` choose among what a checkpoint or a multilingual model can do.
    `glossary` is a file or a mapping of terms, in place of the model's own.
    `precision` is `fp32` or `int8`, in place of the model's own `decode.precision`.
    """
    models = model if isinstance(model, list) else [model]
    references = [given.name if isinstance(given, Result) else str(given) for given in models]
    if not references:
        raise InputError("Give at least one model.")
    if task is not None and task not in TASKS:
        raise InputError(f"task must be one of {', '.join(TASKS)}, not {task!r}.")
    if precision not in (None, "fp32", "int8"):
        raise InputError(f"precision must be fp32 or int8, not {precision!r}.")
    command = TASKS[task].command if task else None
    loaded = load_for(command, references, device, trust_code, source, target, glossary)
    return loaded.using(replace(loaded.decode, precision=precision)) if precision else loaded


def load_for(
    command: str | None,
    references: list[str],
    device: str | None = None,
    trust_code: bool = False,
    source: str | None = None,
    target: str | None = None,
    glossary: GivenGlossary = None,
) -> Any:
    """Load a model or an ensemble as `load` does, but refuse one that the command cannot use."""
    model = _open_models(command, references, device, trust_code, source, target)
    return model.with_options(source, target, glossary, _read_glossary)


def _read_glossary(path: str, directions: Sequence[Direction]) -> Mapping[str, Any]:
    """Read a glossary's file for a model, which may not import the readers itself."""
    from ..data.glossary import read_glossary  # The readers take a moment to import.

    return read_glossary(path, directions)


def _open_models(
    command: str | None,
    references: list[str],
    device: str | None,
    trust_code: bool,
    source: str | None,
    target: str | None,
) -> Any:
    """Load the referenced model, or several as an ensemble, fitted to a command and languages."""
    task = next((task for task in TASKS.values() if task.command == command), None)
    use = Use(task, source, target)
    is_ensemble = len(references) > 1
    if is_ensemble:
        command = command or TRANSLATE.command
    folders = []
    for reference in references:
        found = find(reference, Home.find(), trust_code, to_search=not is_ensemble)
        folder = found.read().fitted_without_training(use, reference)
        if command:
            folder.task.require(command, reference)
        folders.append(folder)
    models = (open_model(folder, device=device) for folder in folders)
    return reduce(lambda first, second: first.ensemble(second), models)
