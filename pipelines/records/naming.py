"""What a run keeps of how it was asked for: its command, and a name that tells it from others."""

import json
import re
from collections.abc import Iterable, Mapping

LONGEST_LABEL = 40


def as_typed(overrides: Mapping[str, object] | Iterable[str]) -> list[str]:
    """Return recipe overrides as the `key=value` strings that a command line would have."""
    if not isinstance(overrides, Mapping):
        return list(overrides)
    return [
        f"{key}={json.dumps(value, ensure_ascii=False, default=str)}"
        for key, value in overrides.items()
    ]


def label_of(overrides: list[str]) -> str:
    """Make a short label for a run from its overrides.

    `decode.beam=1 model.norm=pre` gives `beam1-norm-pre`. Only plain values that change the result
    are named, and only as many as fit.
    """
    label = ""
    for override in overrides:
        match = re.fullmatch(r'(\w+)\.(\w+)="?([\w.-]+)"?', override, re.ASCII)
        if not match:
            continue
        section, key, value = match.groups()
        if section in ("data", "compute", "evaluate", "registry"):
            continue
        separator = "" if value[0].isdigit() else "-"
        longer = f"{label}-{key}{separator}{value}"
        if len(longer) <= LONGEST_LABEL:
            label = longer
    return label.removeprefix("-")
