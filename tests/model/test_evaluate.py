"""The one `evaluate`, and what a new metric gets from being a `Metric`."""

import pytest
import tiny

from attnflow.model.metrics import METRICS, measure, summary
from attnflow.model.metrics.base import RatioMetric, Statistics
from attnflow.model.prediction import LONG_INPUT
from attnflow.model.settings import DecodeSettings
from attnflow.model.tasks import TRANSLATE, scores
from attnflow.model.vocabulary.tokenizer import load_tokenizer


class LengthRatio(RatioMetric):
    def statistics(self, outputs):
        pairs = zip(outputs.hypotheses, outputs.sources or outputs.references[0], strict=True)
        return Statistics([[len(answer), len(given)] for answer, given in pairs], "nrefs:1|chars")


@pytest.fixture
def translator():
    tokenizer = load_tokenizer(tiny.pieces())
    network = tiny.model(tokenizer.vocab_size, max_length=24).eval()
    decode = DecodeSettings(beam=1, max_extra_tokens=1)
    return TRANSLATE.predictor(TRANSLATE, network, tokenizer, decode)


@pytest.fixture
def length_ratio(monkeypatch):
    monkeypatch.setitem(METRICS, "length", LengthRatio("length", "Length ratio"))


def test_a_new_metric_gets_a_score_an_interval_and_a_paired_test(length_ratio):
    references = [["abcd"] * 40]
    baseline = measure(["length"], ["ab", "abcd"] * 20, references)
    longer = summary(measure(["length"], ["abcdabcd"] * 40, references), baseline)
    assert baseline["length"].score == 0.75 and baseline["length"].by_sentence()[:2] == [0.5, 1]
    assert 0 < summary(baseline)["length_ci"] < 0.25
    assert (longer["length"], longer["length_ci"], longer["length_p"]) == (2, 0, 1 / 1001)
    assert longer["length_signature"] == "nrefs:1|chars"


@pytest.mark.filterwarnings("error::attnflow.model.prediction.TextWarning")
def test_each_problem_stays_with_its_text_across_batches(translator, length_ratio, monkeypatch):
    monkeypatch.setattr(scores, "BATCH_SENTENCES", 2)
    sources = ["The dog.", "A cat.", "The bird.", "the dog sees " * 12, "A dog."]
    result = scores.evaluate(translator, sources, [sources], ["chrf", "length"], "de")
    is_long = [any(p.kind == LONG_INPUT for p in problems) for problems in result.problems]
    assert is_long == [False, False, False, True, False]
    assert result.measurements["chrf"] == measure(["chrf"], result.answers, [sources], "de")["chrf"]
    assert result.measurements["length"].score == len("".join(result.answers)) / len(
        "".join(sources)
    )
