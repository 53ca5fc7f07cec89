"""Warnings about text that can be read, but is probably not what its owner thinks it is."""

from collections.abc import Sequence

from .cleaning.mending import Unescaped
from .cleaning.text import fingerprint
from .readers import Pair
from .source import LABELS, Languages
from .text.normalization import tidy

CHECKED = 2000  # pairs from the start of each source


def warning_about(pairs: Sequence[Pair], sides: Languages) -> str | None:
    """Return a warning if these pairs spell one label in two ways or seem tokenized, or None."""
    label_warning = _similar_labels_warning(pairs) if sides == LABELS else None
    return label_warning or _moses_escapes_warning(pairs)


def _moses_escapes_warning(pairs: Sequence[Pair]) -> str | None:
    """Return a warning if over 2% of the pairs had the escapes of Moses's tokenizer, or None."""
    lines = [pair.line for pair in pairs if isinstance(pair, Unescaped)]
    if len(lines) <= len(pairs) / 50:
        return None
    return (
        f"the text has Moses escapes, first in line {lines[0]}. They are undone, but it seems "
        "to be tokenized, and a model would write it so. `sacremoses detokenize` undoes that."
    )


def _similar_labels_warning(pairs: Sequence[Pair]) -> str | None:
    """Return a warning if two labels differ only slightly, as by case or a full stop, or None."""
    first_spellings: dict[int, str] = {}
    for pair in pairs:
        label = tidy(pair.target)
        first = first_spellings.setdefault(fingerprint(label.rstrip(".")), label)
        if first != label:
            return f"the label {label!r} in line {pair.line} is another class than {first!r}."
    return None
