from collections import Counter
from dataclasses import replace
from itertools import islice, takewhile

import pytest
import tiny

from attnflow.data.batches import WINDOW_SHARDS, BatchPlan

SHARDS = [tiny.token_shard(30, seed=n, part=n % 2) for n in range(9)]


def plan(read=SHARDS.__getitem__, weights=(1, 1), seed=1, tokens=100):
    return BatchPlan(read, len(SHARDS), tokens, seed, weights)


def content(batches):
    return [[tuple(tuple(side) for side in example) for example in b.examples] for b in batches]


def epoch(plan, number=0):
    batches = takewhile(
        lambda batch: batch.next_position[0] == number, plan.batches([number, 0, 0])
    )
    return content(batches)


def rows(shards):
    return Counter((tuple(r["source"]), tuple(r["target"])) for s in shards for r in s.to_pylist())


@pytest.mark.parametrize("tokens", [1, 100, 10**6])
def test_an_epoch_holds_each_example_once_in_batches_that_fit(tokens):
    batches = epoch(plan(tokens=tokens))
    assert Counter(example for batch in batches for example in batch) == rows(SHARDS)
    for batch in batches:
        sizes = [sum(len(example[side]) for example in batch) for side in (0, 1)]
        assert len(batch) == 1 or max(sizes) <= tokens


def test_the_seed_and_the_epoch_change_the_order_and_nothing_else_does():
    assert epoch(plan()) == epoch(plan())
    assert epoch(plan(), 1) != epoch(plan()) != epoch(plan(seed=2))


def test_from_any_position_the_same_batches_follow():
    batches = list(islice(plan().batches(), 60))
    assert batches[-1].next_position[0] >= 2
    for n, batch in enumerate(batches[:-3], start=1):
        assert content(islice(plan().batches(batch.next_position), 3)) == content(
            batches[n : n + 3]
        )


def test_a_resume_reads_one_window_and_replays_nothing():
    read = []
    next(plan(lambda index: read.append(index) or SHARDS[index]).batches([500, 2, 1]))
    assert 0 < len(read) <= WINDOW_SHARDS


def test_a_weight_is_how_often_a_source_is_seen():
    seen = Counter(
        e for n in range(8) for batch in epoch(plan(weights=(3, 0.25)), n) for e in batch
    )
    heavy, light = (sum(seen[row] for row in rows(SHARDS[part::2])) for part in (0, 1))
    assert heavy == pytest.approx(8 * 3 * 150, rel=0.02)
    assert light == pytest.approx(8 * 0.25 * 120, rel=0.2)


@pytest.mark.parametrize("workers", [2, 64])
def test_the_workers_shares_make_up_the_batch_and_each_knows_its_size(workers):
    shares = [replace(plan(), rank=rank, world_size=workers).batches() for rank in range(workers)]
    for whole, *parts in islice(zip(plan().batches(), *shares, strict=True), 30):
        dealt = {
            n: row for part in parts for n, row in zip(part.places, part.examples, strict=True)
        }
        assert content([replace(whole, examples=[dealt[n] for n in sorted(dealt)])]) == content(
            [whole]
        )
        assert {part.target_tokens for part in parts} == {sum(len(t) for _, t in whole.examples)}
