"""Pairs that are varied anew in each batch."""

from functools import cache
from itertools import islice

import pyarrow as pa
import pytest
import tiny

from attnflow.data.batches import BatchPlan
from attnflow.data.tokens import bulk_encoder, pair_rows
from attnflow.model.settings import TrainSettings
from attnflow.model.training.augmentation import Augmenter
from attnflow.model.training.loop import train
from attnflow.model.vocabulary.tokenizer import load_tokenizer

ALL = {
    "augment_case": 0.2,
    "augment_typos": 0.2,
    "augment_copies": 0.2,
    "subword_sampling": 0.1,
    "both_directions_steps": 3,
}


@cache
def rows():
    sides = {"source": tiny.text("valid", "en")[:60], "target": tiny.text("valid", "de")[:60]}
    shard = pa.table(sides | {"part": [0] * 60, "line": range(60)})
    return pair_rows(shard, bulk_encoder(tiny.pieces())(shard), 256)


def batches(position=(), step=0, max_length=256, rank=0, world_size=1, **changes):
    plan = BatchPlan(lambda _: rows(), 1, 300, 1, rank=rank, world_size=world_size)
    augmenter = Augmenter(load_tokenizer(tiny.pieces()), TrainSettings(**changes), max_length)
    return augmenter.batches(plan.batches(position), step)


def tokens(batch):
    return [[side.tolist() for side in example] for example in batch.examples]


def texts(count=4, **changes):
    decode = load_tokenizer(tiny.pieces()).decode
    return [
        tuple(map(decode, pair))
        for each in islice(batches(**changes), count)
        for pair in tokens(each)
    ]


def test_the_changes_are_the_same_on_any_number_of_workers():
    shares = [batches(rank=rank, world_size=3, **ALL) for rank in range(3)]
    for whole, *parts in islice(zip(batches(**ALL), *shares, strict=True), 8):
        assert [tokens(part) for part in parts] == [tokens(whole)[rank::3] for rank in range(3)]


def test_a_resume_with_every_regulariser_gives_the_same_bits():
    def trained(saved=None):
        network = tiny.model(400, dropout=0.1, attention_dropout=0.1, activation_dropout=0.1)
        trainer, hooks = (
            tiny.trainer(network, steps=4, checkpoint_every=2, r_drop=1.0),
            tiny.Hooks(),
        )
        if saved:
            trainer.restore(*saved)
        stream = batches(trainer.progress.position, trainer.progress.step, **ALL)
        train(trainer, stream, lambda _: {"loss": 1.0}, hooks)
        return hooks.saved

    assert trained((straight := trained())[2])[4] == straight[4]


def test_capitals_are_on_both_sides_and_typos_in_the_source():
    assert texts(augment_case=1.0) == [(a.upper(), b.replace("ß", "ẞ").upper()) for a, b in texts()]
    pairs = list(zip(texts(augment_typos=1.0), texts(), strict=True))
    assert all(new[1] == old[1] for new, old in pairs)
    assert sum(new[0] != old[0] for new, old in pairs) > 0.8 * len(pairs)


def test_the_same_thing_is_added_to_both_sides():
    for new, old in zip(texts(augment_copies=1.0), texts(), strict=True):
        added = [set(a.split()) - set(b.split()) for a, b in zip(new, old, strict=True)]
        assert added[0] == added[1] and len(added[0]) == 1


def test_a_share_is_kept_to():
    changed = [source.isupper() for source, _ in texts(60, augment_case=0.25)]
    assert sum(changed) / len(changed) == pytest.approx(0.25, abs=0.06)


def test_other_pieces_spell_the_same_text_and_never_outgrow_the_model():
    assert texts(subword_sampling=0.5) == texts()
    plain, split = (
        sum(len(a) for a, _ in next(batches(subword_sampling=p)).examples) for p in (0.0, 0.5)
    )
    assert split > 1.3 * plain
    longest = max(len(side) for example in next(batches()).examples for side in example)
    assert (
        max(
            len(s)
            for e in next(batches(max_length=longest, subword_sampling=0.9)).examples
            for s in e
        )
        <= longest
    )


def test_sides_are_swapped_in_the_first_steps_alone():
    pairs = islice(zip(batches(both_directions_steps=2), batches(), strict=True), 4)
    swapped = [
        [new != old and new == old[::-1] for new, old in zip(*map(tokens, two), strict=True)]
        for two in pairs
    ]
    assert [any(each) and not all(each) for each in swapped] == [True, True, False, False]
