"""The batch plan. Batch n depends on the dataset, the seed and n, and on nothing else.

Each epoch visits the shards in a new order, a window of a few at a time, so memory does not grow
with the corpus. A window's examples are grouped by length (section 5.1), and the groups shuffled.
A language model's documents are shuffled, laid end to end, and cut into rows of one length.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

WINDOW_SHARDS = 4


@dataclass(frozen=True)
class Batch:
    """One worker's share of a batch."""

    examples: list[tuple[NDArray[np.int32], ...]]
    places: range  # of those examples in the whole batch
    target_tokens: int  # of the whole batch, on its last side
    next_position: list[int]  # epoch, window and batch; a resume starts there, replaying nothing


@dataclass(frozen=True)
class BatchPlan:
    read_shard: Callable[[int], pa.Table]
    shards: int
    batch_tokens: int
    seed: int
    weights: Sequence[float] = (1.0,)  # for each value of the column `part`
    context: int | None = None  # the tokens that a language model reads at once
    rank: int = 0
    world_size: int = 1

    def batches(self, position: Sequence[int] = ()) -> Iterator[Batch]:
        """Every batch from `position` on, without end."""
        first_epoch, first_window, first_batch = position or (0, 0, 0)
        for epoch in count(first_epoch):
            order = np.random.default_rng([self.seed, epoch]).permutation(self.shards)
            windows = np.array_split(order, math.ceil(self.shards / WINDOW_SHARDS))
            for number in range(first_window, len(windows)):
                yield from self._window(windows[number].tolist(), epoch, number, first_batch)
                first_batch = 0
            first_window = 0

    def _window(self, shards: list[int], epoch: int, number: int, first: int) -> Iterator[Batch]:
        random = np.random.default_rng([self.seed, epoch, number + 1])
        with ThreadPoolExecutor(len(shards)) as readers:
            table = pa.concat_tables(readers.map(self.read_shard, shards))
        columns = [table[f.name].combine_chunks() for f in table.schema if pa.types.is_list(f.type)]
        weights = np.asarray(self.weights)[table["part"].to_numpy()]
        del table  # the columns are a copy, and the window lives long
        sides = [(column.values.to_numpy(), column.offsets.to_numpy()) for column in columns]
        lengths = np.stack([np.diff(offsets) for _, offsets in sides])

        copies = (weights + random.random(len(weights))).astype(np.int64)  # `weights` on average
        rows = random.permutation(np.repeat(np.arange(len(weights)), copies))
        if self.context and len(rows):
            sides = [_pack_documents(*sides[0], rows, self.context, random)]
            rows = random.permutation(len(sides[0][1]) - 1)
            lengths = np.full((1, len(rows)), self.context)
        rows = rows[np.argsort(lengths.max(axis=0)[rows], kind="stable")]
        ordered = lengths[:, rows]
        groups = np.split(rows, _batch_boundaries(ordered, self.batch_tokens)) if len(rows) else []
        before = np.pad(ordered[-1].cumsum(), (1, 0))
        totals = np.diff(before[np.cumsum([0, *map(len, groups)])])
        share = slice(self.rank, None, self.world_size)  # dealing like cards evens out the lengths
        for index, group in list(enumerate(random.permutation(len(groups))))[first:]:
            examples = [
                tuple(tokens[offsets[row] : offsets[row + 1]] for tokens, offsets in sides)
                for row in groups[group][share].tolist()
            ]
            places = range(len(groups[group]))[share]
            yield Batch(examples, places, int(totals[group]), [epoch, number, index + 1])


def _pack_documents(
    tokens: NDArray[np.int32],
    offsets: NDArray[np.integer],
    documents: NDArray[np.integer],
    context: int,
    random: np.random.Generator,
) -> tuple[NDArray[np.int32], NDArray[np.integer]]:
    """Tokens and offsets of rows that each begin with the last token of the row before.

    The documents form a ring, so that each epoch can cut them in other places.
    """
    ring = np.concatenate([tokens[offsets[row] : offsets[row + 1]] for row in documents.tolist()])
    count = max(1, len(ring) // context)
    line = np.resize(np.roll(ring, random.integers(len(ring))), count * context + 1)
    rows = np.lib.stride_tricks.sliding_window_view(line, context + 1)[::context]
    return rows.flatten(), np.arange(count + 1) * (context + 1)


def _batch_boundaries(lengths: NDArray[np.integer], batch_tokens: int) -> list[int]:
    """Where to cut so that no side of a group has over `batch_tokens`, and none is a mere rest."""
    before = np.pad(lengths.cumsum(axis=1), ((0, 0), (1, 0)))  # tokens before each row, by side
    cuts = [0]
    while (left := (before[:, -1] - before[:, cuts[-1]]).max()) > batch_tokens:
        room = batch_tokens if left > 2 * batch_tokens else left // 2
        ends = (np.searchsorted(side, side[cuts[-1]] + room, side="right") - 1 for side in before)
        cuts.append(max(int(min(ends)), cuts[-1] + 1))
    return [cut for cut in cuts[1:] if cut < lengths.shape[1]]
