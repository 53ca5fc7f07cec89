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
from typing import NamedTuple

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


class _Side(NamedTuple):
    """One side of many examples, such as their sources, laid end to end."""

    tokens: NDArray[np.int32]
    offsets: NDArray[np.integer]  # row n is tokens[offsets[n] : offsets[n + 1]]


@dataclass(frozen=True)
class BatchPlan:
    """A recipe for one worker's endless, reproducible stream of batches from tokenized shards."""

    read_shard: Callable[[int], pa.Table]
    shards: int
    batch_tokens: int
    seed: int
    weights: Sequence[float] = (1.0,)  # for each value of the column `part`
    context: int | None = None  # the tokens that a language model reads at once
    rank: int = 0
    world_size: int = 1

    def batches(self, position: Sequence[int] = ()) -> Iterator[Batch]:
        """Yield this worker's share of every batch from `position` on, without end."""
        first_epoch, first_window, first_batch = position or (0, 0, 0)
        for epoch in count(first_epoch):
            order = np.random.default_rng([self.seed, epoch]).permutation(self.shards)
            windows = np.array_split(order, math.ceil(self.shards / WINDOW_SHARDS))
            for window in range(first_window, len(windows)):
                shards = windows[window].tolist()
                yield from self._window_batches(shards, epoch, window, first_batch)
                first_batch = 0
            first_window = 0

    def _window_batches(
        self, shards: list[int], epoch: int, window: int, first_batch: int
    ) -> Iterator[Batch]:
        """Yield the shuffled batches of one window of shards, from the batch `first_batch` on."""
        rng = np.random.default_rng([self.seed, epoch, window + 1])
        sides, weights = self._read_window(shards)
        # Rounding at random repeats each row as often as its weight says, on average.
        copies = (weights + rng.random(len(weights))).astype(np.int64)
        rows = rng.permutation(np.repeat(np.arange(len(weights)), copies))
        if not len(rows):
            return
        if self.context:
            sides = [_pack_documents(sides[0], rows, self.context, rng)]
            rows = rng.permutation(len(sides[0].offsets) - 1)
            lengths = np.full((1, len(rows)), self.context)
        else:
            lengths = np.stack([np.diff(side.offsets) for side in sides])
        groups = _group_by_length(rows, lengths, self.batch_tokens)
        order = rng.permutation(len(groups))
        # Dealing the examples out like cards gives the workers similar lengths.
        share = slice(self.rank, None, self.world_size)
        for index in range(first_batch, len(order)):
            group = groups[order[index]]
            examples = [
                tuple(tokens[offsets[row] : offsets[row + 1]] for tokens, offsets in sides)
                for row in group[share].tolist()
            ]
            yield Batch(
                examples,
                places=range(len(group))[share],
                target_tokens=int(lengths[-1, group].sum()),
                next_position=[epoch, window, index + 1],
            )

    def _read_window(self, shards: list[int]) -> tuple[list[_Side], NDArray[np.floating]]:
        """Read these shards, and return the tokens of each side and the weight of each row."""
        with ThreadPoolExecutor(len(shards)) as readers:
            table = pa.concat_tables(readers.map(self.read_shard, shards))
        sides = []
        for field in table.schema:
            if pa.types.is_list(field.type):
                column = table[field.name].combine_chunks()
                sides.append(_Side(column.values.to_numpy(), column.offsets.to_numpy()))
        weights = np.asarray(self.weights)[table["part"].to_numpy()]
        return sides, weights


def _pack_documents(
    documents: _Side, order: NDArray[np.integer], context: int, rng: np.random.Generator
) -> _Side:
    """Join the documents in this order, and cut them into rows of `context` + 1 tokens.

    Each row begins with the last token of the row before. The documents form a ring, so that each
    epoch can cut them in other places.
    """
    tokens, offsets = documents
    ring = np.concatenate([tokens[offsets[row] : offsets[row + 1]] for row in order.tolist()])
    row_count = max(1, len(ring) // context)
    stream = np.resize(np.roll(ring, rng.integers(len(ring))), row_count * context + 1)
    rows = np.lib.stride_tricks.sliding_window_view(stream, context + 1)[::context]
    return _Side(rows.flatten(), np.arange(row_count + 1) * (context + 1))


def _group_by_length(
    rows: NDArray[np.integer], lengths: NDArray[np.integer], batch_tokens: int
) -> list[NDArray[np.integer]]:
    """Sort the row numbers by their longer side, and cut them into batches of `batch_tokens`.

    `lengths` (sides, all rows) holds the number of tokens on each side of each row.
    """
    rows = rows[np.argsort(lengths.max(axis=0)[rows], kind="stable")]
    return np.split(rows, _batch_boundaries(lengths[:, rows], batch_tokens))


def _batch_boundaries(lengths: NDArray[np.integer], batch_tokens: int) -> list[int]:
    """Return the rows at which to cut, so that no side of a batch has over `batch_tokens`.

    The last two batches share what is left evenly, so that neither is a small remainder.
    """
    tokens_before = np.pad(lengths.cumsum(axis=1), ((0, 0), (1, 0)))  # (sides, rows + 1)
    cuts = []
    start = 0
    while (remaining := (tokens_before[:, -1] - tokens_before[:, start]).max()) > batch_tokens:
        room = batch_tokens if remaining > 2 * batch_tokens else remaining // 2
        ends = [
            np.searchsorted(side, side[start] + room, side="right") - 1 for side in tokens_before
        ]
        start = max(int(min(ends)), start + 1)  # A row that is too long is a batch by itself.
        cuts.append(start)
    return [cut for cut in cuts if cut < lengths.shape[1]]
