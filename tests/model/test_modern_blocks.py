"""Rotary positions, RMSNorm and SwiGLU, held to those of Llama in `transformers`; and dropouts."""

import pytest
import tiny
import torch
import torch.nn.functional as F
from tiny import MODERN
from torch.testing import assert_close
from transformers import LlamaConfig, LlamaForCausalLM

from attnflow import InputError
from attnflow.model.backends.native.export_limits import check_settings
from attnflow.model.kernels import library
from attnflow.model.settings import ModelSettings
from attnflow.model.tasks import fused_loss, losses

LLAMA_NAMES = {
    "self_attention.norm": "input_layernorm",
    "feed_forward.norm": "post_attention_layernorm",
    **{f"self_attention.sublayer.w_{each}": f"self_attn.{each}_proj" for each in "qkvo"},
    "feed_forward.sublayer.w_1": "mlp.gate_proj",
    "feed_forward.sublayer.w_up": "mlp.up_proj",
    "feed_forward.sublayer.w_2": "mlp.down_proj",
    "decoder": "model",
    "embedding": "model.embed_tokens",
}


@pytest.mark.parametrize("kernels", [True, False])
def test_a_language_model_with_all_three_is_llama(kernels, monkeypatch):
    monkeypatch.setattr(library, "enabled", kernels)
    ours = tiny.model(**MODERN, encoder_layers=0, norm="pre", scale_embeddings=False).eval()
    shape = {
        "hidden_size": 16,
        "intermediate_size": 24,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
    }
    options = {
        "rms_norm_eps": 1e-5,
        "attention_bias": True,
        "mlp_bias": True,
        "tie_word_embeddings": True,
    }
    theirs, weights = (
        LlamaForCausalLM(LlamaConfig(vocab_size=tiny.VOCAB, **shape, **options)).eval(),
        {},
    )
    for name, weight in ours.state_dict().items():
        for own, other in LLAMA_NAMES.items():
            name = name.replace(own, other)
        weights[name] = weight.add_(torch.randn_like(weight) / 4)
    theirs.load_state_dict(weights | {"lm_head.weight": weights["model.embed_tokens.weight"]})
    tokens = torch.randint(tiny.VOCAB, (12,))
    found = tiny.logits(ours, [(tokens[:1].numpy(), tokens[1:].numpy())])
    assert_close(found, theirs(tokens[None, :-1]).logits[0], rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_decoding_from_the_cache_turns_each_position_as_training_does():
    model, examples = tiny.model(**MODERN).eval(), tiny.examples((4, 6), (7, 6))
    decoder = model.start_decoding([source for source, _ in examples])
    prefixes = torch.tensor([[[tiny.END, *target]] for _, target in examples])
    steps = torch.cat([decoder.step(prefixes[:, :, : n + 1]) for n in range(6)], dim=1)
    assert_close(
        steps.flatten(0, 1), tiny.logits(model, examples).log_softmax(1), atol=1e-5, rtol=1e-4
    )


@pytest.mark.parametrize("key", MODERN)
def test_the_export_that_cannot_express_one_refuses_it_by_name(key):
    with pytest.raises(InputError, match=f"cannot express model.{key}={MODERN[key]}"):
        check_settings(ModelSettings(**{key: MODERN[key]}), "huggingface")


@pytest.mark.parametrize("length", [5, 80])  # PyTorch's kernel takes the long sentences
@pytest.mark.parametrize("key", ["attention_dropout", "activation_dropout"])
def test_a_dropout_acts_in_training_alone(key, length):
    model, plain, examples = tiny.model(**{key: 0.3}), tiny.model(), tiny.examples((length, length))
    assert not torch.allclose(tiny.logits(model, examples), tiny.logits(plain, examples), atol=1e-3)
    assert_close(tiny.logits(model.eval(), examples), tiny.logits(plain.eval(), examples))


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("output_bias", [False, True])
def test_r_drop_is_the_mean_loss_and_the_mean_divergence_of_two_passes(
    chunked, output_bias, monkeypatch
):
    monkeypatch.setitem(fused_loss.CHUNK_ROWS, "cpu", 5)
    model = tiny.model(dropout=0.3, output_bias=output_bias)
    inputs = tiny.inputs(model, tiny.examples((4, 6), (7, 3)))
    torch.manual_seed(1)
    p, q = model(inputs).log_softmax(1), model(inputs).log_softmax(1)
    entropies = [
        F.cross_entropy(each, inputs.target.tokens, label_smoothing=0.1, reduction="sum")
        for each in (p, q)
    ]
    divergences = [F.kl_div(a, b, log_target=True, reduction="sum") for a, b in ((p, q), (q, p))]
    expected = sum(entropies) / 2 + 2.5 * sum(divergences) / 2
    torch.manual_seed(1)
    actual = (losses.r_drop if chunked else losses.plain_r_drop)(model, inputs, 0.1, 2.5)
    assert_close(actual, expected)
    gradients = (torch.autograd.grad(each, [*model.parameters()]) for each in (actual, expected))
    assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_r_drop_leaves_out_the_columns_that_pad_the_vocabulary_for_a_gpu(monkeypatch):
    model = tiny.model(dropout=0.3).double()
    inputs, found = tiny.inputs(model, tiny.examples((4, 6), (7, 3))), []
    for alignment in (1, 97):
        monkeypatch.setitem(fused_loss.ALIGNMENT, "cpu", alignment)
        torch.manual_seed(1)
        value = losses.r_drop(model, inputs, 0.1, 2.5)
        found.append([value, *torch.autograd.grad(value, [*model.parameters()])])
    assert_close(*found)
