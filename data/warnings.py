"""Warnings about text that can be read, but is probably not what its owner thinks it is."""

import re
from collections.abc import Sequence

from .cleaning.text import fingerprint
from .readers import Pair
from .source import LABELS, Languages
from .text.normalization import tidy

CHECKED = 2000  # pairs from the start of each source
# Unlike those of HTML, the escapes of Moses begin or end a token: don &apos;t, e @-@ book.
_MOSES = re.compile(r"(^| )(@[-,.]@|&(quot|amp|lt|gt|bar|bra|ket|#\d+);)( |$)| &apos;|&apos; ")


def warning_about(pairs: Sequence[Pair], sides: Languages) -> str | None:
    """Return a warning if these pairs spell one label in two ways or seem tokenized, or None."""
    label_warning = _similar_labels_warning(pairs) if sides == LABELS else None
    return label_warning or _moses_escapes_warning(pairs)


def _moses_escapes_warning(pairs: Sequence[Pair]) -> str | None:
    """Return a warning if over 2% of the pairs hold the escapes of Moses's tokenizer, or None.

    The escapes are not undone, since the text would still be tokenized, and may be meant so.
    """
    escapes = []
    for pair in pairs:
        if match := _MOSES.search(f"{pair.source} {pair.target}"):
            escapes.append((match[0].strip(), pair.line))
    if len(escapes) <= len(pairs) / 50:
        return None
    example, line = escapes[0]
    return (
        f"the text has Moses escapes, such as {example} in line {line}, so it seems to "
        "be tokenized, and a model would write them too. `sacremoses detokenize` undoes that."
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
