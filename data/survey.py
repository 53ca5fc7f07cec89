"""A look at what some files hold, with no engine: for `inspect` and `init`."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from .cleaning.text import length
from .readers import Pair, Skipped

SAMPLE = 5
MEASURED = 20_000  # pairs of each source whose characters are counted
CHECKED = 2000  # pairs of each source in which Moses escapes are looked for
# Unlike HTML's, they begin or end a token: don &apos;t, l&apos; homme, e @-@ book.
_MOSES = re.compile(r"(^| )(@[-,.]@|&(quot|amp|lt|gt|bar|bra|ket|#\d+);)( |$)| &apos;|&apos; ")


def moses_warning(pairs: Sequence[Pair]) -> str | None:
    """They are not undone, since the text would still be tokenized, and may be meant so."""
    found = [(p.line, m[0].strip()) for p in pairs if (m := _MOSES.search(f"{p[0]} {p[1]}"))]
    if len(found) <= len(pairs) / 50:
        return None
    return (
        f"the text has Moses escapes, such as {found[0][1]} in line {found[0][0]}, so it seems to "
        "be tokenized, and a model would write them too. `sacremoses detokenize` undoes that."
    )


@dataclass
class Survey:
    pairs: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    first_skipped: dict[str, str] = field(default_factory=dict)  # file and line, by reason
    sample: list[tuple[str, str]] = field(default_factory=list)
    characters: float = 0.0  # on the longer side, estimated
    alphabet: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)

    def add(self, name: str, items: Iterable[Pair | Skipped], one_sided: bool = False) -> int:
        """Take in one source, and return how many usable pairs it has."""
        pairs, lengths, first = 0, [], []
        for item in items:
            if (
                isinstance(item, Pair)
                and item.source.strip()
                and (one_sided or item.target.strip())
            ):
                pairs += 1
                if len(self.sample) < SAMPLE:
                    self.sample.append((item.source, item.target))
                if pairs <= CHECKED:
                    first.append(item)
                if pairs <= MEASURED or pairs % 100 == 0:
                    self.alphabet.update(item.source + item.target)
                if pairs % 100 == 1:  # from all over: some corpora are sorted by length
                    lengths.append(max(length(item.source), length(item.target)))
            else:
                reason = item.reason if isinstance(item, Skipped) else "empty"
                self.skipped[reason] += 1
                self.first_skipped.setdefault(reason, f"{name}:{item.line}")
        if warning := moses_warning(first):
            self.warnings.append(f"{name}: {warning}")
        self.pairs += pairs
        self.characters += pairs * sum(lengths) / max(1, len(lengths))
        return pairs
