import gzip
import hashlib

import pyarrow as pa
import pytest

from attnflow import InputError
from attnflow.data.cleaning import filtering as passes
from attnflow.data.cleaning import trained_on
from attnflow.data.cleaning.dropped import tally_of
from attnflow.data.cleaning.held_out import HeldOut, draw_held_out, with_fingerprints
from attnflow.data.cleaning.rules import Rules
from attnflow.data.cleaning.text import fingerprint, leak_keys
from attnflow.data.cleaning.user_code import UserCode
from attnflow.data.readers import Pair
from attnflow.data.settings import CleanSettings
from attnflow.data.shards import sides, table_of
from attnflow.data.source import Languages
from attnflow.data.text.normalization import tidy

EN_DE = Languages("en", "de")


def table(pairs):
    return table_of(Pair(*pair, line) for line, pair in enumerate(pairs, start=1))


def marked(pairs, part=0, user_filter=None, **changes):
    rules = Rules(CleanSettings(**changes), EN_DE, user_filter)
    rows = passes.without_steps(table(pairs))
    rows = rows.append_column("part", pa.repeat(part, len(rows)))
    return passes.filter_pairs(rows, "corpus.tsv", rules)


def filtered(pairs, part=0, user_filter=None, **changes):
    kept, dropped = passes.split_marked(marked(pairs, part, user_filter, **changes))
    return kept, tally_of(dropped)


def drawn(pairs, name, size):
    return draw_held_out(with_fingerprints(filtered(pairs)[0]), name, size)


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
    user_filter = UserCode("clean.filter", "mine.py", "keep", code)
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
        passes.split_marked(each)[0]
        for each in deduplicated([numbered(300), numbered(300, start=200)])
    ]
    parts = pa.concat_tables(shards)["part"].to_pylist()
    assert (parts.count(0), parts.count(1)) == (300, 200)  # the first source keeps the shared ones
    assert all(set(shard["part"].to_pylist()[:20]) == {0, 1} for shard in shards)


@pytest.mark.parametrize("drop", [True, False])
def test_training_pairs_that_repeat_a_test_sentence_are_found_by_content(drop):
    test = table([("Sentence 1.", "Eins."), ("sentence  2 .", "Zwei."), ("Three.", "Satz 3.")])
    shards = deduplicated([numbered(50)], {"news": HeldOut.given([test], EN_DE)}, drop_leaks=drop)
    assert sum(sum(each["repeats news"].to_pylist()) for each in shards) == 3
    assert sum(each["rule"].null_count for each in shards) == (47 if drop else 50)


def test_a_set_is_split_off_by_source_sentence():
    pairs = [(source, f"{target} {n}") for source, target in numbered(400) for n in "ab"]
    sets = {name: drawn(pairs, name, 10) for name in ("valid", "test")}
    shards = deduplicated(
        [pairs], {name: HeldOut.split_off([rows]) for name, rows in sets.items()}, drop_leaks=False
    )
    trained = {source for shard in shards for source in sides(passes.split_marked(shard)[0])[0]}
    valid, test = (set(sides(rows)[0]) for rows in sets.values())
    assert (len(valid), len(test), len(trained), len(valid | test | trained)) == (10, 10, 380, 400)


def test_a_growing_corpus_never_moves_a_trained_sentence_into_a_set():
    trained = set()
    for size in (20, 21, 50, 200, 1000, 3000):
        kept = filtered(numbered(size))[0]
        held = {
            text for name in ("valid", "test") for text in sides(drawn(numbered(size), name, 25))[0]
        }
        assert held and not held & trained
        trained |= set(sides(kept)[0]) - held


def test_a_tag_hides_no_copy_and_no_leak():
    rows = marked([("The same", "The same"), ("A dog", "Ein Hund")])
    kept, dropped = passes.split_marked(passes.with_tag(rows, "<bt>"))
    assert sides(kept) == (["<bt> A dog"], ["Ein Hund"])
    assert dropped["rule"].to_pylist() == ["copy"]
    assert HeldOut.given([table([("a dog", "Köter")])], EN_DE).repeated_in(kept).all()


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ('He doesn\'t say "no".', "- he doesn\u2019t say \u201cno\u201d", True),
        ("A well-known singer, too!", "A well known singer too\u2026", True),
        ("It`s here", "It\u00b4s he\u00adre.", True),
        ("今日は、晴れです。", "「今日は晴れです」", True),
        ("هل أنت هنا؟", "هل أنت هنا", True),
        ("Take 1,000 mg.", "Take 1.000 mg", True),
        ("Take 1.5 mg.", "Take 15 mg.", False),
        ("It rose by 5%.", "It rose by 5.", False),
        ("The last bus left.", "The first bus left.", False),
        ("काम", "कम", False),
        ("...", "?!", False),
    ],
)
def test_a_leak_is_found_whatever_its_punctuation(one, other, is_same):
    keys = leak_keys([one, "", "a\0b", other])
    assert (keys[0] == keys[3]) == is_same


def test_the_hashes_that_stored_models_and_sets_rest_on_stay():
    def blake(text):
        return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())

    assert leak_keys(["Größe: 1,5 m!"])[0] == blake("grösse1.5m")
    assert fingerprint("Größe: 1,5 m!") == blake("grösse:1,5m!")


@pytest.mark.parametrize(
    ("side", "rule"),
    [
        *[(side, "filler") for side in ("<range>", "...", "…", "—", "@@", "???", "* * *", "===")],
        *[(side, "filler") for side in ("#N/A", "#REF!", "#DIV/0!", "#NAME?", "#NV", "#ЗНАЧ!")],
        *[(side, "filler") for side in ("#¡VALOR!", "Err:502", "#####")],
        ("Die T\ufffdr", "garbled"),
        *[(side, None) for side in ("NA", "null", "k. A.", "%", "€", "42", "#Tür", "<b>Tür</b>")],
        *[(side, None) for side in ("Es zeigt #N/A.", "Nun ...", "👍")],
    ],
)
def test_a_filler_or_a_lost_letter_is_dropped_on_either_side(side, rule):
    rules = marked([("The (red) door", side), (side, "The (red) door")])["rule"]
    assert rules.to_pylist() == [rule, rule]


@pytest.mark.parametrize(
    "pair", [("<none>", "(keine)"), ("#VALUE!", "#WERT!"), ("...", "?"), ("A \ufffd", "Ein \ufffd")]
)
def test_a_marker_beside_its_like_is_a_translation(pair):
    assert sides(filtered([pair])[0]) == ([pair[0]], [pair[1]])


@pytest.mark.parametrize("answer", ["(source, target)", "None", "source", "1"])
def test_a_filter_must_return_a_truth_value(answer):
    code = f"def keep(source, target): return {answer}".encode()
    with pytest.raises(InputError, match=r"corpus\.tsv:1: clean\.filter returned .*True or False"):
        filtered(numbered(2), user_filter=UserCode("clean.filter", "mine.py", "keep", code))


def test_a_union_of_keys_in_many_ranges_equals_that_in_one(tmp_path, monkeypatch):
    keys = leak_keys([f"word {number}" for number in range(900)])
    paths = [tmp_path / name for name in "abc"]
    for path, some in zip(paths, [keys[:600], keys[300:], keys[:0]], strict=True):
        path.write_bytes(trained_on.as_bytes(some))
    monkeypatch.setattr(trained_on, "KEYS_AT_ONCE", 100)
    with (tmp_path / "union").open("wb") as output:
        trained_on.write_union(paths, output)
    assert trained_on.open_keys(tmp_path / "union").tolist() == sorted(keys.tolist())
