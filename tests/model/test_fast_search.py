"""The search in C gives what the plain search gives, and leaves to it whatever it lacks."""

import copy
import pickle
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import tiny
import torch
from torch.testing import assert_close

import attnflow
from attnflow.model.kernels import library
from attnflow.model.network.layers import FeedForward
from attnflow.model.search.fast import decoder, refilling, structs
from attnflow.model.search.fast.decoder import PackedDecoder
from attnflow.model.search.fast.searcher import FastSearcher
from attnflow.model.search.fast.weights import PackedNetwork
from attnflow.model.search.networks import NetworkSearcher
from attnflow.model.settings import DecodeSettings, LoraSettings
from attnflow.model.training import hardware
from attnflow.pipelines.cli import main

pytestmark = pytest.mark.skipif(bool(library.obstacle()), reason="needs a C compiler")

END = tiny.END
SOURCES = [source for source, _ in tiny.examples(*[(2 + 5 * n % 11, 2) for n in range(14)])]
SHORT = DecodeSettings(max_tokens=6)
SHAPES = {
    "paper": {},
    "modern": {**tiny.MODERN, "norm": "pre"},
    "marian": {
        "positions": "sinusoidal_halves",
        "activation": "swish",
        "output_bias": True,
        "start_vector": True,
    },
    "bert": {
        "positions": "learned",
        "activation": "gelu",
        "scale_embeddings": False,
        "embedding_norm": True,
        "output_transform": True,
        "norm_epsilon": 0.1,
    },
    "odd sizes": {"d_model": 21, "heads": 3, "d_k": 5, "d_v": 11, "d_ff": 70},
    "many heads": {"heads": 24, "d_k": 6, "d_v": 1, "positions": "rotary"},
    "one head": {"heads": 1, "d_k": 80, "d_v": 80, "activation": "gelu_tanh", "decoder_layers": 1},
}


def network(**changes):
    """Return a small model in which no bias is 0 and no gain is 1."""
    model = tiny.model(**changes).eval()
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.2 * torch.randn_like(weight)
    return model


def fickle_network():
    """Return a model that ends some sentences early, and runs to the limit in others."""
    model = network(max_length=24, norm="pre", output_bias=True, scale_embeddings=False)
    with torch.no_grad():
        model.embedding.bias[END] += 1
    return model


def searchers(model):
    """Return the fast searcher and the plain one. Token 3 shows nothing."""
    return [kind(model, END, [0, 1], [END, 3]) for kind in (FastSearcher, NetworkSearcher)]


def assert_same(found, expected):
    """Hold the hypotheses of two searches to each other: their scores within rounding."""
    for hypotheses, others in zip(found, expected, strict=True):
        for one, other in zip(hypotheses, others, strict=True):
            assert (one.tokens, one.finish_reason) == (other.tokens, other.finish_reason)
            assert one.score == pytest.approx(other.score, abs=1e-4)
            assert list(one.log_probs) == pytest.approx(list(other.log_probs), abs=1e-4)


@pytest.fixture
def c_calls(monkeypatch):
    """The name and the number of sentences of each call of the C code."""
    calls = []
    call = decoder.Runner._call

    def recording(self, name, sentences, *more):
        calls.append((name, len(sentences)))
        call(self, name, sentences, *more)

    monkeypatch.setattr(decoder.Runner, "_call", recording)
    return calls


@torch.no_grad()
def forced(step_decoder, steps=5):
    """Return a decoder's log-probabilities while three hypotheses a sentence swap their pasts."""
    random = np.random.default_rng(0)
    prefixes = torch.full((len(SOURCES), 1, 1), END)
    results = []
    for _ in range(steps):
        results.append(step_decoder.step(prefixes).flatten(0, 1).clone())
        count, width, _ = prefixes.shape
        kept = torch.arange(1, count)
        parents = torch.tensor(random.integers(0, width, (count - 1, 3)))
        tokens = torch.tensor(random.integers(0, tiny.VOCAB, (count - 1, 3, 1)))
        prefixes = torch.cat([prefixes[kept[:, None], parents], tokens], dim=2)
        step_decoder.reorder(kept, (kept[:, None] * width + parents).flatten())
    return torch.cat(results)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_packed_network_gives_the_plain_ones_probabilities(shape):
    model = network(**SHAPES[shape])
    with torch.no_grad():
        expected = forced(model.start_decoding(SOURCES))
    exact, rounded = (
        forced(PackedDecoder(PackedNetwork(model, precision), SOURCES, 3))
        for precision in ("fp32", "int8")
    )
    assert_close(exact, expected, atol=1e-4, rtol=0)
    assert 1e-4 < (rounded - expected).std() / expected.std() < 0.06


@pytest.mark.parametrize("signs", [(1, 1), (-1, -1), (1, -1), (1, 0)])
def test_int8_cannot_overflow_on_the_largest_inputs_and_weights(signs):
    model = network()
    with torch.no_grad():  # Nearly all final states are at the top of their range.
        model.decoder.layers[-1].feed_forward.norm.weight.zero_()
        model.decoder.layers[-1].feed_forward.norm.bias.fill_(1)[-1] = 0
        model.embedding.weight[5] = 0.3 * torch.tensor(signs).repeat(8)
        expected = forced(model.start_decoding(SOURCES), steps=1)
    rounded = forced(PackedDecoder(PackedNetwork(model, "int8"), SOURCES, 3), steps=1)
    assert_close(rounded, expected, atol=0.08, rtol=0)


@pytest.mark.parametrize(
    ("changes", "n"),
    [
        ({"beam": 1}, 1),
        ({"beam": 4}, 1),
        ({"beam": 4, "stop_early": True, "penalty_form": "fairseq", "length_penalty": 1.0}, 2),
        ({"beam": 3, "max_extra_tokens": 2, "max_tokens": 0, "length_penalty": 2.0}, 3),
        ({"beam": 60, "max_tokens": 2}, 60),  # wider than the vocabulary
    ],
)
def test_the_fast_beam_search_finds_what_the_plain_one_finds(changes, n, c_calls, monkeypatch):
    monkeypatch.setattr(refilling, "MOST_ROWS", 16)
    monkeypatch.setattr(decoder, "SPARE_POSITIONS", 0)  # The caches must grow.
    decode = replace(DecodeSettings(max_tokens=14), **changes)
    fast, plain = searchers(fickle_network())
    assert_same(fast.search(SOURCES, decode, n), plain.search(SOURCES, decode, n))
    assert "beam_step" in dict(c_calls)


def test_a_batch_is_refilled_while_other_sentences_go_on(c_calls, monkeypatch):
    monkeypatch.setattr(refilling, "MOST_ROWS", 16)
    monkeypatch.setattr(refilling, "MOST_BATCHES", 1)
    fast, _ = searchers(fickle_network())
    found = fast.search(SOURCES, DecodeSettings(max_tokens=14), 1)
    assert {best.finish_reason for (best,) in found} == {"end", "length"}
    pairs = pairwise(c_calls)
    assert any(name == "encode" and joined < stepped for (name, joined), (_, stepped) in pairs)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_sentence_gets_the_same_bits_alone_and_in_any_batch(precision, c_calls):
    fast, _ = searchers(fickle_network())
    decode = DecodeSettings(max_tokens=12, precision=precision)
    alone = [fast.search([source], decode, 4)[0] for source in SOURCES]
    assert fast.search(SOURCES, decode, 4) == alone
    assert fast.search(SOURCES[:4:-1], decode, 4) == alone[:4:-1]
    assert "beam_step" in dict(c_calls)


def test_sampling_and_ensembles_run_on_the_packed_network(c_calls):
    fast, plain = searchers(network())
    sampling = replace(SHORT, temperature=1.0)
    assert_same(fast.search(SOURCES, sampling, 3), plain.search(SOURCES, sampling, 3))
    assert ("decode", len(SOURCES)) in c_calls
    other, _ = searchers(network(**tiny.SWAPPED["window"]))
    both = [searcher.ensemble(other).search(SOURCES, SHORT, 2) for searcher in (fast, plain)]
    assert_same(*both)


def test_weights_are_packed_once_and_again_when_they_change(c_calls):
    model = network()
    fast, plain = searchers(model)
    before = fast.search(SOURCES, SHORT, 1)
    c_calls.clear()
    assert fast.search(SOURCES, SHORT, 1) == before
    assert "decode" not in dict(c_calls)  # which only the trial after packing calls
    model.load(model.state_dict() | {"embedding.weight": torch.randn(tiny.VOCAB, 16)})
    assert_same(fast.search(SOURCES, SHORT, 1), plain.search(SOURCES, SHORT, 1))
    assert fast.search(SOURCES, SHORT, 1) != before


def test_the_validation_of_a_training_in_bf16_runs_on_the_packed_network(c_calls, monkeypatch):
    products = torch.backends.mkldnn.matmul

    def linear_as_with_amx(self, x):
        if products.fp32_precision == "bf16":
            x = x.bfloat16().float()
        return torch.nn.functional.linear(x, self.weight, self.bias)

    fast, _ = searchers(network())
    monkeypatch.setattr(torch.nn.Linear, "forward", linear_as_with_amx)
    monkeypatch.setattr(hardware, "cpu_has_bf16", lambda: True)
    hardware.use_bf32(True)
    with torch.autocast("cpu", torch.bfloat16):
        fast.search(SOURCES[:2], SHORT, 1)
    assert "beam_step" in dict(c_calls)
    assert products.fp32_precision == "bf16"


def test_a_searcher_that_has_packed_can_still_travel():
    fast, _ = searchers(network())
    expected = fast.search(SOURCES, SHORT, 1)
    for other in (pickle.loads(pickle.dumps(fast)), copy.deepcopy(fast)):
        assert other.search(SOURCES, SHORT, 1) == expected


def test_a_batch_that_does_not_fit_is_halved_and_gives_the_same(monkeypatch):
    fast, _ = searchers(network())
    expected = fast.search(SOURCES, SHORT, 1)
    reserve = decoder.Runner._reserve_activations

    def with_little_memory(self, rows):
        reserve(self, rows if rows <= 16 else 2**48)

    monkeypatch.setattr(decoder.Runner, "_reserve_activations", with_little_memory)
    assert_same(fast.search(SOURCES, SHORT, 1), expected)


@pytest.mark.slow
@pytest.mark.parametrize("lanes", [4, 16])
def test_the_vector_widths_of_other_processors_give_the_same(lanes, monkeypatch, tmp_path):
    monkeypatch.setenv("CC", f"cc -DLANES={lanes}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    other_width = library.load.__wrapped__(structs.FOLDER)
    monkeypatch.setattr(structs, "functions", lambda: other_width)
    assert structs.constant("lanes") == lanes
    for shape in SHAPES:
        test_the_packed_network_gives_the_plain_ones_probabilities(shape)
    fast, plain = searchers(fickle_network())
    assert_same(fast.search(SOURCES, SHORT, 4), plain.search(SOURCES, SHORT, 4))


def with_hook(model, monkeypatch):
    model.decoder.layers[1].feed_forward.register_forward_hook(lambda *call: -call[2])


def with_adapters(model, monkeypatch):
    model.start_from(model.state_dict(), same_labels=True)
    model.add_adapters(LoraSettings(rank=2))
    model.eval()


def with_changed_code(model, monkeypatch):
    forward = FeedForward.forward
    monkeypatch.setattr(FeedForward, "forward", lambda self, x: 1.02 * forward(self, x))


def with_another_layer(model, monkeypatch):
    model.decoder.layers[0].feed_forward.sublayer = torch.nn.Tanh().eval()


def with_a_narrower_layer(model, monkeypatch):
    other = network(d_v=4).decoder.layers[0].self_attention
    model.decoder.layers[0].self_attention = other


def without_a_sublayer(model, monkeypatch):
    model.decoder.layers[0].feed_forward = torch.nn.Identity().eval()


def without_a_compiler(model, monkeypatch):
    monkeypatch.setattr(library, "load", lambda folder: "cc is missing")


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize(
    "change",
    [
        with_hook,
        with_adapters,
        with_changed_code,
        with_another_layer,
        with_a_narrower_layer,
        without_a_sublayer,
        without_a_compiler,
        lambda model, _: model.double(),
        lambda _, monkeypatch: monkeypatch.setattr(library, "enabled", False),
    ],
)
def test_the_plain_form_runs_what_the_fast_one_lacks(change, precision, c_calls, monkeypatch):
    model = network()
    change(model, monkeypatch)
    fast, plain = searchers(model)
    decode = replace(SHORT, precision=precision)
    assert fast.search(SOURCES[:3], decode, 1) == plain.search(SOURCES[:3], decode, 1)
    assert "beam_step" not in dict(c_calls)


@pytest.mark.parametrize("source", [[tiny.VOCAB, END], [-1, END], [4] * 300])
def test_a_source_beyond_the_tables_never_reaches_the_c_code(source, c_calls):
    fast, _ = searchers(network())
    with pytest.raises(IndexError):
        fast.search([np.array(source)], SHORT, 1)
    assert not c_calls


def test_int8_is_asked_for_in_python_and_by_a_flag(tmp_path, capsys):
    tiny.folder(decode=SHORT).save(tmp_path)
    exact, rounded = (
        attnflow.load(tmp_path, device="cpu", precision=precision)
        .translate(["The dog."], details=True)[0]
        .answers[0]
        for precision in (None, "int8")
    )
    assert rounded.score != exact.score == pytest.approx(rounded.score, rel=0.05)
    main(["translate", str(tmp_path), "The dog.", "--n-best", "1", "--precision", "int8"])
    printed = float(capsys.readouterr().out.split("\t")[1])
    assert abs(printed - rounded.score) < abs(printed - exact.score)
    with pytest.raises(attnflow.InputError, match="precision must be fp32 or int8, not 'fp16'"):
        attnflow.load(tmp_path, precision="fp16")
