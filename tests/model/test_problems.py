"""Results that carry their confidence and their problems, in Python and from the command."""

import json
import math
import warnings

import numpy as np
import pytest
import tasks
from test_texts import Scripted, translator

from attnflow.model.prediction import LongInputWarning, PlaceholderWarning, Problem
from attnflow.model.settings import DecodeSettings

GUESS = Problem("guessed_placeholder", "the model left out %s, whose place is a guess")


def test_each_translation_has_its_own_problems_and_details_issue_no_warning():
    model = Scripted(lambda text: "Nein")
    with warnings.catch_warnings(action="error"):
        sound, guessed, lacking = model.translate(["Yes", "Yes %s", "Yes 12"], details=True)
    assert (sound.text, sound.problems) == ("Nein", [])
    assert (guessed.text, guessed.problems) == ("Nein %s", [GUESS])
    assert [problem.kind for problem in lacking.problems] == ["guessed_placeholder"]
    assert guessed.confidence == pytest.approx(sound.confidence / 2)


def test_without_details_the_same_problems_are_warnings():
    with pytest.warns(PlaceholderWarning) as caught:
        Scripted(lambda text: "Nein").n_best(["Yes", "Yes %s"], 2)
    assert [(each.message.number, each.message.cause) for each in caught] == [(2, GUESS.message)]


def test_confidence_is_the_mean_probability_of_the_tokens_of_the_least_sure_sentence():
    model = translator(beam=1)
    sentences = ["The dog sees the cat.", "Now we wait."]
    sources = model.tokenizer.encode(sentences)
    means = []
    for source, (best,) in zip(
        sources, model.searcher.search(sources, model.decode, 1), strict=True
    ):
        target = np.array([*best.tokens, model.tokenizer.eos_id])
        (log_p,) = model.searcher.log_probs([source], [target])
        means.append(math.exp(sum(log_p) / len(log_p)))
    both, blank = model.translate([" ".join(sentences), ""], details=True)
    lowered = min(means) * 0.5 ** len({problem.kind for problem in both.problems})
    assert both.confidence == pytest.approx(lowered, rel=1e-3)
    assert (blank.text, blank.confidence, blank.problems) == ("", 1.0, [])


@pytest.mark.parametrize("name", ["classify", "summarize"])
def test_other_tasks_report_a_text_that_was_cut(name):
    task = tasks.TASKS[name]
    decode = DecodeSettings(beam=1, max_tokens=3)
    model = task.predictor(task, tasks.network(task).eval(), tasks.vocabulary(), decode)
    texts = ["The dog waits.", "The dog sees the cat. " * 20]
    with warnings.catch_warnings(action="error"):
        short, long = getattr(model, name)(texts, details=True)
    assert (short.problems, [problem.kind for problem in long.problems]) == ([], ["long_input"])
    with pytest.warns(LongInputWarning, match="text 2: .* reads only the first 48"):
        assert model.predict(texts) == [short.text, long.text]


@pytest.mark.parametrize("name", ["classify", "masked_lm"])
def test_a_confidence_is_the_best_answers_probability(name):
    task = tasks.TASKS[name]
    model = task.predictor(task, tasks.network(task).eval(), tasks.vocabulary(), DecodeSettings())
    (result,) = model.predict(["The <mask> waits."], details=True)
    assert result.confidence == model.n_best(["The <mask> waits."], 1)[0][0].score


def test_json_gives_one_object_for_each_line(command, monkeypatch):
    monkeypatch.setattr("attnflow.pipelines.cli.models._load", lambda _: Scripted(lambda _: "Nein"))
    output = command("translate", "model", "--json", stdin=b"Yes\n\nYes %s\n")
    sound, blank, guessed = map(json.loads, output.out.splitlines())
    assert sound.keys() == {"text", "confidence", "problems"} and 0 < sound["confidence"] < 1
    assert blank == {"text": "", "confidence": 1.0, "problems": []}
    assert (guessed["text"], guessed["problems"]) == ("Nein %s", [GUESS._asdict()])
    assert f"standard input:3: {GUESS.message}." in " ".join(output.err.split())
    assert "not both" in command("translate", "model", "--json", "--n-best", 2, status=2).err
