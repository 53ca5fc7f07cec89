"""The commands `score` and `compare`, and the table of scores that `evaluate` prints too."""

import json
import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence

from ... import InputError
from ...infra.home import Home
from ...model.metrics import (
    METRICS,
    Measurement,
    Measurements,
    Outputs,
    Scores,
    metric_keys,
    signature_key,
    summary,
)
from ...model.metrics.comet import Comet
from ...model.metrics.names import QUICK, USUAL, metric_for, metrics_in, with_interval
from ...model.metrics.sacrebleu_metrics import ter_splits_characters
from ...model.metrics.ter_cost import TER_SECONDS, ter_seconds
from ...model.metrics.tokenizers import scored_language
from ..console.terminal import Terminal, duration, plural
from ..recipe.sweep import as_text
from ..reports.directions import whole_name
from .lines import lines_of

SIGNIFICANT = 0.05
Cell = str | tuple[str, str]  # text, or text and its style


def score(arguments: Namespace) -> None:
    """Run `attnflow score`: score files of translations, and test each against the first."""
    _check_flags(arguments)
    names = [*arguments.ref, *arguments.hypotheses]
    if arguments.src:
        names.append(arguments.src)
    texts = _read_aligned(names, arguments.encoding)
    references = [texts[name] for name in arguments.ref]
    translations = [texts[name] for name in arguments.hypotheses]
    usual = arguments.metrics or _default_metrics(translations, references, arguments.target)
    keys = metric_keys(arguments.paper_bleu, arguments.tokenized_bleu, usual)
    metrics = [METRICS[key] for key in keys]
    if arguments.comet:
        metrics.append(Comet(model=arguments.comet))

    def measure(hypotheses: list[str]) -> Measurements:
        outputs = Outputs(hypotheses, references, arguments.target, texts.get(arguments.src, ()))
        return {metric.key: Measurement.of(metric, outputs) for metric in metrics}

    baseline, *others = map(measure, translations)
    all_scores = [summary(baseline), *(summary(other, baseline) for other in others)]
    systems = list(zip(arguments.hypotheses, all_scores, strict=True))
    if arguments.json:
        print(json.dumps({"systems": [{"file": name, **scores} for name, scores in systems]}))
        return
    out = Terminal(sys.stdout)
    show_scores(out, systems)
    show_legend(out, tested=len(systems) > 1)


def compare(arguments: Namespace) -> None:
    """Run `attnflow compare`: show how runs differ from the first in recipe, scores and outputs."""
    from ..records.record import find_record
    from ..reports import comparison

    names = arguments.baseline, *arguments.runs
    records = [find_record(Home.find(), name, useful=lambda run: run.scores) for name in names]
    result = comparison.compare(records, arguments.set, arguments.sentences)
    if arguments.json:
        print(json.dumps(result))
        return
    out = Terminal(sys.stdout)
    for number, name in enumerate(result["runs"], start=1):
        out.say((f"{number}  ", "dim"), (name, "bold"))
    _show_differences(out, result["differences"])
    for name, compared in result["sets"].items():
        _show_set(out, name, compared["sentences"], compared["systems"])
    out.say()
    scored = {name for record in records for name in record.scores}
    if left_out := sorted(scored - set(map(whole_name, result["sets"]))):
        out.say((f"Not compared: {', '.join(left_out)}.", "dim"))
    show_legend(out, tested=True)


def _check_flags(arguments: Namespace) -> None:
    """Refuse a flag of `attnflow score` that asks for a metric without what that metric needs."""
    if (arguments.paper_bleu or arguments.tokenized_bleu) and not arguments.target:
        flag = "--paper-bleu" if arguments.paper_bleu else "--tokenized-bleu"
        raise InputError(f"{flag} needs --target, since its tokenizer goes by language.")
    if arguments.comet and not arguments.src:
        raise InputError("--comet needs --src, since COMET reads the source sentences too.")


def _default_metrics(
    systems: list[list[str]], references: list[list[str]], language: str | None
) -> Sequence[str]:
    """Return the keys of the usual metrics. If TER would be slow, warn and leave it out."""
    # By characters TER says little that chrF does not, so it is not worth a wait.
    limit = 1 if ter_splits_characters(scored_language(references, language)) else TER_SECONDS
    seconds = ter_seconds(systems, references, language)
    if seconds <= limit:
        return USUAL
    Terminal().warn(f"TER is left out, as it may take {duration(seconds)}. --metrics ter gives it.")
    return QUICK


def _read_aligned(names: list[str], encoding: str) -> Mapping[str, list[str]]:
    """Return the lines of each file, where "-" is stdin. All must have equally many, and some."""
    texts = {
        name: list(lines_of(None if name == "-" else name, encoding))
        for name in dict.fromkeys(names)
    }
    expected = len(texts[names[0]])
    for name, lines in texts.items():
        if not lines:
            raise InputError(f"{name} is empty.")
        if len(lines) != expected:
            raise InputError(f"{name} has {len(lines):,} lines, but {names[0]} has {expected:,}.")
    return texts


def show_scores(out: Terminal, systems: Sequence[tuple[str, Scores]]) -> None:
    """Print a table of the systems' scores, each with its difference from the first system's."""
    _, first = systems[0]
    keys = list(metrics_in(first))
    rows: list[list[Cell]] = [["", *(metric_for(key).title for key in keys)]]
    for number, (name, scores) in enumerate(systems):
        rows.append([(name, "bold"), *(with_interval(scores, key) for key in keys)])
        if number:
            rows.append(["", *(_difference_cell(key, scores, first) for key in keys)])
    _show_table(out, rows)
    for key in keys:
        out.say((f"  {metric_for(key).title}: {first[signature_key(key)]}", "dim"))


def _difference_cell(key: str, scores: Scores, baseline: Scores) -> Cell:
    """Format a score's difference from the baseline's and its p-value, starred if significant."""
    difference = metric_for(key).written(scores[key] - baseline[key], form="+")
    p_value = scores[f"{key}_p"]
    text = f"{difference} p={p_value:.4f}"
    return (f"{text}*", "cyan") if p_value < SIGNIFICANT else (text, "dim")


def show_legend(out: Terminal, tested: bool) -> None:
    """Print what ± means in a table of scores, and what p means if systems were `tested`."""
    legend = "± is a 95% interval."
    if tested:
        legend += f" p is a paired bootstrap against the first; * marks p < {SIGNIFICANT}."
    out.say((legend, "dim"))


def _show_differences(out: Terminal, differences: Mapping[str, list[object]]) -> None:
    """Print a table of the recipe keys that differ between runs, with a column for each run."""
    if not differences:
        out.say(("\nThe recipes are the same.", "bold"))
        return
    out.say(("\nWhat differs", "bold"))
    rows: list[list[Cell]] = [[key, *map(as_text, row)] for key, row in differences.items()]
    heading: list[Cell] = ["", *(f"run {number}" for number in range(1, len(rows[0])))]
    _show_table(out, [heading, *rows])


def _show_set(out: Terminal, name: str, size: int, systems: list[Scores]) -> None:
    """Print the runs' scores on one set, and what each run changed against the first."""
    unit = "sentence" if "bleu" in systems[0] else "text"
    out.say((f"\n{name}", "bold"), f", {plural(size, unit)}")
    numbered = [(f"run {number}", system) for number, system in enumerate(systems, start=1)]
    show_scores(out, numbered)
    for run, system in numbered[1:]:
        _show_changes(out, run, system)


def _show_changes(out: Terminal, run: str, system: Scores) -> None:
    """Print how many outputs a run changed, and the most changed ones beside the first run's."""
    noun = "translation" if "bleu" in system else "result"
    out.say(f"\n  {run.capitalize()} changed {plural(system['changed'], noun)}.")
    for line in system["changed_most"]:
        change_key = next(key for key in line if key.endswith("_change"))
        metric = METRICS[change_key.removesuffix("_change")]
        change = line[change_key]
        colour = "green" if metric.sign * change > 0 else "red"
        figure = f"{metric.title} {metric.written(change, fewer=1, form='+')}"
        out.say(f"\n  text {line['line']} of the set, ", (figure, colour))
        rows: list[list[Cell]] = [[("source", "dim"), line["source"]]]
        for key, label in {"reference": "reference", "before": "run 1", "after": run}.items():
            if line[key]:
                rows.append([(label, "dim"), line[key]])
        _show_table(out, rows)


def _show_table(out: Terminal, rows: list[list[Cell]]) -> None:
    """Print rows of cells in aligned columns."""
    cells = [[(cell, "") if isinstance(cell, str) else cell for cell in row] for row in rows]
    widths = [max(len(text) for text, _ in column) for column in zip(*cells, strict=True)]
    for *row, last in cells:
        columns = zip(row, widths, strict=False)
        padded = [(text.ljust(width + 3), style) for (text, style), width in columns]
        out.say("  ", *padded, last)
