import numpy as np
import pytest
import tiny
import torch
from torch.testing import assert_close

from attnflow import InputError
from attnflow.model.network.attention_hooks import attention_weights
from attnflow.model.settings import ATTENTIONS, DecodeSettings

PLACES = {
    "encoder": "encoder.layers.{}.self_attention.sublayer",
    "decoder": "decoder.layers.{}.self_attention.sublayer",
    "cross": "decoder.layers.{}.cross_attention.sublayer",
}


@pytest.fixture(scope="module")
def translator():
    return tiny.translator(tiny.model(400, max_length=32), DecodeSettings(max_extra_tokens=3))


@pytest.mark.parametrize(
    "changes",
    [{}, {"norm": "pre", "d_k": 3, "d_v": 5}, *({"attention": kind} for kind in ATTENTIONS[1:])],
)
@torch.no_grad()
def test_the_weights_reproduce_what_each_attention_puts_out(changes):
    model, seen = tiny.model(**changes).eval(), {}
    ((source, target),) = tiny.examples((7, 5))
    found = attention_weights(model, tiny.inputs(model, [(source, target)]))

    for module in model.modules():
        module.register_forward_hook(lambda m, inputs, output: seen.update({m: (inputs, output)}))
    tiny.logits(model, [(source, target)])
    for kind, place in PLACES.items():
        assert len(found[kind]) == 2
        for layer, weights in enumerate(found[kind]):
            attention = model.get_submodule(place.format(layer))
            (x, *_), output = seen[attention]
            values = attention.w_v(seen[model.encoder][1] if kind == "cross" else x)
            heads = torch.einsum(
                "hqk,khd->qhd", torch.tensor(weights), values.unflatten(1, (2, -1))
            )
            assert_close(attention.w_o(heads.flatten(1)), output)


def test_the_maps_are_of_the_models_own_translation_or_of_a_given_one(translator):
    text = "The dog sees the cat."
    maps = translator.attention(text)
    assert [maps.translation] == translator.translate([text])
    queries, keys = len(maps.target), len(maps.source)
    shapes = [[layer.shape for layer in maps.layers(kind)] for kind in PLACES]
    assert shapes == [
        [(2, *pair)] * 2 for pair in ((keys, keys), (queries, queries), (queries, keys))
    ]
    assert not np.triu(maps.decoder[0], 1).any()
    assert "".join(translator.attention(text, "Der Hund.").target) == "▁Der▁Hund.</s>"


@pytest.mark.parametrize(("text", "message"), [(" ", "blank"), ("dog " * 40, "the model reads 32")])
def test_a_sentence_that_has_no_one_map_is_refused(translator, text, message):
    with pytest.raises(InputError, match=message):
        translator.attention(text)


def test_a_languages_token_counts_towards_the_length(translator):
    model, text = translator.using(translator.decode), "The dog sees the cat."
    model._language_prefix, model.max_length = [5], len(model.tokenizer.encode([text])[0])
    with pytest.raises(InputError, match=f"has {model.max_length + 1} tokens"):
        model.attention(text)
