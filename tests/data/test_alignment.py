"""The lexicon, the share of noise and the slips, on made-up text whose faults are known."""

import gzip
import lzma
from itertools import count

import numpy as np
import pytest
from made_up_text import SCRIPTS, parallel_text, with_noise, with_slip

from attnflow.data.cleaning.alignment import inspection
from attnflow.data.cleaning.alignment.judge import Doubt, Judge, Sample, learn_judges, learn_lexicon
from attnflow.data.cleaning.alignment.lexicon import Lexicon
from attnflow.data.cleaning.alignment.words import BagPairs, Bags
from attnflow.data.cleaning.stretches import stretches
from attnflow.data.readers import Pair, Skipped


def judges_of(*texts):
    samples = [Sample.of(*text) for text in texts]
    return learn_judges(samples, learn_lexicon(samples))


def words_of(text):
    return set(Bags.of([text]).hashes.tolist())


def test_words_ignore_case_width_inflection_and_the_script_of_digits():
    assert words_of("Houses ＡＢＣ ४२") == words_of("42 abc house")
    assert words_of("hütte") < words_of("Eisfischerhütte")
    assert words_of("京都") < words_of("私は京都市に住む")
    assert words_of("ภาษา") < words_of("ผมพูดภาษาไทยได้")
    assert Bags.of(["", "a a b", " ", "\ud800"]).sizes.tolist() == [0, 2, 0, 0]


@pytest.mark.parametrize("script", SCRIPTS)
def test_shuffled_pairs_are_found_and_their_share_is_estimated_in_any_script(script):
    sources, targets = parallel_text(2000, script)
    targets, is_wrong = with_noise(targets, 0.3)
    (judge,) = judges_of((sources, targets))
    dropped = judge(sources, targets).is_misaligned
    assert judge.noise == pytest.approx(0.3, abs=0.06)
    assert dropped[is_wrong].mean() > 0.93
    assert dropped[~is_wrong].mean() < 0.015


def test_pairs_with_the_next_lines_target_are_found_though_it_is_on_the_same_subject():
    sources, targets = parallel_text(2400, words=(5, 12))
    for row in range(len(sources)):  # Each passage of 30 lines has names of its own.
        names = " ".join(
            f"{letter}{chr(0x3B1 + row // 30 % 24)}{chr(0x3B1 + row // 720)}" for letter in "xyq"
        )
        sources[row] += f" {names}"
        targets[row] += f" {names}"
    is_wrong = with_noise(targets, 0.25)[1]
    targets = [targets[(row + wrong) % len(targets)] for row, wrong in enumerate(is_wrong)]
    (judge,) = judges_of((sources, targets))
    dropped = judge(sources, targets).is_misaligned
    assert judge.noise < 0.1
    assert judge.misaligned_share == pytest.approx(0.25, abs=0.06)
    assert dropped[is_wrong].mean() > 0.8
    assert dropped[~is_wrong].mean() < 0.015


def with_prices(changed_share):
    """Return pairs with a price each, written in two ways, and a mask of those with two prices."""
    sources, targets = parallel_text(1200, words=(12, 20))
    random = np.random.RandomState(0)
    is_changed = random.rand(len(sources)) < changed_share
    for row, price in enumerate(random.choice(list("1234"), (len(sources), 5))):
        price = "".join(price)
        sources[row] += f" {price[:2]},{price[2:]}" if row % 2 else f" {price}"
        targets[row] += f" {'9' + price[1:] if is_changed[row] else price}"
    return sources, targets, is_changed


def test_pairs_with_other_numbers_are_dropped_only_from_text_that_has_many():
    sources, targets, is_changed = with_prices(0.15)
    dropped = judges_of((sources, targets))[0](sources, targets).is_misaligned
    assert dropped[is_changed].mean() > 0.95
    assert not dropped[~is_changed].any()

    sources, targets, _ = with_prices(0.04)
    assert not judges_of((sources, targets))[0](sources, targets).is_misaligned.any()


def test_the_years_of_another_calendar_are_no_other_numbers():
    sources, targets = parallel_text(1200)
    for row in range(len(sources)):
        sources[row] += f" {1990 + row % 30}"
        targets[row] += f" {2533 + row % 30}"
    assert not judges_of((sources, targets))[0](sources, targets).is_misaligned.any()


def test_a_clean_source_of_short_texts_in_other_words_loses_nothing_beside_a_noisy_one():
    sources, targets = parallel_text(2000)
    noisy = (sources, with_noise(targets, 0.4)[0])
    labels = parallel_text(400, dictionary=1, words=(1, 4))
    noisy_judge, labels_judge = judges_of(noisy, labels)
    assert noisy_judge.noise > 0.3
    assert not labels_judge(*labels).is_misaligned.any()


def test_a_small_noisy_source_is_judged_with_the_lexicon_of_a_large_one():
    sources, targets = parallel_text(150, seed=1)
    targets, is_wrong = with_noise(targets, 0.3)
    _, judge = judges_of(parallel_text(2000), (sources, targets))
    dropped = judge(sources, targets).is_misaligned
    assert dropped[is_wrong].mean() > 0.9
    assert dropped[~is_wrong].sum() <= 1


def test_pairs_of_unknown_words_stay_even_in_a_source_that_is_mostly_noise():
    sources, targets = parallel_text(2500)
    (judge,) = judges_of((sources, with_noise(targets, 0.6)[0]))
    unknown = (["qqjx wwyq xjqw jjyx"], ["щщыэ ььюш ыэщю шшэь"])
    assert judge.noise > 0.5
    assert not judge(*unknown).is_misaligned.any()


def test_no_pair_vouches_for_its_own_words_however_often_it_is_repeated():
    sources, targets = parallel_text(500)
    repeated = BagPairs.of([*sources, *["qqjx wwyq"] * 9], [*targets, *["щщыэ ььюш"] * 9])
    evidence = Lexicon.learn(repeated).evidence(BagPairs.of(["qqjx wwyq"], ["щщыэ ььюш"]))
    assert np.ravel(evidence).tolist() == [0] * 10

    twice = BagPairs.of([*sources, "qqjx", "qqjx jjyx"], [*targets, "щщыэ", "щщыэ шшэь"])
    counted_and_new = BagPairs.of(["qqjx", "qqjx wwyq"], ["щщыэ", "щщыэ"])
    counted, new = Lexicon.learn(twice).evidence(counted_and_new)[0].translated
    assert counted == 0 < new


def test_a_score_depends_neither_on_the_order_of_the_sample_nor_on_its_batch():
    sources, targets = parallel_text(1200)
    (judge,) = judges_of((sources, targets))
    (reversed_judge,) = judges_of((sources[::-1], targets[::-1]))
    scores = judge.scorer(BagPairs.of(sources, targets))
    alone = reversed_judge.scorer(BagPairs.of(sources[700:703], targets[700:703]))
    assert alone.tolist() == scores[700:703].tolist()


@pytest.mark.parametrize(
    ("pairs", "share", "doubt"),
    [(1, 0, Doubt.TOO_FEW), (400, 0.3, Doubt.TOO_FEW), (1500, 1, Doubt.ALIKE)],
)
def test_nothing_is_dropped_where_real_and_shuffled_pairs_cannot_be_told_apart(pairs, share, doubt):
    sources, targets = parallel_text(pairs)
    unrelated = parallel_text(pairs, seed=1)[1]
    targets = unrelated if share == 1 else with_noise(targets, share)[0]
    (judge,) = judges_of((sources, targets))
    assert judge.doubt == doubt
    assert not judge(sources, targets).is_misaligned.any()


@pytest.mark.parametrize(
    ("start", "stop", "offset"),
    [(80, 160, 1), (80, 160, -1), (30, 130, 23), (120, 200, 1), (0, 200, -2)],
)
@pytest.mark.parametrize("has_lexicon", [False, True])
def test_a_slip_is_found_to_within_a_few_lines(start, stop, offset, has_lexicon):
    sources, targets = parallel_text(200)
    targets = with_slip(targets, start, stop, offset)
    judge = judges_of((sources, targets))[0] if has_lexicon else Judge()
    (slip,) = judge(sources, targets).slips
    assert (slip.start, slip.stop) == pytest.approx((start, stop), abs=6)


def test_no_slip_is_found_in_sorted_text_in_unrelated_text_or_in_a_dialogue():
    sources, targets = parallel_text(3000)
    by_length = sorted(zip(sources, targets, strict=True), key=lambda pair: len(pair[0]))
    assert not Judge()(*zip(*by_length, strict=True)).slips
    assert not Judge()(sources, parallel_text(3000, seed=1)[1]).slips
    assert not Judge()(sources[:-1], sources[1:]).slips
    assert not Judge()(["same"] * 100, ["size"] * 100).slips


def test_a_slip_across_the_blocks_of_an_inspection_is_one_and_its_pairs_are_skipped(monkeypatch):
    monkeypatch.setattr(inspection, "BLOCK", 200)
    sources, targets = parallel_text(500)
    pairs = list(map(Pair, sources, with_slip(targets, 120, 300), range(1, 501)))
    found = inspection.Inspection()
    entries = list(found.skip_slips([Skipped("untranslated", 0), *pairs]))
    ((first, last),) = found.slips
    assert (first, last) == pytest.approx((121, 300), abs=6)
    skipped = [entry.line for entry in entries if entry[0] == "misaligned"]
    assert skipped == list(range(first, last + 1))
    assert len(entries) == 501


@pytest.mark.parametrize("counts_noise", [True, False])
def test_an_inspection_finds_a_slip_that_begins_in_a_later_block(monkeypatch, counts_noise):
    monkeypatch.setattr(inspection, "BLOCK", 400)
    sources, targets = parallel_text(1000)
    found = inspection.Inspection(counts_noise)
    list(found.skip_slips(map(Pair, sources, with_slip(targets, 500, 620), count(1))))
    assert found.slips == [pytest.approx((501, 620), abs=6)]


def test_a_stretch_bridges_a_small_gap_but_not_a_large_one():
    assert stretches([-1, 2, 2, -1, 2, -2, -2, -2, 3, 1, -1, 0], 4) == [range(1, 5), range(8, 10)]
    assert stretches([1, 1, -5, 1], 4) == []


@pytest.mark.slow
@pytest.mark.parametrize(("share", "most_lost"), [(0, 0.001), (0.3, 0.003)])
def test_misaligned_captions_are_dropped_and_sound_ones_stay(corpora, share, most_lost):
    files = [corpora / f"multi30k/train.{language}.gz" for language in ("en", "de")]
    sources, targets = (
        gzip.decompress(file.read_bytes()).decode().split("\n")[:-1] for file in files
    )
    targets, is_wrong = with_noise(targets, share)
    dropped = judges_of((sources, targets))[0](sources, targets).is_misaligned
    assert dropped[is_wrong].sum() >= 0.97 * is_wrong.sum()
    assert dropped[~is_wrong].mean() <= most_lost


@pytest.mark.slow
def test_an_inspection_takes_no_list_of_dates_in_a_later_block_for_a_slip(corpora):
    files = [corpora / f"kyoto/train.{language}.xz" for language in ("ja", "en")]
    sources, targets = (lzma.decompress(file.read_bytes()).decode().split("\n") for file in files)
    found = inspection.Inspection()
    entries = list(found.skip_slips(map(Pair, sources[:-1], targets, count(1))))
    assert (len(entries), found.slips) == (440_288, [])
