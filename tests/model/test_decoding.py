import itertools

import numpy as np
import pytest
import tiny
import torch
from torch.testing import assert_close

from attnflow import InputError
from attnflow.model.backends.loading import open_folder, open_model
from attnflow.model.prediction import LongInputWarning
from attnflow.model.search.beam import Rules, beam_search
from attnflow.model.search.lengths import LengthLimit
from attnflow.model.settings import DecodeSettings

CPU, END = torch.device("cpu"), tiny.END


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def rules(blank=()):
    return Rules.of(END, [0, 1], [END, *blank], CPU)


def limits(*lengths):
    return [LengthLimit(length, length) for length in lengths]


def log_p(model, source, target):
    """Each position's distribution, by the path that training takes."""
    return tiny.logits(model, [(source, np.array([*target, END]))]).log_softmax(1)


class Uncached:
    """Runs the whole model on every prefix at every step."""

    def __init__(self, model, sources):
        self.model, self.sources = model, sources

    def step(self, prefixes):
        # The first token of each prefix is the start, which the model adds by itself.
        rows = zip(self.sources, prefixes[:, :, 1:].tolist(), strict=True)
        last = [[log_p(self.model, source, each)[-1] for each in row] for source, row in rows]
        return torch.stack([torch.stack(row) for row in last])

    def reorder(self, sentences, hypotheses):
        self.sources = [self.sources[index] for index in sentences.tolist()]


@pytest.mark.parametrize(
    "changes",
    [{}, {"norm": "pre", "positions": "learned", "d_k": 3}, *tiny.SWAPPED.values()],
    ids=["post", "pre", *tiny.SWAPPED],
)
@pytest.mark.parametrize("beam", [1, 3])
def test_cached_decoding_equals_uncached(beam, changes):
    model = tiny.model(dtype=torch.float64, **changes).eval()
    sources = [source for source, _ in tiny.examples((3, 1), (8, 1), (5, 1))]
    found = [
        beam_search(decoder, limits(4, 9, 6), rules(), DecodeSettings(beam=beam), beam)
        for decoder in (model.start_decoding(sources), Uncached(model, sources))
    ]
    assert [len(best) for best in found[0]] == [beam] * 3
    assert_close(*([[each[:2] for each in best] for best in search] for search in found))


@pytest.mark.parametrize(
    ("form", "penalty"), [("gnmt", lambda n: ((5 + n) / 6) ** 0.8), ("fairseq", lambda n: n**0.8)]
)
def test_a_wide_beam_equals_exhaustive_search(form, penalty):
    model, source = tiny.model(6, torch.float64).eval(), np.array([3, 5, 4, END])

    def score(target):
        chosen = log_p(model, source, target)[range(len(target) + 1), [*target, END]]
        return float(chosen.sum()) / penalty(len(target) + 1)

    everything = [list(t) for n in range(1, 5) for t in itertools.product([3, 4, 5], repeat=n)]
    expected = sorted(everything, key=score, reverse=True)[:10]
    settings = DecodeSettings(beam=200, length_penalty=0.8, penalty_form=form)
    (found,) = beam_search(model.start_decoding([source]), limits(5), rules(), settings, n_best=10)
    assert [each.tokens for each in found] == expected
    assert [each.score for each in found] == pytest.approx(list(map(score, expected)))


class Taciturn:
    """Likes the end token best, and a lone space (3) next."""

    def step(self, prefixes):
        return torch.tensor([-9, -9, -0.1, -1.0, -8.0]).repeat(*prefixes.shape[:2], 1)

    def reorder(self, sentences, hypotheses):
        pass


@pytest.mark.parametrize("beam", [1, 4])
def test_an_empty_translation_never_wins(beam):
    ((best,),) = beam_search(Taciturn(), limits(9), rules(blank=[3]), DecodeSettings(beam=beam))
    assert 4 in best.tokens


@pytest.fixture
def translator():
    return tiny.translator(tiny.model(400, max_length=128), DecodeSettings(max_extra_tokens=5))


def test_a_sentences_result_does_not_depend_on_its_batch(translator):
    texts = ["the", " ".join(["the"] * 60)]
    alone = [translator.translate([text])[0] for text in texts]
    assert translator.translate(texts) == alone == translator.translate(texts[::-1])[::-1]
    assert len(alone[0]) * 5 < len(alone[1])  # untrained, each runs to a limit of its own


def test_blank_lines_stay_blank(translator):
    outputs = translator.translate(["Hello", "", "   ", "Bye"])
    assert list(map(bool, outputs)) == [True, False, False, True]
    assert translator.translate([]) == []


def test_an_over_long_line_is_translated_in_parts_with_a_warning(translator):
    with pytest.warns(LongInputWarning, match=r"text 2: 1001 tokens"):
        first, long, last = translator.translate(["a", " ".join(["the"] * 1000), "a"], beam=1)
    assert first == last == translator.translate(["a"], beam=1)[0]
    assert len(long) > 800


def test_n_best_lists_are_in_order_and_begin_with_the_translation(translator):
    (best,) = translator.n_best(["The dog."], 4)
    assert len(best) == 4 and best == sorted(best, key=lambda each: -each.score)
    assert best[0].text == translator.translate(["The dog."])[0]


def test_one_text_is_not_taken_for_a_list_of_letters(translator):
    with pytest.raises(InputError, match="list"):
        translator.translate("Hello")


@pytest.fixture
def folder(translator, tmp_path):
    tiny.folder(translator.model).save(tmp_path)
    return tmp_path


def test_a_model_folder_gives_its_model_back(translator, folder):
    loaded = open_model(open_folder(folder), translator.decode, "cpu")
    assert loaded.translate(["The dog."]) == translator.translate(["The dog."])


def test_a_damaged_model_is_refused(folder):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1] + b"!")
    with pytest.raises(InputError, match=r"model\.safetensors is damaged"):
        open_folder(folder)
