import math
from dataclasses import replace

import numpy as np
import pytest
import tasks
import tiny
import torch
from rouge_score.rouge_scorer import RougeScorer
from sklearn.metrics import accuracy_score, f1_score

from attnflow import InputError
from attnflow.model.backends.loading import open_model
from attnflow.model.metrics import measure
from attnflow.model.prediction import LongInputWarning
from attnflow.model.search.sampling import continuation, draw
from attnflow.model.settings import DecodeSettings
from attnflow.model.tasks.scores import evaluate, metrics_for


def opened(name, **decode):
    folder = tasks.trained(name)
    return open_model(folder, replace(folder.task.default_decode, **decode), "cpu")


def test_the_cache_gives_what_reading_the_window_afresh_gives_also_past_its_end():
    model, seen = opened("language_model", temperature=5.0, max_tokens=130), [5, 6, 7, 8, 9]
    eos_id = model.tokenizer.eos_id
    drawn = list(continuation(model.model, seen, eos_id, model.reserved, model.decode, 0))
    for token, cached in drawn:
        seen = seen[-36:] if len(seen) > 48 else seen
        (logits,) = model.logits([(np.array(seen[:1]), np.array([*seen[1:], 0]))])
        assert cached == pytest.approx(float(logits[-1].log_softmax(0)[token]), abs=1e-4)
        seen = [*seen, token]
    assert len(drawn) > 60


def test_a_stream_is_the_generated_text_and_the_seed_decides_it():
    model = opened("language_model", max_tokens=12)
    assert ["".join(model.stream("The")), "".join(model.stream())] == model.generate(["The", ""])
    texts = {opened("language_model", seed=seed).generate(["The"])[0] for seed in range(5)}
    assert len(texts) > 3
    narrow = ({"temperature": 0}, {"top_k": 1}, {"top_p": 1e-6}, {"temperature": 1e-40})
    assert len({opened("language_model", **each).generate(["The"])[0] for each in narrow}) == 1


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, [1, 4, 2, 3]),
        ({"temperature": 0.5}, [1, 16, 4, 9]),
        ({"top_k": 3}, [0, 4, 2, 3]),
        ({"top_p": 0.6}, [0, 4, 0, 3]),
    ],
)
def test_draws_have_the_odds_that_the_settings_leave(settings, weights):
    log_p, dice = torch.tensor([0.1, 0.4, 0.2, 0.3]).log(), (np.arange(1000)[:, None] + 0.5) / 1000
    tokens = draw(log_p.expand(1000, 4), DecodeSettings(**{"temperature": 1, **settings}), dice)
    shares = tokens[:, 0].bincount(minlength=4) / 1000
    assert shares.tolist() == pytest.approx(np.array(weights) / sum(weights), abs=0.002)


def test_a_language_models_scores_follow_from_its_summed_loss():
    model, documents = opened("language_model"), ["The dog sleeps.\n\nA cat, größer.", "A bird."]
    answers, found, *_ = evaluate(model, documents, [["", ""]], metrics_for(model.task))
    examples, _ = model.examples.held_out(documents, ["", ""])
    total, tokens = (
        tiny.loss(model.model, examples, 0.0).item(),
        sum(len(target) for _, target in examples),
    )
    size = sum(len(each.encode()) + 1 for each in documents)
    expected = total / tokens, math.exp(total / tokens), total / math.log(2) / size
    scores = [found[key].score for key in ("loss", "perplexity", "bits_per_byte")]
    assert scores == pytest.approx(expected, rel=1e-4) and len(answers) == 4


def test_a_classifier_learns_gives_probabilities_and_says_what_it_cut():
    model, (texts, labels) = opened("classify"), tasks.corpus(tasks.TASKS["classify"], "test")
    assert accuracy_score(labels, model.classify(texts)) > 0.8
    (ranked,) = model.n_best(texts[:1], 5)
    assert sum(each.score for each in ranked) == pytest.approx(1) and len(ranked) == 2
    with pytest.warns(LongInputWarning, match="text 2: .* only the first 48"):
        assert model.classify([" ", "The dog " * 99])[0] == ""


@pytest.mark.parametrize("name", ["masked_lm", "spans"])
def test_filling_changes_the_masks_alone(name):
    model = opened(name)
    filled, plain = model.fill(["The <mask> sees the <mask>, Zoë.", "No mask here."])
    assert filled.startswith("The") and " sees the" in filled and filled.endswith(", Zoë.")
    assert plain == "No mask here."
    with pytest.raises(InputError, match="the model reads 48"):
        model.fill(["The dog " * 99])


def test_a_model_of_another_task_names_its_command():
    with pytest.raises(
        InputError, match=r"is a classifier, and cannot translate. Use: attnflow cl"
    ):
        tasks.TASKS["classify"].require("translate")


def test_accuracy_and_macro_f1_are_scikit_learns():
    random = np.random.default_rng(0)
    right, given = (random.choice(list(labels), 200).tolist() for labels in ("aabcd", "abcce"))
    found = measure(["accuracy", "macro_f1"], given, [right])
    assert found["accuracy"].score == pytest.approx(accuracy_score(right, given))
    assert found["macro_f1"].score == pytest.approx(f1_score(right, given, average="macro"))


def test_rouge_is_the_librarys_on_english_and_works_in_other_scripts():
    answer, references = "Models' learning of 3-D scenes", ["A model learns 3D scenes", "Scenes."]
    keys = ["rouge1", "rouge2", "rougeL"]
    theirs = RougeScorer(keys, use_stemmer=True).score_multi(references, answer)
    ours = measure(keys, [answer], [[each] for each in references])
    assert [ours[k].score for k in keys] == pytest.approx([100 * theirs[k].fmeasure for k in keys])
    for answer, reference in [
        ("Кот спит", "кот ест"),
        ("猫睡", "猫吃"),
        ("कुत्ता सोता", "कुत्ता खाता"),
    ]:
        assert measure(["rouge1"], [answer], [[reference]])["rouge1"].score == 50
