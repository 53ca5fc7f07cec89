import gzip

import pyarrow as pa
import pytest

from attnflow import InputError
from attnflow.data.cleaning import filtering as passes
from attnflow.data.cleaning.held_out import HeldOut, draw_held_out
from attnflow.data.cleaning.rules import Rules, UserFilter
from attnflow.data.readers import Pair
from attnflow.data.settings import CleanSettings
from attnflow.data.shards import sides, table_of
from attnflow.data.source import Languages
from attnflow.data.text.normalization import tidy

EN_DE = Languages("en", "de")


def table(pairs):
    return table_of(Pair(*pair, line) for line, pair in enumerate(pairs, start=1))


def filtered(pairs, part=0, user_filter=None, **changes):
    rules = Rules(CleanSettings(**changes), EN_DE, user_filter)
    return passes.drop_marked(passes.filter_pairs(table(pairs), part, "corpus.tsv", rules))


def counts(tally):
    return {tuple(reason): count for reason, count in tally.counts.items()}


def numbered(count, start=0):
    return [(f"Sentence {n}.", f"Satz {n}.") for n in range(start, start + count)]


def test_blank_lines_drop_their_own_pair_and_shift_no_other():
    kept, tally = filtered([("a", "x"), ("", "y"), ("c", " "), ("d", "w")])
    assert sides(kept) == (["a", "d"], ["x", "w"])
    assert counts(tally) == {(0, "empty"): 2}
    assert [pair.line for pair in tally.examples[0, "empty"]] == [2, 3]


@pytest.mark.parametrize(
    ("pair", "rule"),
    [
        (("word " * 500, "Wort " * 500), "too_long"),
        (("Yes.", "Das ist ein ganz anderer und auch sehr viel längerer Satz."), "length_ratio"),
        (("Hello  World", "hello world"), "copy"),
    ],
)
def test_each_rule_drops_its_kind(pair, rule):
    assert counts(filtered([pair])[1]) == {(0, rule): 1}


ENGLISH = "The government announced yesterday that it would raise the minimum wage next year."


@pytest.mark.parametrize(
    "translation",
    [
        "政府昨天宣布明年将提高最低工资。",
        "政府は昨日、来年から最低賃金を引き上げると発表した。",
        "เมื่อวานนี้รัฐบาลประกาศว่าจะปรับขึ้นค่าแรงขั้นต่ำในปีหน้า",
    ],
)
def test_the_defaults_keep_chinese_japanese_and_thai(translation):  # model-written sentences
    pairs = [(ENGLISH * n, translation * n) for n in (1, 10)]
    assert sides(filtered(pairs)[0])[1] == [translation, translation * 10]


def test_normalising_composes_letters_and_spaces_and_leaves_the_rest():
    assert tidy(" Mu\u0308ll\t \x00 im\u2028Haus ") == "Müll im Haus"
    assert tidy(text := "（１）…x²\u00a0€\u3000می\u200cشود") == text


def test_language_identification_drops_the_wrong_language_and_spares_short_text():
    french = "Le gouvernement a annoncé hier une hausse du salaire minimum."
    german = "Die Regierung kündigte gestern an, den Mindestlohn zu erhöhen."
    kept, tally = filtered(
        [(ENGLISH, german), (ENGLISH, french), ("Hi!", "Hallo!")], language_id=True
    )
    assert sides(kept)[1] == [german, "Hallo!"]
    assert counts(tally) == {(0, "language"): 1}


def test_cleaning_keeps_nearly_all_of_a_good_real_corpus(corpora):
    files = (corpora / f"wmt/newstest2013.{code}.gz" for code in EN_DE)
    lines = [gzip.decompress(file.read_bytes()).decode().split("\n") for file in files]
    assert len(filtered(list(zip(*lines, strict=True)), language_id=True)[0]) > 0.98 * 3000


def test_a_users_filter_decides_and_its_error_names_the_line():
    code = b"def keep(source, target):\n    return 10 / (len(source) - 1) > 6\n"
    user_filter = UserFilter("mine.py", "keep", code)
    assert sides(filtered([("ab", "x"), ("abc", "y")], user_filter=user_filter)[0])[0] == ["ab"]
    with pytest.raises(
        InputError, match=r"corpus\.tsv:2: clean\.filter raised ZeroDivisionError: \w"
    ):
        filtered([("ab", "x"), ("a", "y")], user_filter=user_filter)


def deduplicated(sources, held_out=None, buckets=3, **changes):
    files = [
        passes.partition(filtered(pairs, part)[0], buckets) for part, pairs in enumerate(sources)
    ]
    gathered = (passes.gather(map(pa.BufferReader, files), bucket) for bucket in range(buckets))
    return [passes.deduplicate(rows, held_out or {}, CleanSettings(**changes)) for rows in gathered]


def test_duplicates_go_across_sources_and_every_shard_mixes_them():
    shards = [
        passes.drop_marked(each)[0]
        for each in deduplicated([numbered(300), numbered(300, start=200)])
    ]
    parts = pa.concat_tables(shards)["part"].to_pylist()
    assert (parts.count(0), parts.count(1)) == (300, 200)  # the first source keeps the shared ones
    assert all(set(shard["part"].to_pylist()[:20]) == {0, 1} for shard in shards)


@pytest.mark.parametrize("drop", [True, False])
def test_training_pairs_that_repeat_a_test_sentence_are_found_by_content(drop):
    test = table([("Sentence 1.", "Eins."), ("sentence  2 .", "Zwei."), ("Three.", "Satz 3.")])
    shards = deduplicated([numbered(50)], {"news": HeldOut.of(test)}, drop_leaks=drop)
    assert sum(sum(each["repeats news"].to_pylist()) for each in shards) == 3
    assert sum(each["rule"].null_count for each in shards) == (47 if drop else 50)


def test_a_set_is_split_off_by_source_sentence():
    pairs = [(source, f"{target} {n}") for source, target in numbered(400) for n in "ab"]
    sets = {name: draw_held_out(filtered(pairs)[0], name, 10) for name in ("valid", "test")}
    shards = deduplicated(
        [pairs], {name: HeldOut.of(rows) for name, rows in sets.items()}, drop_leaks=False
    )
    trained = {source for shard in shards for source in sides(passes.drop_marked(shard)[0])[0]}
    valid, test = (set(sides(rows)[0]) for rows in sets.values())
    assert (len(valid), len(test), len(trained), len(valid | test | trained)) == (10, 10, 380, 400)


def test_a_growing_corpus_never_moves_a_trained_sentence_into_a_set():
    trained = set()
    for size in (20, 21, 50, 200, 1000, 3000):
        kept = filtered(numbered(size))[0]
        held = {
            text for name in ("valid", "test") for text in sides(draw_held_out(kept, name, 25))[0]
        }
        assert held and not held & trained
        trained |= set(sides(kept)[0]) - held


def test_a_tag_hides_no_copy_and_no_leak():
    rules = Rules(CleanSettings(), Languages("en", "de"), None)
    pairs = table([("The same", "The same"), ("A dog", "Ein Hund")])
    kept, tally = passes.drop_marked(passes.filter_pairs(pairs, 0, "made", rules, "<bt>"))
    assert sides(kept) == (["<bt> A dog"], ["Ein Hund"]) and counts(tally) == {(0, "copy"): 1}
    assert HeldOut.of(table([("a dog", "Köter")])).repeated_in(kept).all()
