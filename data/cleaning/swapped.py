"""Putting right the pairs of a file whose sides are swapped, each in the other's language.

Each of some pairs votes, and only a clear majority of a stretch turns it round. English is told by
its commonest words. py3langid's model takes a second to load, so it votes only where those fail.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any

from ..readers import Pair, Skipped
from ..source import Languages, Roles
from ..text.languages import base_language, is_one_language
from .stretches import stretches

SWAPPED = 1
STRAIGHT = -1
Vote = Callable[[Pair], int]  # SWAPPED, STRAIGHT, or 0 for a pair that does not tell

BLOCK = 4000  # entries that are decided together
VOTERS = 40  # pairs of a block that vote, unless they disagree
FEWEST_VOTES = 5
ENOUGH_FOR_A_STRETCH = 12  # votes more for it than against, in a block that is partly swapped
MOST_CHARACTERS = 300  # of a side, by which its language is told
# Words such as "in", "is", "of" and "was" are common in other languages too.
_ENGLISH = re.compile(
    r"\b(?:the|and|with|that|this|you|your|from|they|their|his|she|it's|what|which|not|were|been"
    r"|would|there|is a|in a|on a|of a|to be|I am|I'm|don't)\b",
    re.IGNORECASE,
)


@cache
def language_identifier() -> Any:
    """Load py3langid's model, once in a process."""
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


@dataclass
class SideCheck:
    """A filter of one file's entries that exchanges the sides of its swapped pairs."""

    languages: Languages
    pairs: int = 0
    swapped: int = 0
    first_line: int | None = None  # of a swapped pair

    def put_right(self, entries: Iterable[Pair | Skipped]) -> Iterator[Pair | Skipped]:
        """Yield the entries, with source and target exchanged wherever they are swapped."""
        if isinstance(self.languages, Roles) or len(set(self._codes)) == 1:
            yield from entries
            return
        remaining = iter(entries)
        was_swapped = False
        while block := list(islice(remaining, BLOCK)):
            places = [place for place, entry in enumerate(block) if isinstance(entry, Pair)]
            pairs = [entry for entry in block if isinstance(entry, Pair)]
            rows = self._swapped_rows(pairs, was_swapped)
            for row in rows:
                pair = pairs[row]
                block[places[row]] = pair._replace(source=pair.target, target=pair.source)
                self.first_line = self.first_line or pair.line
            if pairs:
                was_swapped = len(pairs) - 1 in rows[-1:]
            self.pairs += len(pairs)
            self.swapped += len(rows)
            yield from block

    def warning(self) -> str | None:
        """Return a warning about the pairs that were put right so far, if there are any."""
        if not self.swapped:
            return None
        source, target = self.languages
        where = ""
        if self.swapped < self.pairs:
            where = f" in {self.swapped:,} pairs, the first in line {self.first_line}"
        return (
            f"the sides look swapped{where}: the {source} side is in {target}, and the {target} "
            f"side in {source}. They are read the other way round."
        )

    @property
    def _codes(self) -> list[str]:
        """The two languages, without their scripts and regions."""
        return [base_language(language) for language in self.languages]

    def _swapped_rows(self, pairs: Sequence[Pair], was_swapped: bool) -> Sequence[int]:
        """Return the places of a block's swapped pairs. Unclear ones go like the pair before."""
        voters = pairs[:: max(1, len(pairs) // VOTERS)]
        for vote, turnout in self._ballots():
            votes = [vote(pair) for pair in voters]
            swapped = votes.count(SWAPPED)
            straight = votes.count(STRAIGHT)
            quorum = turnout * len(votes)
            if straight >= quorum and swapped <= 1:
                return []
            if swapped + straight < max(quorum, FEWEST_VOTES):
                continue
            if not straight:
                return range(len(pairs))
            return _swapped_stretches([vote(pair) for pair in pairs], turnout)
        return range(len(pairs) if was_swapped else 0)

    def _ballots(self) -> Iterator[tuple[Vote, float]]:
        """Yield the ways to vote, cheapest first, each with the share of pairs that must tell."""
        if "en" in self._codes:
            yield self._vote_by_english_words, 0.2
        if any(map(is_one_language, self._codes)):
            yield self._vote_by_model, 0.5

    def _vote_by_english_words(self, pair: Pair) -> int:
        """Vote by the side that has words of English, if just one has."""
        english_side = self._codes.index("en")
        is_english = [bool(_ENGLISH.search(side[:MOST_CHARACTERS])) for side in pair[:2]]
        if is_english[0] == is_english[1]:
            return 0
        return STRAIGHT if is_english[english_side] else SWAPPED

    def _vote_by_model(self, pair: Pair) -> int:
        """Vote by the language that py3langid finds on each side. It need know only one of them."""
        classify = language_identifier().classify
        found = [base_language(classify(side[:MOST_CHARACTERS])[0]) for side in pair[:2]]
        source, target = self._codes
        is_straight = found[0] == source or found[1] == target
        is_swapped = found[0] == target or found[1] == source
        if is_straight == is_swapped:
            return 0
        return STRAIGHT if is_straight else SWAPPED


def _swapped_stretches(votes: list[int], turnout: float) -> list[int]:
    """Return the places in the stretches whose votes say that they are swapped.

    What lies beside such a stretch goes with it, unless enough votes say that it is straight.
    """
    runs = stretches(votes, min(ENOUGH_FOR_A_STRETCH, max(FEWEST_VOTES, len(votes) // 2)))
    runs = [run for run in runs if sum(votes[run.start : run.stop]) >= turnout * len(run)]
    if not runs:
        return []
    if sum(votes[: runs[0].start]) > -FEWEST_VOTES / 2:
        runs[0] = range(runs[0].stop)
    if sum(votes[runs[-1].stop :]) > -FEWEST_VOTES / 2:
        runs[-1] = range(runs[-1].start, len(votes))
    return [place for run in runs for place in run]
