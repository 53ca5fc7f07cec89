"""The trial batch passes what is right, and names each usual mistake."""

from functools import partial

import pytest
import tiny

from attnflow import InputError
from attnflow.model.backends.native.building import new_network
from attnflow.model.network.contract_check import try_out
from attnflow.model.settings import ModelSettings

FAMILIES = {
    "encoder-decoder": {},
    "decoder-only": {"encoder_layers": 0},
    "encoder-only": {"decoder_layers": 0},
}
FUTURE, PADDING, DECODING = "looks at the future", "looks at padding", "when it decodes"


def tried(name, *edit, **changes):
    settings = ModelSettings(**tiny.SHAPE | tiny.SWAPPED[name] | changes)
    code = (tiny.EXAMPLES / f"{name}.py").read_text() if settings.code_file else ""
    assert not edit or edit[0] in code
    edited = code.replace(*edit) if edit else code
    try_out(settings, partial(new_network, code=edited.encode()))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", ["window", "strided", "linformer", "performer", "alibi"])
def test_every_attention_passes_in_every_family(name, family):
    for max_length in (8, 256):
        assert tried(name, max_length=max_length, **FAMILIES[family]) is None


@pytest.mark.parametrize("name", ["lstm", "conv"])
def test_the_rivals_pass_at_their_own_size(name):
    assert tried(name, network_options=None) is None


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("alibi", "if causal:", "if False:", FUTURE),
        ("alibi", "distance >= 0", "distance >= -1", FUTURE),
        ("alibi", "= key_mask[", "= torch.ones_like(key_mask)[", PADDING),
        ("alibi", "keys[-q.shape[2] :, None]", "keys[: q.shape[2], None]", DECODING),
        ("alibi", "(distance >= 0)", "(distance >= 0) & (distance < 9)", "not finite"),
        ("alibi", "dim=3) @ v", "dim=3)", r"forward returned shape \(2, 2, 150, 150\), but must"),
        ("alibi", "dim=3) @ v", "dim=3) @ v, None", "returned <class 'tuple'>"),
        ("alibi", "dim=3) @ v", "dim=3) @ v * torch.rand(())", "other logits each time"),
        ("alibi", "k.mT", "k", r"fails in line \d+: RuntimeError"),
        ("alibi", "import torch\n", "import tourch\n", "in line 3: ModuleNotFoundError"),
        ("alibi", "class Alibi(", "class Alibi((", r"SyntaxError.*alibi\.py, line \d+"),
        ("alibi", "class Alibi", "class Other", "defines no torch.nn.Module called Alibi"),
        ("conv", "if causal else", "if False else", FUTURE),
        ("conv", "layer(x, source_mask[:, :, None])", "layer(x)", PADDING),
        ("conv", "torch.stack([keys, keys + words], dim=1)", "keys, words", "encode returned"),
        ("lstm", "source_mask.sum(1, keepdim=True)", "source.shape[1] + 0 * source", PADDING),
        ("lstm", "[:, None]), state)", "[:, None]))", DECODING),
        ("lstm", "self.embedding.weight)\n", "self.embedding.weight[1:])\n", r"\(B, T, V\)"),
    ],
)
def test_a_mistake_gets_one_plain_message(name, old, new, message):
    with pytest.raises(InputError, match=rf"^model\.\w+: .*{name}\.py:\w+ .*{message}") as caught:
        tried(name, old, new)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"size": 0}, "size must be a whole number"), ({"width": 3}, "keyword argument 'width'")],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(InputError, match=message):
        tried("window", attention_options=options)
