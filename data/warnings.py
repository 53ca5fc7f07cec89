"""Text that can be read, but is probably not what its owner thinks it is."""

import re
from collections.abc import Sequence

from .cleaning.text import fingerprint, normalize
from .readers import Pair
from .source import LABELS, Languages

CHECKED = 2000  # pairs from the start of each source
# Unlike HTML's, they begin or end a token: don &apos;t, l&apos; homme, e @-@ book.
_MOSES = re.compile(r"(^| )(@[-,.]@|&(quot|amp|lt|gt|bar|bra|ket|#\d+);)( |$)| &apos;|&apos; ")


def warning_about(pairs: Sequence[Pair], sides: Languages) -> str | None:
    return (_like_labels(pairs) if sides == LABELS else None) or _moses_escapes(pairs)


def _moses_escapes(pairs: Sequence[Pair]) -> str | None:
    """They are not undone, since the text would still be tokenized, and may be meant so."""
    found = [(p.line, m[0].strip()) for p in pairs if (m := _MOSES.search(f"{p[0]} {p[1]}"))]
    if len(found) <= len(pairs) / 50:
        return None
    return (
        f"the text has Moses escapes, such as {found[0][1]} in line {found[0][0]}, so it seems to "
        "be tokenized, and a model would write them too. `sacremoses detokenize` undoes that."
    )


def _like_labels(pairs: Sequence[Pair]) -> str | None:
    spellings: dict[int, str] = {}
    for pair in pairs:
        label = normalize(pair.target)
        if (first := spellings.setdefault(fingerprint(label.rstrip(".")), label)) != label:
            return f"the label {label!r} in line {pair.line} is another class than {first!r}."
    return None
