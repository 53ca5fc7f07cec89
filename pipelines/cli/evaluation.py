"""evaluate: models on test files, in this process. It starts no engine, and records no run."""

import json
import sys
import warnings
from argparse import Namespace
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from ... import InputError
from ...data.readers import Pair
from ...data.shards import as_references
from ...data.text.limits import TextRefused
from ...model.metrics import Measurements, measure, pooled
from ...model.metrics.ter_cost import usual_metrics
from ...model.metrics.text_checks import in_words
from ...model.predictor import TextWarning
from ...model.tasks import TASKS, TRANSLATE
from ...model.tasks.scores import score
from ...model.translation.glossary import terms_for
from ..api import load_for
from ..console.terminal import Terminal, plural
from ..dataset_operations.scoring import BATCH_SENTENCES
from ..reports.data import DataReport
from ..reports.scored import ScoredSet
from ..reports.sets import SetsReport
from .reading import entries, sides_of, sources_of
from .scores import show_legend, show_scores

SHOWN_WARNINGS = 3


def evaluate(arguments: Namespace) -> None:
    output, sets, read = Path(arguments.output), dict[str, ScoredSet](), dict[str, list[Pair]]()
    if output.is_dir() or not output.parent.is_dir():
        raise InputError(f"Cannot write {output}: name a file in a folder that exists.")
    for number, reference in enumerate(arguments.models, start=1):
        model = _load(reference, arguments)  # one at a time, and the first tells how to read
        read = read or _test_set(arguments)
        places = [f"{file}, line {pair.line}" for file, pairs in read.items() for pair in pairs]
        name = f"{reference} ({number})" if reference in sets else reference
        sets[name] = _scored(model, list(chain(*read.values())), places, arguments)
        del model

    first = next(iter(sets.values()))
    scores = {n: s.summary(None if s is first else first.measurements) for n, s in sets.items()}
    by_length = {name: each.by_length() for name, each in sets.items()}
    data = DataReport(list(read), [], languages=sides_of(arguments))
    where = dict.fromkeys(sets, places) if len(places) == len(first.sources) else {}
    report = SetsReport(sets, by_length, data, where)
    page = report.render("evaluation.html", scores, rows_are="Model", files=data.sources)
    output.write_text(page, encoding="utf-8")
    if arguments.json:
        named = zip(arguments.models, scores.values(), strict=True)
        systems = [{"model": name, "scores": {"test": each}} for name, each in named]
        print(json.dumps({"systems": systems, "report": str(output.resolve())}))
    else:
        show_scores(out := Terminal(sys.stdout), list(scores.items()))
        for name, each in scores.items() if arguments.task == TRANSLATE.name else ():
            out.say(f"  {name}: {in_words(each)}")
        show_legend(out, len(sets) > 1)
        out.say("Report: ", (str(output), "cyan"))


def _load(reference: str, arguments: Namespace) -> Any:
    """What the flags leave open is taken from this model, and then holds for the later ones."""
    command, told = arguments.task and TASKS[arguments.task].command, arguments.source
    how = arguments.trust_code, told, arguments.target, arguments.glossary
    model = load_for(command, [reference], None, *how)
    task = getattr(model, "task", TRANSLATE)  # an export has none
    if task.name != (arguments.task or task.name):
        raise InputError(f"{reference} is {task.noun}, and not {TASKS[arguments.task].noun}.")
    arguments.task = task.name
    if task.translates:
        model = model.between(told, arguments.target) if model.directions else model
        own = [None if each == "und" else each for each in (model.source, model.target)]
        arguments.source, arguments.target = arguments.source or own[0], arguments.target or own[1]
    flags = {key: getattr(arguments, key) for key in ("beam", "length_penalty")}
    return model.using(replace(model.decode, **{k: v for k, v in flags.items() if v is not None}))


def _test_set(arguments: Namespace) -> dict[str, list[Pair]]:
    read, sides = {}, sides_of(arguments)
    for name, items in entries(sources_of(arguments.test, arguments), sides):
        every = list(items)
        read[name] = [item for item in every if isinstance(item, Pair)]
        if not read[name]:
            raise InputError(f"{name} has no {sides.unit}s. `attnflow inspect` shows what is read.")
        if skipped := len(every) - len(read[name]):
            Terminal().warn(f"{name}: {plural(skipped, 'item')} skipped; see `attnflow inspect`.")
    return read


def _translated(model: Any, texts: list[str], places: list[str]) -> list[str]:
    """The model's translations. A text that is past a limit is refused with its file and line."""
    try:
        return list(model.translate(texts))
    except TextRefused as refused:
        raise InputError(f"{places[refused.number - 1]}: {refused.cause}.") from None


def _scored(model: Any, pairs: list[Pair], places: list[str], arguments: Namespace) -> ScoredSet:
    task, language = TASKS[arguments.task], arguments.target
    sources, references = [p.source for p in pairs], as_references(p.target for p in pairs)
    metrics = usual_metrics(references, language) if task.translates else ()
    answers, remarks, parts = list[str](), list[str](), list[Measurements]()
    with Terminal().progress("evaluate") as advance:
        for start in range(0, len(sources), BATCH_SENTENCES):  # as the stage does, for equal scores
            advance(start, len(sources), f"{start:,} texts")
            batch = slice(start, start + BATCH_SENTENCES)
            texts, right = sources[batch], [each[batch] for each in references]
            with warnings.catch_warnings(record=True, action="always") as caught:
                if task.translates:
                    given = _translated(model, texts, places[batch])
                    part = measure(metrics, given, right, language)
                else:
                    given, part = score(model, texts, right)
            said = (each.message for each in caught if isinstance(each.message, TextWarning))
            remarks += [f"{places[start + each.number - 1]}: {each.cause}." for each in said]
            answers += given
            parts.append(part)
    for remark in remarks[:SHOWN_WARNINGS]:
        Terminal().warn(remark)
    if more := len(remarks[SHOWN_WARNINGS:]):
        Terminal().warn(f"And {more:,} more like these.")
    terms = terms_for(model.decode.glossary, f"{model.source}-{model.target}")
    return ScoredSet.of(task, sources, references, answers, pooled(parts, parts[0]), terms)
