"""Paragraphs, placeholders, sampling and ensembles."""

import warnings
from collections import Counter
from dataclasses import replace

import pytest
import tiny
import torch
from torch.testing import assert_close

from attnflow import InputError
from attnflow.data.text.placeholder_syntax import PLACEHOLDER
from attnflow.model.kernels import library
from attnflow.model.prediction import PlaceholderWarning
from attnflow.model.search.batches import BATCH_TOKENS
from attnflow.model.search.searcher import Searcher
from attnflow.model.settings import DecodeSettings
from attnflow.model.tasks import TRANSLATE
from attnflow.model.tokens import Hypothesis
from attnflow.model.translation.translator import Translator
from attnflow.model.vocabulary.tokenizer import load_tokenizer

TEXTS = ["The dog sees the cat.", "Now.", "Although the aunt needs the new shirts, we wait."]


class ScriptedSearcher(Searcher):
    """A search that applies a function to each sentence."""

    max_length = 256

    def __init__(self, function, tokenizer):
        self.function = function
        self.tokenizer = tokenizer

    def search(self, sources, decode, n):
        texts = [self.function(self.tokenizer.decode(each.tolist())) for each in sources]
        return [[Hypothesis(each[:-1].tolist(), -1.0)] for each in self.tokenizer.encode(texts)]


def Scripted(function, target="de", **decode):
    """A translator whose search applies a function to each sentence."""
    tokenizer = load_tokenizer(tiny.pieces())
    searcher = ScriptedSearcher(function, tokenizer)
    model = Translator(TRANSLATE, searcher, tokenizer, DecodeSettings(**decode))
    model.source, model.target = "en-GB", target
    return model


def translator(seed=0, **decode):
    vocabulary = load_tokenizer(tiny.pieces())
    model = tiny.model(vocabulary.vocab_size).eval()
    torch.manual_seed(seed)
    model.embedding.weight.data.normal_()  # sharp enough for a few tokens to matter
    return tiny.translator(
        model, DecodeSettings(**{"max_extra_tokens": 4, "mend_text": False} | decode)
    )


def test_a_paragraph_goes_sentence_by_sentence_unless_told_not_to():
    text, mark = 'Dr. Smith paid 3.50 today. Why? "No," he said.', "[ {} ]".format
    assert Scripted(mark).translate([text, " "]) == [
        '[ Dr. Smith paid 3.50 today. ] [ Why? ] [ "No," he said. ]',
        "",
    ]
    assert Scripted(mark, "zh").translate(["Yes. Not now."]) == ["[ Yes. ][ Not now. ]"]
    assert Scripted(mark, split_sentences=False).translate([text]) == [f"[ {text} ]"]


@pytest.mark.parametrize(
    "span",
    [
        "https://a.example/b?c=1&d=%20",
        "www.example.org/x",
        "me@example.org",
        "{name}",
        "{0}",
        "{}",
        "${HOME}",
        "%{n}",
        "{{count}}",
        "%s",
        "%d",
        "%1$s",
        "%(user)s",
        "%.2f",
        "%@",
        "<b>",
        "</b>",
        "<br/>",
        '<a href="x y">',
        "{{ user.name }}",
        *("__name__", "$1", "$NAME$", "JAVA_HOME", "`ls -l`", "%(count)05d", "%zu", "%%"),
        *("%*d", "%-*s", "%hhu", "%'d", "%L1", "%1$,d", "%(a.b)s", "%Y", "{n: >5}", "{ $name }"),
        *("[b]", "[/b]", "[url=a.org]", "<0>", "</0>", "<input disabled>", "&nbsp;", "&#39;"),
    ],
)
def test_a_placeholder_is_found_whole(span):
    assert PLACEHOLDER.findall(f"See ({span}), and {span}.") == [span, span]


@pytest.mark.parametrize(
    "text", ["www.a.org是我们的网站。", "请访问www.a.org。", "„www.a.org“", "«www.a.org»"]
)
def test_an_address_ends_where_other_text_begins(text):
    assert PLACEHOLDER.findall(text) == ["www.a.org"]


def test_no_sentence_ends_inside_a_placeholder():
    first, second = "See https://a.example/f?Key=1.Two now.", "Hello {user.Name}!"
    assert Scripted("[ {} ]".format).translate([f"{first} {second}"]) == [
        f"[ {first} ] [ {second} ]"
    ]


@pytest.mark.parametrize(
    "text",
    [
        "5% of 10%discount",
        "a < b and c > d",
        "50 % off",
        "{ a b }",
        "$100",
        "5 %-Hürde",
        "5 %iger",
        "_Open",
        "[sic]",
        "R&D; ok",
    ],
)
def test_ordinary_text_holds_none(text):
    assert not PLACEHOLDER.findall(text)


def test_placeholders_come_through_a_model_that_spoils_them():
    texts = ["Hello {name} 12 times at https://a.example/x today", "%s: %d", "Plain words"]
    with warnings.catch_warnings(action="error"):
        assert Scripted(str.upper).translate(texts) == [
            "HELLO {name} 12 TIMES AT https://a.example/x TODAY",
            "%s: %d",
            "PLAIN WORDS",
        ]


def test_one_that_no_search_brings_back_is_put_in_and_reported():
    with pytest.warns(PlaceholderWarning, match="text 2: the model left out %s") as caught:
        assert Scripted(lambda text: "Nein").translate(["Yes", "Yes %s"]) == ["Nein", "Nein %s"]
    assert len(caught) == 1


def test_draws_follow_the_models_odds_at_their_temperature():
    model = translator(temperature=2.0, top_k=4, max_tokens=2)
    (source,) = model.tokenizer.encode(["Now"])
    (drawn,) = model.searcher.search([source], model.decode, 2000)
    with torch.no_grad():
        logits = tiny.logits(model.model, [(source, source[-1:])])[0]
    logits[[*model.tokenizer.reserved(), model.tokenizer.eos_id]] = -torch.inf
    best, counts = logits.topk(4), Counter(each.tokens[0] for each in drawn)
    shares = [counts[token] / 2000 for token in best.indices.tolist()]
    assert sum(shares) == pytest.approx(1)
    assert shares == pytest.approx((best.values / 2).softmax(0).tolist(), abs=0.04)


def test_a_draw_depends_on_the_seed_and_not_on_the_batch():
    model = translator(temperature=3.0)
    together = model.translate(TEXTS)
    assert together == [model.translate([text])[0] for text in TEXTS]
    assert together != model.using(replace(model.decode, seed=2)).translate(TEXTS)


def test_drawing_among_one_token_is_greedy_search():
    assert_close(
        *(
            [best.score for (best,) in translator(**decode).n_best(TEXTS, 1)]
            for decode in ({"temperature": 1.0, "top_k": 1}, {"beam": 1})
        )
    )


@torch.no_grad()
def test_an_ensemble_scores_by_the_mean_of_its_members_probabilities():
    members = translator(0, length_penalty=0), translator(1)
    both = members[0].ensemble(members[1])
    (source,) = both.tokenizer.encode(TEXTS[:1])
    ((best,),) = both.searcher.search([source], both.decode, 1)
    gold = [*best.tokens, both.tokenizer.eos_id]
    mean = sum(tiny.logits(each.model, [(source, gold)]).softmax(1) for each in members) / 2
    assert best.score == pytest.approx(float(mean[range(len(gold)), gold].log().sum()), rel=1e-4)
    members[1].target = "fr"
    with pytest.raises(InputError, match="same direction"):
        members[0].ensemble(members[1])


@pytest.mark.parametrize("beam", [1, 5])
def test_the_search_finds_the_same_with_and_without_kernels(beam, monkeypatch):
    found = []
    for enabled in (True, False):
        monkeypatch.setattr(library, "enabled", enabled)
        model = translator(beam=beam, max_extra_tokens=30)
        found.append(model.searcher.search(model.tokenizer.encode(TEXTS), model.decode, beam))
    found = [[[each[:2] for each in best] for best in search] for search in found]
    assert_close(*found, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("in_c", [True, False])
def test_batches_side_by_side_give_the_same_and_leave_the_threads_as_they_were(in_c, monkeypatch):
    monkeypatch.setattr(library, "enabled", in_c)
    model, before = translator(), torch.get_num_threads()
    together = model.translate(TEXTS)
    monkeypatch.setitem(BATCH_TOKENS, "cpu", 1)
    torch.set_num_threads(2)
    try:
        assert (model.translate(TEXTS), torch.get_num_threads()) == (together, 2)
    finally:
        torch.set_num_threads(before)
