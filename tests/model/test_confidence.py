"""The evidence that a search leaves, and the confidence that is fitted to it."""

import math
from dataclasses import replace

import numpy as np
import pytest
import tiny
from test_texts import TEXTS, Scripted, translator

import attnflow
from attnflow import InputError
from attnflow.model import confidence
from attnflow.model.confidence import ConfidenceFit, Regression, evidence_of
from attnflow.model.export.export import export
from attnflow.model.export.formats import Export
from attnflow.model.search.networks import NetworkSearcher
from attnflow.model.settings import DecodeSettings
from attnflow.model.tokens import Hypothesis
from attnflow.pipelines.reports.confidence import worst_found


def constant(name, value):
    """A regression that needs this evidence, and always gives this confidence."""
    return Regression(math.log(value / (1 - value)), {name: 0.0}, {})


FIT = ConfidenceFit((constant("pair_probability", 0.75), constant("mean_log_p", 0.25)))


def made_up(count, seed=0):
    """Lines of one sentence each, whose chrF follows a known formula."""
    random = np.random.default_rng(seed)
    lines, chrf = [], []
    for _ in range(count):
        length = int(random.integers(5, 30))
        log_probs = (-random.exponential(random.uniform(0.1, 1.5), length + 1)).tolist()
        best = Hypothesis([0] * length, sum(log_probs), "end", log_probs)
        source = int(length * random.uniform(0.7, 1.3))
        evidence = evidence_of(
            best, ["abc"] * length, source, DecodeSettings(length_penalty=0), False
        )
        ratio = evidence["log_characters"] - evidence["log_source_tokens"]
        lines.append([evidence])
        chrf.append(100 / (1 + math.exp(-(3 * evidence["pair_probability"] + 2 * ratio - 3))))
    return lines, chrf


@pytest.mark.parametrize("search", [None, NetworkSearcher.search], ids=["usual", "plain"])
def test_beam_search_gives_each_token_the_probability_that_scoring_it_does(search):
    model = translator(beam=3)
    searcher, sources = model.searcher, model.tokenizer.encode(TEXTS)
    n_best = (search or type(searcher).search)(searcher, sources, model.decode, 3)
    for source, hypotheses in zip(sources, n_best, strict=True):
        targets = [np.array([*each.tokens, model.tokenizer.eos_id]) for each in hypotheses]
        scored = searcher.log_probs([source] * len(targets), targets)
        for hypothesis, expected in zip(hypotheses, scored, strict=True):
            assert hypothesis.log_probs == pytest.approx(expected, abs=2e-3)


def test_the_evidence_on_a_hypothesis():
    best = Hypothesis([7, 8], -3.0, "end", [-1.0, -2.0, 0.0])
    assert evidence_of(
        best, ["▁the", "y"], 5, DecodeSettings(length_penalty=0), False
    ) == pytest.approx(
        {
            "mean_log_p": -1,
            "log_p_by_character": -6 / 6,
            "pair_probability": (math.exp(-3) + math.exp(-2)) / 2,
            "log_source_tokens": math.log(5),
            "log_tokens": math.log(3),
            "log_characters": math.log(6),
            "failed_checks": 0,
        }
    )


def test_a_fit_predicts_the_chrf_of_unseen_lines_and_ranks_them_better_than_their_probability():
    fit = ConfidenceFit.of(*made_up(1000))
    lines, chrf = made_up(300, seed=1)
    predicted = [fit(evidence) for (evidence,) in lines]
    assert 100 * np.array(predicted) == pytest.approx(chrf, abs=4)
    bare = [evidence["mean_log_p"] for (evidence,) in lines]
    assert worst_found(predicted, chrf) > 0.9 > worst_found(bare, chrf)
    assert ConfidenceFit.from_json(fit.to_json()) == fit


def test_a_length_that_the_fit_never_saw_counts_as_the_nearest_that_it_did():
    lines, chrf = made_up(200)
    fit = ConfidenceFit.of(lines, chrf)
    longest = max(evidence["log_characters"] for (evidence,) in lines)
    at_most, beyond = ({**lines[0][0], "log_characters": each} for each in (longest, longest + 3))
    assert fit(beyond) == fit(at_most)


def test_there_is_no_fit_on_too_few_lines_or_on_scores_that_the_evidence_cannot_predict():
    lines, chrf = made_up(200)
    few = confidence.FEWEST_SENTENCES - 1
    assert ConfidenceFit.of(lines[:few], chrf[:few]) is None
    assert ConfidenceFit.of(lines, [100.0] * 200) is None
    assert ConfidenceFit.of(lines, [0.0, 100.0] * 100) is None
    assert ConfidenceFit.of([[{**each, "mean_log_p": math.nan}] for (each,) in lines], chrf) is None


def test_a_search_without_token_probabilities_uses_the_second_regression_and_problems_halve_it():
    model = Scripted(lambda text: "Nein")
    model.confidence_fit = FIT
    results = model.translate(["Yes", "Yes %s", "123"], details=True)
    assert [each.confidence for each in results] == pytest.approx([0.25, 0.125, 1])
    assert [each.grounds.evidence[0]["failed_checks"] for each in results[:2]] == [0, 1]


def test_the_fit_travels_with_the_folder_and_its_export_but_not_into_an_ensemble(tmp_path):
    def confidence_of(*models):
        (result,) = attnflow.load(list(models)).translate(["Now."], details=True, beam=1)
        return result.confidence * 2**result.grounds.problem_kinds

    folder = tiny.folder(decode=DecodeSettings(max_extra_tokens=2, mend_text=False))
    folder.save(bare := tmp_path / "bare")
    replace(folder, confidence_fit=FIT).save(fitted := tmp_path / "fitted")
    assert (bare / "config.json").read_bytes() == (fitted / "config.json").read_bytes()
    assert confidence_of(fitted) == pytest.approx(0.75)
    assert 0 < confidence_of(bare) == pytest.approx(confidence_of(fitted, fitted), rel=1e-3)

    (fitted / "confidence.json").write_text('{"regressions": [{"weights": 1}]}')
    with pytest.raises(InputError, match=r"fitted: confidence\.json is damaged"):
        attnflow.load(fitted)
    pytest.importorskip("ctranslate2")
    export(replace(folder, confidence_fit=FIT), Export("ctranslate2"), tmp_path / "fast")
    assert confidence_of(tmp_path / "fast") == pytest.approx(0.25)


def test_the_share_of_the_worst_fifth_that_is_found():
    chrf = list(range(10))
    assert worst_found(chrf, chrf) == 1 and worst_found(chrf[::-1], chrf) == 0
    assert worst_found([0, 9, 1, *[5] * 7], chrf) == 0.5
    assert worst_found(chrf, [50] * 10) == pytest.approx(0.2)  # A tie is no finding.
