import gzip

import pytest

from attnflow import InputError
from attnflow.model.scoring import paper_tokenizer, score


def test_references_nested_the_wrong_way_round_are_refused():
    with pytest.raises(InputError):
        score(["a b c d", "e", "f"], [["a b c d"], ["x"], ["y"]])


@pytest.mark.parametrize(
    ("language", "tokenizer"), [("de", "13a"), (None, "13a"), ("zh-CN", "zh"), ("th", "char")]
)
def test_the_tokenizer_goes_by_the_target_language(language, tokenizer):
    assert f"|tok:{tokenizer}|" in score(["a"], [["a"]], language)["signature"]


def test_the_papers_bleu_splits_german_compounds_without_overlap():
    tokens = paper_tokenizer("de")("Ein Rich-Text, a-b-c”.")
    assert tokens == 'Ein Rich ##AT##-##AT## Text , a ##AT##-##AT## b-c " .'
    assert paper_tokenizer("fr")("peut-être") == "peut-être"


def test_the_papers_bleu_gives_credit_for_part_of_a_compound():
    output, reference = "Das ist ein alter Rich-Text-Editor.", "Das ist ein alter Rich-Text-Modus."
    scores = score([output], [[reference]], "de", paper=True)
    assert scores["paper_bleu"] > scores["bleu"] + 10


def test_moses_tokens_of_the_multi30k_reference_number_as_published(corpora):
    with gzip.open(corpora / "multi30k/test_2016_flickr.de.gz", "rt") as lines:
        split = paper_tokenizer("de")
        joined = [split(line.lower()).replace(" ##AT##-##AT## ", "-") for line in lines]
    assert sum(len(line.split()) for line in joined) == pytest.approx(12_103, abs=5)
