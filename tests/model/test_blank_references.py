"""A blank line is no reference where another file has one. sacreBLEU's library is the oracle."""

import json

import pytest
from sacrebleu.metrics import BLEU, CHRF, TER
from sacrebleu.significance import PairedTest

from attnflow.data.shards import as_references
from attnflow.data.source import Languages
from attnflow.model.metrics import measure, pooled, summary
from attnflow.pipelines.reports.scored import ScoredSet

FIRST = [f"Der Hund {n} läuft am Morgen schnell über die grüne Wiese am Fluss ." for n in range(8)]
SHORT = [" ".join(text.split()[: 4 + n % 3]) for n, text in enumerate(FIRST)]
SECOND = ["", " ", "\t", "", "Ein Hund 4 rennt über das Gras .", "", "Der Hund 6 läuft los .", ""]
ORACLES = {"bleu": BLEU, "chrf": CHRF, "chrfpp": lambda: CHRF(word_order=2), "ter": TER}


def missing_as_none(*references):
    return [[text if text.strip() else None for text in each] for each in references]


@pytest.mark.parametrize("key", ORACLES)
@pytest.mark.parametrize("references", [[FIRST, SECOND], [SECOND, FIRST]])
def test_score_interval_and_signature_are_those_of_sacrebleu_without_the_blanks(key, references):
    oracle = ORACLES[key]()
    streams = missing_as_none(*references)
    score = oracle.corpus_score(SHORT, streams).score
    _, results = PairedTest([("a", SHORT), ("b", FIRST)], {key: oracle}, streams, "bs", 1000)()
    resampled = next(each for name, each in results.items() if name != "System")[0]
    found = summary(measure([key], SHORT, references, "de"))
    assert (found[key], found[f"{key}_ci"]) == pytest.approx((score, resampled.ci), abs=1e-3)
    assert measure([key], SHORT, references, "de")[key].signature.startswith("nrefs:var|")


@pytest.mark.parametrize("key", [*ORACLES, "paper_bleu", "tokenized_bleu", "rouge1"])
def test_a_wholly_blank_reference_changes_nothing(key):
    assert measure([key], SHORT, [FIRST, [""] * 8], "de") == measure([key], SHORT, [FIRST], "de")


def test_a_line_without_any_reference_is_scored_as_with_one_blank_file():
    first = ["", *FIRST[1:]]
    both = measure(["bleu"], SHORT, [first, [""] * 8], "de")
    assert both["bleu"].score == BLEU().corpus_score(SHORT, [first]).score


def test_batches_with_and_without_blanks_give_the_measurement_of_the_whole():
    batches = [slice(0, 4), slice(4, 5), slice(5, 8)]
    parts = [measure(ORACLES, SHORT[each], [FIRST[each], SECOND[each]], "de") for each in batches]
    assert pooled(parts, ORACLES) == measure(ORACLES, SHORT, [FIRST, SECOND], "de")


def test_a_text_with_fewer_targets_than_another_does_not_count_its_first_twice():
    references = as_references(["a b c d e f\na b", "g h\ng h i\ng h i j"])
    streams = [["a b c d e f", "g h"], ["a b", "g h i"], [None, "g h i j"]]
    found = measure(["ter"], ["a", "g"], references, "de")["ter"].score
    assert found == pytest.approx(TER().corpus_score(["a", "g"], streams).score)


def test_the_score_command_skips_blank_lines(command, tmp_path):
    for name, texts in {"out": SHORT, "first": FIRST, "second": SECOND}.items():
        (tmp_path / name).write_text("".join(f"{text}\n" for text in texts))
    printed = command("score", "out", "--ref", "first", "--ref", "second", "--json").out
    (system,) = json.loads(printed)["systems"]
    expected = BLEU().corpus_score(SHORT, missing_as_none(FIRST, SECOND)).score
    assert system["bleu"] == pytest.approx(expected) and expected < 50


def test_a_stored_run_that_counted_blanks_as_text_is_compared_without_them():
    languages = Languages("en", "de")
    wrong = measure(["bleu"], SHORT, [FIRST, [text.strip() or "x" for text in SECOND]], "de")
    files = ScoredSet(FIRST, [FIRST, SECOND], SHORT, wrong).files("test", languages)

    def read(name):
        if name not in files:
            raise FileNotFoundError(name)
        return files[name].encode()

    stored = ScoredSet.read(read, "test", languages, summary(wrong))
    assert stored.measurements == measure(["bleu"], SHORT, [FIRST, SECOND], "de") != wrong
