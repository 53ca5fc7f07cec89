import gzip
import os
import subprocess

import pytest

from attnflow import InputError
from attnflow.model.scoring import measure, metric_keys, paper_tokenizer, summary
from attnflow.model.scoring.comet import comet

COMET_MODEL = os.environ.get("ATTNFLOW_TEST_COMET")


def score(hypotheses, references, language=None, paper=False, tokenized=False):
    return summary(measure(metric_keys(paper, tokenized), hypotheses, references, language))


def test_references_nested_the_wrong_way_round_are_refused():
    with pytest.raises(InputError):
        score(["a b c d", "e", "f"], [["a b c d"], ["x"], ["y"]])


@pytest.mark.parametrize(
    ("language", "tokenizer"),
    [
        ("de", "13a"),
        (None, "13a"),
        ("zh-CN", "zh"),
        ("th", "char"),
        ("zho_Hans", "zh"),
        ("cmn", "zh"),
        ("tha", "char"),
    ],
)
def test_the_tokenizer_goes_by_the_target_language(language, tokenizer):
    assert f"|tok:{tokenizer}|" in score(["a"], [["a"]], language)["signature"]


def test_the_papers_bleu_splits_german_compounds_without_overlap():
    tokens = paper_tokenizer("de")("Ein Rich-Text, a-b-c”.")
    assert tokens == 'Ein Rich ##AT##-##AT## Text , a ##AT##-##AT## b-c " .'
    assert paper_tokenizer("fr")("peut-être") == "peut-être"
    assert paper_tokenizer("deu")("a-b") == "a ##AT##-##AT## b"


def test_the_papers_bleu_gives_credit_for_part_of_a_compound():
    output, reference = "Das ist ein alter Rich-Text-Editor.", "Das ist ein alter Rich-Text-Modus."
    scores = score([output], [[reference]], "de", paper=True)
    assert scores["paper_bleu"] > scores["bleu"] + 10


def test_the_tokenized_multi30k_reference_has_the_published_12103_tokens(corpora):
    with gzip.open(corpora / "multi30k/test_2016_flickr.de.gz", "rt") as file:
        lines = file.read().splitlines()
    counts = measure(["tokenized_bleu"], lines, [lines], "de")["tokenized_bleu"].counts
    assert sum(reference_length for _, reference_length, *_ in counts) == 12_103


def test_tokenized_bleu_ignores_case_and_the_style_of_quotes_but_keeps_compounds_whole():
    reference = 'Ein Mann im T-Shirt ruft laut "Hallo" herüber.'
    same = score(
        ["ein mann im t-shirt ruft laut „hallo“ herüber ."], [[reference]], "de", False, True
    )
    assert same["tokenized_bleu"] == pytest.approx(100)
    assert "|case:lc|eff:no|tok:moses-de|" in same["tokenized_bleu_signature"]
    apart = score([reference.replace("-", " - ")], [[reference]], "de", tokenized=True)
    assert apart["tokenized_bleu"] < 70


def test_a_system_does_not_differ_from_itself():
    outputs, references = ["a b c d e", "f g h i"], [["a b c d x", "f g h y"]]
    first, second = (measure(["bleu"], outputs, references)["bleu"] for _ in range(2))
    assert second.p_value(first) == 1


def test_comet_without_its_command_says_how_to_get_it(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="pipx install unbabel-comet"):
        comet("Unbabel/wmt22-comet-da", ["a"], ["b"], ["c"])


@pytest.mark.slow
@pytest.mark.skipif(not COMET_MODEL, reason="needs comet-score, and a model in ATTNFLOW_TEST_COMET")
def test_comet_is_its_commands_system_score_times_100(tmp_path):
    texts = {"-s": ["A dog.", "A cat."], "-t": ["Ein Hund.", "Nein"], "-r": ["Ein Hund.", "Katze"]}
    command = ["comet-score", "--model", COMET_MODEL, "--gpus", "0", "--only_system"]
    for flag, lines in texts.items():
        (tmp_path / flag).write_text("\n".join(lines))
        command += [flag, tmp_path / flag]
    theirs = float(subprocess.check_output(command).split()[-1])
    assert comet(COMET_MODEL, *texts.values()).score == pytest.approx(100 * theirs, abs=0.01)
