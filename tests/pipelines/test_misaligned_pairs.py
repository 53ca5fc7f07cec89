"""The rule `misaligned` and swapped sides, in the data stages of a run."""

import re

import numpy as np
import pyarrow.parquet as pq
import pytest
from made_up_text import parallel_text, with_noise, with_slip, write_pairs
from workspaces import LocalRun

from attnflow import InputError
from attnflow.data import shards
from attnflow.pipelines.stages.clean import alignment

SPLIT_OFF = ["data.source=qaa", "data.target=qab", "data.valid=null", "data.test=null"]


def cleaned(folder, *overrides):
    run = LocalRun(folder / "home", *SPLIT_OFF, "clean.max_length_ratio=99", *overrides)
    run.until("clean")
    return run


def misaligned_lines(run, file):
    rows = pq.read_table(run.reports["clean"].facts["dropped_file"]).to_pylist()
    return {row["line"] for row in rows if row["rule"] == "misaligned" and file in row["file"]}


def noisy_file(path, pairs, **options):
    sources, targets = parallel_text(pairs, **options)
    targets, is_wrong = with_noise(targets, 0.3)
    return write_pairs(path, sources, targets), set((np.flatnonzero(is_wrong) + 1).tolist())


def test_misaligned_pairs_are_dropped_before_sets_are_split_off_unless_the_rule_is_off(tmp_path):
    file, wrong = noisy_file(tmp_path / "noisy.tsv", 1500)
    run = cleaned(tmp_path, f"data.train={file}")
    dropped = misaligned_lines(run, file)
    facts = run.reports["clean"].facts
    assert len(dropped & wrong) > 0.95 * len(wrong)
    assert len(dropped - wrong) < 8
    assert facts["dropped"]["misaligned"] == len(dropped)
    assert facts["misaligned_share"] == {file: pytest.approx(0.3, abs=0.06)}
    held_out = {int(place.split()[-1]) for place in run.values["clean"].places("valid")}
    assert len(held_out) > 30
    assert not held_out & dropped

    run = cleaned(tmp_path, f"data.train={file}", "clean.drop_misaligned=false")
    assert run.reports["clean"].facts["dropped"]["misaligned"] == 0


def test_a_bounded_sample_drops_the_same_pairs_however_the_text_is_sharded(tmp_path, monkeypatch):
    monkeypatch.setattr(alignment, "SAMPLE", 1200)
    file, wrong = noisy_file(tmp_path / "noisy.tsv", 2000)
    whole = misaligned_lines(cleaned(tmp_path / "one", f"data.train={file}"), file)
    monkeypatch.setattr(shards, "SHARD_ROWS", 700)
    assert misaligned_lines(cleaned(tmp_path / "three", f"data.train={file}"), file) == whole
    assert len(whole & wrong) > 0.9 * len(wrong)


def test_a_small_source_is_sampled_whole_and_large_ones_share_the_rest():
    assert alignment.share_out(100, {0: 900, 1: 10, 2: 90}) == {0: 45, 1: 10, 2: 45}


def test_a_source_that_gives_no_held_out_text_changes_no_verdict_on_the_others(tmp_path):
    own, _ = noisy_file(tmp_path / "own.tsv", 1100)
    bought, wrong = noisy_file(tmp_path / "bought.tsv", 300, seed=1)
    before = cleaned(tmp_path, f"data.train={own}")
    after = cleaned(tmp_path, f"data.train=[{own}, {{path: {bought}, held_out: false}}]")
    for name in ("valid", "test"):
        assert after.values["clean"].digest(name) == before.values["clean"].digest(name)
    assert misaligned_lines(after, own) == misaligned_lines(before, own)
    assert len(misaligned_lines(after, bought) & wrong) > 0.9 * len(wrong)


def test_each_direction_has_a_lexicon_of_its_own(tmp_path):
    first, first_wrong = noisy_file(tmp_path / "first.tsv", 1100)
    second, second_wrong = noisy_file(tmp_path / "second.tsv", 1100, script="thai", dictionary=1)
    run = cleaned(
        tmp_path,
        "data={source: [qaa, qac], target: [qaa, qab], directions: [qaa-qab, qac-qaa]}",
        f"data.train=[{{path: {first}, languages: [qaa, qab]}}, "
        f"{{path: {second}, languages: [qaa, qac]}}]",
    )
    for file, wrong in ((first, first_wrong), (second, second_wrong)):
        assert len(misaligned_lines(run, file) ^ wrong) < 0.1 * len(wrong)


def test_a_slip_in_a_small_corpus_is_dropped_and_named_and_no_single_pair_is(tmp_path):
    sources, targets = parallel_text(200)
    file = write_pairs(tmp_path / "slips.tsv", sources, with_slip(targets, 80, 160))
    for state in ("ran", "cached"):
        run = cleaned(tmp_path, f"data.train={file}")
        assert run.states["clean"] == state
        assert len(misaligned_lines(run, file) ^ set(range(81, 161))) <= 6
        (warning,) = run.live.warnings
        assert re.match(
            rf"{file}:[78]\d: the lines slip from about here to line 1(5\d|6\d)", warning
        )
        assert any("too little text to tell real pairs" in note for note in run.live.notes)


@pytest.mark.parametrize("name", ["valid", "test"])
def test_a_given_set_that_slips_is_refused(tmp_path, name):
    train = write_pairs(tmp_path / "train.tsv", *parallel_text(100))
    sources, targets = parallel_text(120, seed=1)
    file = write_pairs(tmp_path / "given.tsv", sources, with_slip(targets, 54, 120))
    with pytest.raises(InputError, match=rf"{file}:5\d: the lines slip"):
        cleaned(tmp_path, f"data.train={train}", f"data.{name}={file}")


def test_swapped_columns_give_the_corpus_of_straight_ones_with_a_warning(tmp_path):
    english = [f"The dog number {number} sleeps." for number in range(40)]
    german = [f"Der Hund Nummer {number} schläft." for number in range(40)]
    runs = []
    for name, columns in {"straight": (english, german), "swapped": (german, english)}.items():
        file = write_pairs(tmp_path / f"{name}.tsv", *columns)
        runs.append(cleaned(tmp_path, "data={source: en, target: de}", f"data.train={file}"))
    straight, swapped = runs
    assert swapped.values["clean"].digest("train") == straight.values["clean"].digest("train")
    assert "the sides look swapped" in swapped.live.warnings[0]
    assert not straight.live.warnings
