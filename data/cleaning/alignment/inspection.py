"""Looking for misalignment in one file with no engine, for `inspect` and for held-out sets."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from .... import InputError
from ...readers import Pair, Skipped
from ...shards import SHARD_CHARACTERS, sides
from ..rules import MISALIGNED
from .judge import Doubt, Judge, Sample, Verdict, learn_judges, learn_lexicon
from .lexicon import Lexicon

BLOCK = 30_000  # entries that are judged together; one block is enough for a lexicon


@dataclass
class Inspection:
    """What is found in one file's entries as they pass: its slips, and how noisy its start is."""

    counts_noise: bool = True  # Otherwise only slips are looked for.
    slips: list[tuple[int, int]] = field(default_factory=list)  # the first and last line of each
    judged: int = 0  # pairs from the start of the file, outside its slips
    misaligned: int = 0  # among those
    doubt: Doubt | None = None

    def skip_slips(self, entries: Iterable[Pair | Skipped]) -> Iterator[Pair | Skipped]:
        """Yield the entries, with the pairs of each slip skipped as misaligned."""
        ends_in_slip = False
        judge: Judge | None = None  # with a lexicon, once one is needed
        for number, block in enumerate(_blocks(entries)):
            places = [place for place, entry in enumerate(block) if isinstance(entry, Pair)]
            pairs = [entry for entry in block if isinstance(entry, Pair)]
            sources = [pair.source for pair in pairs]
            targets = [pair.target for pair in pairs]
            if self.counts_noise and number == 0:
                judge = _judge_of(sources, targets, None)
                verdict = judge(sources, targets)
                self._count(verdict, judge.doubt)
            else:
                verdict = Judge()(sources, targets)
                # Lengths alone are quick, but a list of like lines can fool them. Words decide.
                if any(slip.start > 0 or not ends_in_slip for slip in verdict.slips):
                    judge = judge or _judge_of(sources, targets, None)
                    verdict = judge(sources, targets)
            for slip in verdict.slips:
                goes_on = ends_in_slip and slip.start == 0
                first_line = self.slips.pop()[0] if goes_on else pairs[slip[0]].line
                self.slips.append((first_line, pairs[slip[-1]].line))
                for row in slip:
                    block[places[row]] = Skipped(MISALIGNED, pairs[row].line)
            ends_in_slip = any(slip.stop == len(pairs) for slip in verdict.slips)
            yield from block

    def _count(self, verdict: Verdict, doubt: Doubt | None) -> None:
        """Record how many pairs of the first block are misaligned, or why that is not known."""
        self.doubt = doubt
        if not doubt:
            slipped = sum(map(len, verdict.slips))
            self.judged = len(verdict.is_misaligned) - slipped
            self.misaligned = int(verdict.is_misaligned.sum()) - slipped


def refuse_slips(name: str, pairs: pa.Table, lexicon: Lexicon | None = None) -> None:
    """Raise InputError if the lines of a validation or test file slip.

    Without a lexicon, one is learnt from the file itself.
    """
    sources, targets = sides(pairs)
    slips = _judge_of(sources, targets, lexicon)(sources, targets).slips
    if slips:
        lines = pairs["line"].to_pylist()
        stretches = [(lines[slip[0]], lines[slip[-1]]) for slip in slips]
        raise InputError(
            f"{describe_slips(name, stretches)} Scores on such a set mean nothing. Look there for "
            "a line that is missing, split or joined on one side."
        )


def describe_slips(name: str, slips: Sequence[Sequence[int]]) -> str:
    """Return a sentence on the slips of a file, which are given by their first and last lines."""
    first_line, last_line = slips[0]
    others = f", and in {len(slips) - 1:,} more of its stretches" if len(slips) > 1 else ""
    return (
        f"{name}:{first_line}: the lines slip from about here to line {last_line}{others}, so that "
        "each source stands beside another line's translation."
    )


def _judge_of(sources: Sequence[str], targets: Sequence[str], lexicon: Lexicon | None) -> Judge:
    """Return a judge for the pairs of one file, with this lexicon or else with their own."""
    sample = Sample.of(sources[:BLOCK], targets[:BLOCK])
    return learn_judges([sample], lexicon or learn_lexicon([sample]))[0]


def _blocks(entries: Iterable[Pair | Skipped]) -> Iterator[list[Pair | Skipped]]:
    """Yield the entries in lists of a bounded size."""
    block = []
    characters = 0
    for entry in entries:
        block.append(entry)
        if isinstance(entry, Pair):
            characters += len(entry.source) + len(entry.target)
        if len(block) == BLOCK or characters > SHARD_CHARACTERS:
            yield block
            block = []
            characters = 0
    if block:
        yield block
