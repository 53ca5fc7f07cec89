"""score and compare."""

import json
import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence

from ... import InputError
from ...infra.home import Home
from ...model import metrics as scoring
from ...model.metrics import Measurements, Scores, signature_key
from ...model.metrics.checks import TER_SECONDS, ter_seconds
from ...model.metrics.comet import comet
from ...model.metrics.metrics import QUICK, USUAL, ter_splits_characters
from ...model.metrics.names import METRICS, with_interval
from ...model.metrics.references import first_of_each_line
from ...model.metrics.tokenizers import scored_language
from ..console.terminal import Terminal, duration, plural
from ..recipe.sweep import as_text
from ..reports.directions import whole_name
from ..reports.presentation import TITLES
from .lines import lines_of

SIGNIFICANT = 0.05
COLOURS = {True: "green", False: "red"}  # by whether it got better
Cell = str | tuple[str, str]  # text, or text and its style


def score(arguments: Namespace) -> None:
    if (arguments.paper_bleu or arguments.tokenized_bleu) and not arguments.target:
        flag = "--paper-bleu" if arguments.paper_bleu else "--tokenized-bleu"
        raise InputError(f"{flag} needs --target, since its tokenizer goes by language.")
    if arguments.comet and not arguments.src:
        raise InputError("--comet needs --src, since COMET reads the source sentences too.")
    names = [*arguments.ref, *arguments.hypotheses, *filter(None, [arguments.src])]
    texts = _aligned(names, arguments.encoding)
    references = [texts[name] for name in arguments.ref]
    outputs = [texts[name] for name in arguments.hypotheses]
    reference = first_of_each_line(references)
    language = arguments.target
    usual = arguments.metrics or _quick_metrics(outputs, references, language)
    keys = scoring.metric_keys(arguments.paper_bleu, arguments.tokenized_bleu, usual)

    def measure(hypotheses: list[str]) -> Measurements:
        found = scoring.measure(keys, hypotheses, references, language)
        if arguments.comet:
            found["comet"] = comet(arguments.comet, texts[arguments.src], hypotheses, reference)
        return found

    baseline, *others = map(measure, outputs)
    scores = [scoring.summary(baseline), *(scoring.summary(each, baseline) for each in others)]
    systems = list(zip(arguments.hypotheses, scores, strict=True))
    if arguments.json:
        print(json.dumps({"systems": [{"file": name, **each} for name, each in systems]}))
    else:
        show_scores(out := Terminal(sys.stdout), systems)
        show_legend(out, len(systems) > 1)


def compare(arguments: Namespace) -> None:
    from ..records.record import find_record
    from ..reports import comparison

    names = arguments.baseline, *arguments.runs
    records = [find_record(Home.find(), name, useful=lambda each: each.scores) for name in names]
    result = comparison.compare(records, arguments.set, arguments.sentences)
    if arguments.json:
        print(json.dumps(result))
        return
    out = Terminal(sys.stdout)
    for number, name in enumerate(result["runs"], start=1):
        out.say((f"{number}  ", "dim"), (name, "bold"))
    _show_differences(out, result["differences"])
    for name, found in result["sets"].items():
        unit = "sentence" if "bleu" in found["systems"][0] else "text"
        out.say((f"\n{name}", "bold"), f", {plural(found['sentences'], unit)}")
        numbered = [(f"run {number}", each) for number, each in enumerate(found["systems"], 1)]
        show_scores(out, numbered)
        for run, system in numbered[1:]:
            _show_changes(out, run, system)
    out.say()
    scored = {name for each in records for name in each.scores}
    if left := sorted(scored - set(map(whole_name, result["sets"]))):
        out.say((f"Not compared: {', '.join(left)}.", "dim"))
    show_legend(out, tested=True)


def _quick_metrics(
    outputs: list[list[str]], references: list[list[str]], language: str | None
) -> Sequence[str]:
    # By characters TER says little that chrF does not, so it is not worth a wait.
    limit = 1 if ter_splits_characters(scored_language(references, language)) else TER_SECONDS
    if (seconds := ter_seconds(outputs, references, language)) <= limit:
        return USUAL
    Terminal().warn(f"TER is left out, as it may take {duration(seconds)}. --metrics ter gives it.")
    return QUICK


def _aligned(names: list[str], encoding: str) -> Mapping[str, list[str]]:
    texts = {n: list(lines_of(None if n == "-" else n, encoding)) for n in dict.fromkeys(names)}
    expected = len(texts[names[0]])
    for name, lines in texts.items():
        if not lines:
            raise InputError(f"{name} is empty.")
        if len(lines) != expected:
            raise InputError(f"{name} has {len(lines):,} lines, but {names[0]} has {expected:,}.")
    return texts


def show_scores(out: Terminal, systems: Sequence[tuple[str, Scores]]) -> None:
    """A line for each system, and under all but the first how it differs from the first."""
    first = systems[0][1]
    keys = [key for key in TITLES if key in first]
    rows: list[list[Cell]] = [["", *(TITLES[key] for key in keys)]]
    for number, (name, scores) in enumerate(systems):
        rows.append([(name, "bold"), *(with_interval(scores, key) for key in keys)])
        if number:
            rows.append(["", *(_tested(k, scores[k] - first[k], scores[f"{k}_p"]) for k in keys)])
    _show_table(out, rows)
    for key in keys:
        out.say((f"  {TITLES[key]}: {first[signature_key(key)]}", "dim"))


def _tested(key: str, change: float, p: float) -> Cell:
    text = f"{METRICS[key].written(change, form='+')} p={p:.4f}"
    return (f"{text}*", "cyan") if p < SIGNIFICANT else (text, "dim")


def show_legend(out: Terminal, tested: bool) -> None:
    test = f" p is a paired bootstrap against the first; * marks p < {SIGNIFICANT}."
    out.say((f"± is a 95% interval.{test * tested}", "dim"))


def _show_differences(out: Terminal, differences: Mapping[str, list[object]]) -> None:
    out.say(("\nWhat differs" if differences else "\nThe recipes are the same.", "bold"))
    rows: list[list[Cell]] = [[key, *map(as_text, row)] for key, row in differences.items()]
    if rows:
        _show_table(out, [["", *(f"run {n}" for n in range(1, len(rows[0])))], *rows])


def _show_changes(out: Terminal, run: str, system: Scores) -> None:
    what = "translation" if "bleu" in system else "result"
    out.say(f"\n  {run.capitalize()} changed {plural(system['changed'], what)}.")
    for each in system["changed_most"]:
        key = next(name for name in each if name.endswith("_change"))
        metric, change = METRICS[key.removesuffix("_change")], each[key]
        words = f"{metric.title} {metric.written(change, 1, '+')}"
        out.say(f"\n  text {each['line']} of the set, ", (words, COLOURS[metric.sign * change > 0]))
        labels = {"source": "source", "reference": "reference", "before": "run 1", "after": run}
        shown = {label: each[k] for k, label in labels.items() if each[k] or k == "source"}
        _show_table(out, [[(label, "dim"), text] for label, text in shown.items()])


def _show_table(out: Terminal, rows: list[list[Cell]]) -> None:
    cells = [[(cell, "") if isinstance(cell, str) else cell for cell in row] for row in rows]
    widths = [max(len(text) for text, _ in column) for column in zip(*cells, strict=True)]
    for *row, last in cells:
        padded = [(text.ljust(n + 3), style) for (text, style), n in zip(row, widths, strict=False)]
        out.say("  ", *padded, last)
