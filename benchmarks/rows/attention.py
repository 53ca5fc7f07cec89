"""How each kind of attention grows with the length of a text."""

import statistics
from itertools import pairwise

from bench import Bench

from attnflow.model.settings import ATTENTIONS


def attention(bench: Bench) -> None:
    lengths, add = sorted(bench.options.lengths), bench.results.add
    rounds = {kind: [] for kind in ATTENTIONS}
    for order in bench.rounds(ATTENTIONS, usual=3):
        longest = {}
        for kind in order:
            task = {"kind": kind, "lengths": lengths, "seconds": bench.options.seconds / 8}
            if not (result := bench.trial(kind, "masked", task)):
                continue
            rows = [
                {"ms": 1000 * each["step"], "MB": each["peak_mb"] - result["idle_mb"]}
                for each in result["lengths"]
            ]
            for length, row in zip(lengths, rows, strict=True):
                for unit, value in row.items():
                    add(f"a step on {length:,} tokens, {unit}", kind, value)
            rounds[kind].append(rows)
            longest[kind] = result["lengths"][-1]["attention"]
            add(f"attention alone on {lengths[-1]:,} tokens, ms", kind, 1000 * longest[kind])
        for kind in (k for k in ATTENTIONS[1:] if {k, "full"} <= longest.keys()):
            ratio = longest["full"] / longest[kind]
            add(f"attention alone on {lengths[-1]:,} tokens", f"full / {kind}", ratio)

    for kind, found in rounds.items():
        for unit in ("ms", "MB") if found else ():
            medians = [
                statistics.median(row[unit] for row in each) for each in zip(*found, strict=True)
            ]
            growth = max((b / a for a, b in pairwise(medians) if a > 0), default="not measured")
            add(
                f"most growth from one length to the next, {unit}",
                kind,
                growth,
            )
