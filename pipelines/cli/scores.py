"""score and compare."""

import json
import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence

from ... import InputError
from ...model import scoring
from ...model.scoring import Scores, signature_key
from ...model.scoring.metrics import TITLES
from ..terminal import Terminal
from .models import _lines

SIGNIFICANT = 0.05


def score(arguments: Namespace) -> None:
    if (arguments.paper_bleu or arguments.tokenized_bleu) and not arguments.target:
        flag = "--paper-bleu" if arguments.paper_bleu else "--tokenized-bleu"
        raise InputError(f"{flag} needs --target, since its tokenizer goes by language.")
    texts = _aligned([*arguments.ref, *arguments.hypotheses], arguments.encoding)
    references = [texts[name] for name in arguments.ref]
    keys = scoring.metric_keys(arguments.paper_bleu, arguments.tokenized_bleu, arguments.metrics)
    baseline, *others = (
        scoring.measure(keys, texts[name], references, arguments.target)
        for name in arguments.hypotheses
    )
    scores = [scoring.summary(baseline), *(scoring.summary(each, baseline) for each in others)]
    systems = list(zip(arguments.hypotheses, scores, strict=True))
    if arguments.json:
        print(json.dumps({"systems": [{"file": name, **each} for name, each in systems]}))
    else:
        _show_scores(Terminal(sys.stdout), systems)


def _aligned(names: list[str], encoding: str) -> Mapping[str, list[str]]:
    texts = {n: list(_lines(None if n == "-" else n, encoding)) for n in dict.fromkeys(names)}
    expected = len(texts[names[0]])
    for name, lines in texts.items():
        if not lines:
            raise InputError(f"{name} is empty.")
        if len(lines) != expected:
            raise InputError(f"{name} has {len(lines):,} lines, but {names[0]} has {expected:,}.")
    return texts


def _show_scores(out: Terminal, systems: Sequence[tuple[str, Scores]]) -> None:
    """A line for each system, and under all but the first its p-values against the first."""
    first = systems[0][1]
    keys = [key for key in TITLES if key in first]
    for name, scores in systems:
        cells = [f"{TITLES[k]} {scores[k]:5.2f} ± {scores[f'{k}_ci']:.2f}  " for k in keys]
        out.say(*cells, (name, "bold"))
        if scores is not first:
            out.say(*(_tested(k, scores, len(cell)) for k, cell in zip(keys, cells, strict=True)))
    if len(systems) > 1:
        out.say((f"p: paired bootstrap against the first; * is below {SIGNIFICANT}.", "dim"))
    for key in keys:
        out.say((f"{TITLES[key]}: {first[signature_key(key)]}", "dim"))


def _tested(key: str, scores: Scores, width: int) -> tuple[str, str]:
    p = scores[f"{key}_p"]
    text = f"p = {p:.4f}{'*' if p < SIGNIFICANT else ' '} ".rjust(width)
    return text, "cyan" if p < SIGNIFICANT else "dim"
