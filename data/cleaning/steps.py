"""Putting a shard of pairs through the user's steps, before any rule sees it."""

from collections.abc import Sequence

import pyarrow as pa

from ..source import DOCUMENTS, Languages
from .filtering import STEPPED, normal_sides
from .held_out import ORIGINAL_KEYS, keys_of
from .user_code import Step, TextPair, step_rule

BATCH_PAIRS = 256


def apply_steps(shard: pa.Table, steps: Sequence[Step], file: str, sides: Languages) -> pa.Table:
    """Return a shard of `file` as the steps leave it, with a `rule` on each pair that they drop.

    The leak keys of the text as it was come along, so that rewriting a sentence hides no leak.
    """
    sources, targets = normal_sides(shard["source"].to_pylist(), shard["target"].to_pylist(), sides)
    original_keys = keys_of(sources, targets, sides)
    pairs: list[TextPair] = list(zip(sources, targets, strict=True))
    lines = shard["line"].to_pylist()
    rules: list[str | None] = [None] * len(pairs)

    for step in steps:
        _drop_empty(pairs, rules, sides)
        remaining = [row for row, rule in enumerate(rules) if rule is None]
        for first in range(0, len(remaining), BATCH_PAIRS):
            rows = remaining[first : first + BATCH_PAIRS]
            answers = step.answers([pairs[row] for row in rows], file, [lines[row] for row in rows])
            for row, answer in zip(rows, answers, strict=True):
                if answer is None:
                    rules[row] = step_rule(step.code.name)
                else:
                    # Only the first line of a target is read, so a step's line break must go.
                    pairs[row] = (answer[0], answer[1].replace("\n", " "))

    columns = {
        "source": [source for source, _ in pairs],
        "target": [target for _, target in pairs],
        "line": lines,
        "rule": rules,
        **dict(zip(ORIGINAL_KEYS, original_keys, strict=True)),
    }
    return pa.table(columns, schema=STEPPED)


def _drop_empty(pairs: list[TextPair], rules: list[str | None], sides: Languages) -> None:
    """Mark the pairs with an empty side, which no step is given, and blank their other side.

    That side might hold what a step was to mask.
    """
    for row, (source, target) in enumerate(pairs):
        is_empty = not source.strip() or (sides != DOCUMENTS and not target.strip())
        if is_empty and rules[row] is None:
            rules[row] = "empty"
            pairs[row] = ("", "")
