"""A look at what some files hold, with no engine: for `inspect` and `init`."""

import random
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from .cleaning.alignment.inspection import Inspection, describe_slips
from .cleaning.alignment.judge import Doubt
from .cleaning.mending import Mended
from .cleaning.text import length
from .cleaning.unusable import unusable_as
from .readers import Pair, Skipped
from .source import DOCUMENTS, Languages, Roles
from .warnings import CHECKED, warning_about

SAMPLE = 5  # first pairs, which are shown
DRAWN = 500  # pairs that are drawn at random
MEASURED = 20_000  # pairs of each source whose characters are counted
JUDGED = 60_000  # pairs, after which no further source gets a lexicon


@dataclass
class Survey:
    """Counts, samples and warnings about a corpus, gathered in one pass over its sources."""

    pairs: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    first_skipped: dict[str, str] = field(default_factory=dict)  # file and line, by reason
    mended: int = 0  # pairs whose text was garbled
    first_mended: str = ""  # file and line
    judged: int = 0  # pairs whose alignment was judged one by one
    misaligned: int = 0  # among those
    sample: list[tuple[str, str]] = field(default_factory=list)
    drawn: list[Pair] = field(default_factory=list)  # evenly from all pairs
    characters: float = 0.0  # on the longer side, estimated
    alphabet: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)

    def add(self, name: str, items: Iterable[Pair | Skipped], sides: Languages) -> int:
        """Add the entries of the source `name`, and return how many usable pairs it has."""
        count = 0
        lengths = []
        first_pairs = []
        rng = random.Random(0)
        for item in items:
            if isinstance(item, Skipped):
                self._count_skipped(item.reason, f"{name}:{item.line}")
                continue
            if not item.source.strip() or (sides != DOCUMENTS and not item.target.strip()):
                self._count_skipped("empty", f"{name}:{item.line}")
                continue
            rule = None if isinstance(sides, Roles) else unusable_as(item.source, item.target)
            if rule:
                self._count_skipped(rule, f"{name}:{item.line}")
                continue
            if isinstance(item, Mended):
                self.mended += 1
                self.first_mended = self.first_mended or f"{name}:{item.line}"
            count += 1
            if len(self.sample) < SAMPLE:
                self.sample.append((item.source, item.target))
            place = int(rng.random() * (self.pairs + count))  # This is reservoir sampling.
            if place < DRAWN:
                self._draw(item, place)
            if count <= CHECKED:
                first_pairs.append(item)
            if count <= MEASURED or count % 100 == 0:
                self.alphabet.update(item.source + item.target)
            if count % 100 == 1:  # Lengths come from all over, as some corpora are sorted by them.
                lengths.append(max(length(item.source), length(item.target)))
        if warning := warning_about(first_pairs, sides):
            self.warnings.append(f"{name}: {warning}")
        self.pairs += count
        self.characters += count * sum(lengths) / max(1, len(lengths))
        return count

    def add_with_alignment(
        self, name: str, items: Iterable[Pair | Skipped], sides: Languages
    ) -> int:
        """Add a source as `add` does, but skip its slips and count its misaligned pairs."""
        if isinstance(sides, Roles):
            return self.add(name, items, sides)
        inspection = Inspection(counts_noise=self.pairs < JUDGED)
        count = self.add(name, inspection.skip_slips(items), sides)
        self.judged += inspection.judged
        self.misaligned += inspection.misaligned
        if inspection.slips:
            self.warnings.append(
                f"{describe_slips(name, inspection.slips)} A run drops those pairs from training "
                "text, and refuses such a validation or test set."
            )
        elif inspection.doubt == Doubt.ALIKE:
            self.warnings.append(f"{name}: {inspection.doubt}.")
        return count

    def _count_skipped(self, reason: str, location: str) -> None:
        """Count an unusable entry under its reason, and keep its location if it is the first."""
        self.skipped[reason] += 1
        self.first_skipped.setdefault(reason, location)

    def _draw(self, pair: Pair, place: int) -> None:
        """Put a pair at this place in the random sample, replacing one if the sample is full."""
        if len(self.drawn) == DRAWN:
            self.drawn[place] = pair
        else:
            self.drawn.insert(place, pair)
