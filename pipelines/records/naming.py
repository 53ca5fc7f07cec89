"""What a run keeps of how it was asked for: its command, and a name that tells it from others."""

import json
import re
from collections.abc import Iterable, Mapping

LONGEST_LABEL = 40


def as_typed(overrides: Mapping[str, object] | Iterable[str]) -> list[str]:
    if not isinstance(overrides, Mapping):
        return list(overrides)
    return [
        f"{key}={json.dumps(value, ensure_ascii=False, default=str)}"
        for key, value in overrides.items()
    ]


def label_of(overrides: list[str]) -> str:
    """`beam1-norm-pre`, for `decode.beam=1 model.norm=pre`: the plain changes to the result."""
    label = ""
    for override in overrides:
        found = re.fullmatch(r'(\w+)\.(\w+)="?([\w.-]+)"?', override, re.ASCII)
        if found and found[1] not in ("data", "compute", "evaluate", "registry"):
            longer = f"{label}-{found[2]}{'' if found[3][0].isdigit() else '-'}{found[3]}"
            label = longer if len(longer) <= LONGEST_LABEL else label
    return label.removeprefix("-")
