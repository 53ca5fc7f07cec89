"""evaluate: models on test files, in this process. It starts no engine, and records no run."""

import json
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ... import InputError
from ...data.cleaning.alignment.inspection import refuse_slips
from ...data.readers import Pair
from ...data.shards import as_references, table_of
from ...data.source import Roles
from ...data.text.glossary import terms_for
from ...data.text.limits import TextRefused
from ...model.metrics import Scores
from ...model.metrics.text_checks import in_words
from ...model.tasks import TASKS, scores
from ..api import load_for
from ..console.terminal import Terminal, plural
from ..reports.data import DataReport
from ..reports.scored import ScoredSet
from ..reports.sets import SetsReport
from .reading import entries, sides_of, sources_of
from .scores import show_legend, show_scores

SHOWN_WARNINGS = 3


class _TestSet(NamedTuple):
    """The texts of the test files, with the file and line that each was read from."""

    files: list[str]
    sources: list[str]
    references: list[list[str]]
    places: list[str]


def evaluate(arguments: Namespace) -> None:
    """Run `attnflow evaluate`: score each model on the test files, and write an HTML report."""
    output = Path(arguments.output)
    if output.is_dir() or not output.parent.is_dir():
        raise InputError(f"Cannot write {output}: name a file in a folder that exists.")
    test_set, scored_models = _score_models(arguments)
    baseline = next(iter(scored_models.values()))
    all_scores = {
        name: scored.summary(None if scored is baseline else baseline.measurements)
        for name, scored in scored_models.items()
    }
    data = DataReport(test_set.files, [], languages=sides_of(arguments))
    by_length = {name: scored.by_length() for name, scored in scored_models.items()}
    report = SetsReport(scored_models, by_length, data)
    if len(test_set.places) == len(baseline.sources):  # A document may be scored line by line.
        report.places = dict.fromkeys(scored_models, test_set.places)
    page = report.render("evaluation.html", all_scores, rows_are="Model", files=data.sources)
    output.write_text(page, encoding="utf-8")
    if arguments.json:
        named = zip(arguments.models, all_scores.values(), strict=True)
        systems = [{"model": name, "scores": {"test": figures}} for name, figures in named]
        print(json.dumps({"systems": systems, "report": str(output.resolve())}))
    else:
        _show(all_scores, output)


def _score_models(arguments: Namespace) -> tuple[_TestSet, dict[str, ScoredSet]]:
    """Return the test set, and each model's scored answers. One model is in memory at a time."""
    test_set = None
    scored_models: dict[str, ScoredSet] = {}
    for number, reference in enumerate(arguments.models, start=1):
        model = _load(reference, arguments)
        test_set = test_set or _read_test_set(arguments)  # The first model tells how to read it.
        name = f"{reference} ({number})" if reference in scored_models else reference
        scored_models[name] = _score(model, test_set, arguments.target)
        del model
    assert test_set is not None
    return test_set, scored_models


def _load(reference: str, arguments: Namespace) -> Any:
    """Load a model with the decoding flags, and set the task and languages that no flag gives.

    Those go into `arguments`, and so hold for the later models.
    """
    command = TASKS[arguments.task].command if arguments.task else None
    languages = arguments.source, arguments.target
    model = load_for(
        command, [reference], None, arguments.trust_code, *languages, arguments.glossary
    )
    task = model.task
    if arguments.task and task.name != arguments.task:
        raise InputError(f"{reference} is {task.noun}, and not {TASKS[arguments.task].noun}.")
    arguments.task = task.name
    if model.directions:
        model = model.between(*languages)
    for source, target in task.language_pairs([(model.source, model.target)]):
        if not arguments.source and source != "und":
            arguments.source = source
        if not arguments.target and target != "und":
            arguments.target = target
    flags = {name: getattr(arguments, name) for name in ("beam", "length_penalty", "precision")}
    given = {key: value for key, value in flags.items() if value is not None}
    return model.using(replace(model.decode, **given))


def _read_test_set(arguments: Namespace) -> _TestSet:
    """Read the test files. One that is empty or slips is refused, and skips get a warning."""
    sides = sides_of(arguments)
    by_file = {}
    for file, entries_of_file in entries(sources_of(arguments.test, arguments), sides):
        items = list(entries_of_file)
        by_file[file] = [item for item in items if isinstance(item, Pair)]
        if not by_file[file]:
            raise InputError(f"{file} has no {sides.unit}s. `attnflow inspect` shows what is read.")
        if not isinstance(sides, Roles):
            refuse_slips(file, table_of(by_file[file]))
        if skipped := len(items) - len(by_file[file]):
            Terminal().warn(f"{file}: {plural(skipped, 'item')} skipped; see `attnflow inspect`.")
    pairs = [pair for file in by_file for pair in by_file[file]]
    return _TestSet(
        files=list(by_file),
        sources=[pair.source for pair in pairs],
        references=as_references(pair.target for pair in pairs),
        places=[f"{file}, line {pair.line}" for file in by_file for pair in by_file[file]],
    )


def _score(model: Any, test_set: _TestSet, language: str | None) -> ScoredSet:
    """Evaluate a model on the test set, and warn of the first few texts that had a problem."""
    _, sources, references, places = test_set
    metrics = scores.metrics_for(model.task, [(references, language)])
    with Terminal().progress("evaluate") as advance:

        def show_progress(done: int) -> None:
            advance(done, len(sources), f"{done:,} texts")

        try:
            result = scores.evaluate(model, sources, references, metrics, language, show_progress)
        except TextRefused as refused:
            raise InputError(f"{places[refused.number - 1]}: {refused.cause}.") from None
    warnings = [
        f"{place}: {problem.message}."
        for place, problems in zip(places, result.problems, strict=True)
        for problem in problems
    ]
    for warning in warnings[:SHOWN_WARNINGS]:
        Terminal().warn(warning)
    if len(warnings) > SHOWN_WARNINGS:
        Terminal().warn(f"And {len(warnings) - SHOWN_WARNINGS:,} more like these.")
    terms = terms_for(model.decode.glossary, f"{model.source}-{model.target}")
    return ScoredSet.of(model.task, sources, references, result.answers, result.measurements, terms)


def _show(all_scores: dict[str, Scores], report: Path) -> None:
    """Print the models' scores, the checks of their translations, and where the report is."""
    out = Terminal(sys.stdout)
    show_scores(out, list(all_scores.items()))
    for name, figures in all_scores.items():
        if checks := in_words(figures):
            out.say(f"  {name}: {checks}")
    show_legend(out, tested=len(all_scores) > 1)
    out.say("Report: ", (str(report), "cyan"))
