"""Given public weights, our one-stack models are GPT-2 and BERT."""

import numpy as np
import pytest
import tiny
import torch
from torch.testing import assert_close

from attnflow.model.backends.native.building import new_network
from attnflow.model.settings import ModelSettings

pytestmark = pytest.mark.slow

TEXTS = ["The capital of France is Paris, and that of Peru is Lima.", "Dogs bark."]
BOTH = {
    "d_model": 768,
    "heads": 12,
    "d_ff": 3072,
    "positions": "learned",
    "scale_embeddings": False,
}


def public(name, kind):
    """The model and the tokens of TEXTS."""
    transformers = pytest.importorskip("transformers")
    options = {"local_files_only": True}
    try:
        model = getattr(transformers, kind).from_pretrained(name, **options).eval()
    except OSError:
        pytest.skip(f"{name} is not in the Hugging Face cache; `make weights` fetches it")
    return model, transformers.AutoTokenizer.from_pretrained(name, **options)(TEXTS).input_ids


def ours_with(weights, modules, **settings):
    for name, module in modules.items():
        weights |= {f"{name}.weight": module[0], f"{name}.bias": module[1]}
    model = new_network(ModelSettings(**BOTH, **settings), len(weights["embedding.weight"]))
    model.load_state_dict(weights)
    return model.eval()


def layer(at, q, k, v, o, first_norm, w_1, w_2, second_norm):
    attention = {"w_q": q, "w_k": k, "w_v": v, "w_o": o}
    return {
        **{f"{at}.self_attention.sublayer.{name}": each for name, each in attention.items()},
        f"{at}.self_attention.norm": first_norm,
        f"{at}.feed_forward.sublayer.w_1": w_1,
        f"{at}.feed_forward.sublayer.w_2": w_2,
        f"{at}.feed_forward.norm": second_norm,
    }


def parts(module):
    return module.weight.T if type(module).__name__ == "Conv1D" else module.weight, module.bias


@torch.no_grad()
def check(ours, examples, theirs, tokens):
    expected = torch.cat([theirs(torch.tensor([each])).logits[0] for each in tokens])
    assert_close(tiny.logits(ours, examples), expected, rtol=0, atol=1e-3)


def test_the_decoder_only_model_is_gpt2():
    theirs, tokens = public("distilbert/distilgpt2", "AutoModelForCausalLM")
    body = theirs.transformer
    modules = {"decoder.norm": parts(body.ln_f)}
    for number, block in enumerate(body.h):
        q_k_v = zip(*(each.chunk(3) for each in parts(block.attn.c_attn)), strict=True)
        rest = block.attn.c_proj, block.ln_1, block.mlp.c_fc, block.mlp.c_proj, block.ln_2
        modules |= layer(f"decoder.layers.{number}", *q_k_v, *map(parts, rest))
    weights = {"embedding.weight": body.wte.weight, "embedding.positions": body.wpe.weight}
    form = {"norm": "pre", "activation": "gelu_tanh", "max_length": 1024}
    ours = ours_with(weights, modules, encoder_layers=0, decoder_layers=6, **form)
    check(ours, [(np.array(t[:1]), np.array([*t[1:], 0])) for t in tokens], theirs, tokens)


def test_the_encoder_only_model_is_bert():
    theirs, tokens = public("google-bert/bert-base-uncased", "AutoModelForMaskedLM")
    embeddings, head = theirs.bert.embeddings, theirs.cls.predictions
    modules = {
        "embedding.norm": parts(embeddings.LayerNorm),
        "transform.w": parts(head.transform.dense),
        "transform.norm": parts(head.transform.LayerNorm),
    }
    for number, block in enumerate(theirs.bert.encoder.layer):
        own, out = block.attention.self, block.attention.output
        found = own.query, own.key, own.value, out.dense, out.LayerNorm
        found += block.intermediate.dense, block.output.dense, block.output.LayerNorm
        modules |= layer(f"encoder.layers.{number}", *map(parts, found))
    first_segment = embeddings.token_type_embeddings.weight[0]  # the only one that we read
    weights = {
        "embedding.weight": embeddings.word_embeddings.weight,
        "embedding.positions": embeddings.position_embeddings.weight + first_segment,
        "embedding.bias": head.bias,
    }
    form = dict.fromkeys(("embedding_norm", "output_transform", "output_bias"), True)
    form |= {"activation": "gelu", "norm_epsilon": 1e-12, "max_length": 512}
    ours = ours_with(weights, modules, encoder_layers=12, decoder_layers=0, **form)
    check(ours, [(np.array(t), np.array(list(enumerate(t)))) for t in tokens], theirs, tokens)
