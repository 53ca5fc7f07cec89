"""A look at what some files hold, with no engine: for `inspect` and `init`."""

import random
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from .cleaning.text import length
from .readers import Pair, Skipped
from .source import DOCUMENTS, Languages
from .warnings import CHECKED, warning_about

SAMPLE = 5
DRAWN = 500
MEASURED = 20_000  # pairs of each source whose characters are counted


@dataclass
class Survey:
    pairs: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    first_skipped: dict[str, str] = field(default_factory=dict)  # file and line, by reason
    sample: list[tuple[str, str]] = field(default_factory=list)
    drawn: list[Pair] = field(default_factory=list)  # evenly from all pairs
    characters: float = 0.0  # on the longer side, estimated
    alphabet: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)

    def add(self, name: str, items: Iterable[Pair | Skipped], sides: Languages) -> int:
        """Take in one source, and return how many usable pairs it has."""
        pairs, lengths, first = 0, [], []
        rng = random.Random(0)
        for item in items:
            if (
                isinstance(item, Pair)
                and item.source.strip()
                and (sides == DOCUMENTS or item.target.strip())
            ):
                pairs += 1
                if len(self.sample) < SAMPLE:
                    self.sample.append((item.source, item.target))
                if (place := int(rng.random() * (self.pairs + pairs))) < DRAWN:
                    self.drawn[place : place + (len(self.drawn) == DRAWN)] = [item]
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
        if warning := warning_about(first, sides):
            self.warnings.append(f"{name}: {warning}")
        self.pairs += pairs
        self.characters += pairs * sum(lengths) / max(1, len(lengths))
        return pairs
