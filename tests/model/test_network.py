import math

import pytest
import tiny
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.testing import assert_close

from attnflow.model.backends.native.building import new_network
from attnflow.model.network.attention import FullAttention, MultiHeadAttention
from attnflow.model.network.dropout import Dropout
from attnflow.model.network.packing import Packed
from attnflow.model.network.transformer import sinusoids
from attnflow.model.settings import ModelSettings
from attnflow.model.tasks import fused_loss

CPU = torch.device("cpu")
BATCH = tiny.examples((7, 4), (2, 9), (5, 5))


def stock_weights(ours):
    """Our parameters under the names of `nn.Transformer`, still attached to ours for autograd."""
    weights = {}
    for stack in ("encoder", "decoder"):
        for number, layer in enumerate(getattr(ours, stack).layers):
            at, parts = f"{stack}.layers.{number}", list(layer.children())
            for kind in ("weight", "bias"):
                for name, part in zip(("self_attn", "multihead_attn"), parts[:-1], strict=False):
                    *inputs, output = (
                        getattr(each, kind) for each in list(part.sublayer.children())[:4]
                    )
                    weights[f"{at}.{name}.in_proj_{kind}"] = torch.cat(inputs)
                    weights[f"{at}.{name}.out_proj.{kind}"] = output
                inner = parts[-1].sublayer
                for index, linear in enumerate((inner.w_1, inner.w_2), start=1):
                    weights[f"{at}.linear{index}.{kind}"] = getattr(linear, kind)
                for index, part in enumerate(parts, start=1):
                    weights[f"{at}.norm{index}.{kind}"] = getattr(part.norm, kind)
        for kind, parameter in getattr(ours, stack).norm.named_parameters():
            weights[f"{stack}.norm.{kind}"] = parameter
    return weights


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize("short", [0, 64], ids=["kernel", "written out"])
@pytest.mark.parametrize("activation", ["relu", "gelu"])
@pytest.mark.parametrize("norm", ["post", "pre"])
def test_outputs_and_gradients_equal_those_of_torch_transformer(
    norm, activation, short, monkeypatch
):
    monkeypatch.setattr("attnflow.model.network.fast_attention.SHORT_SENTENCE", short)
    ours = tiny.model(dtype=torch.float64, norm=norm, activation=activation)
    for parameter in ours.parameters():  # or zero biases and unit gains would hide a mix-up
        parameter.data += 0.1 * torch.randn_like(parameter)
    stock = nn.Transformer(
        16, 2, 2, 2, 24, 0.0, activation, batch_first=True, norm_first=norm == "pre"
    )
    if norm == "post":
        stock.encoder.norm = stock.decoder.norm = None

    sides = list(zip(*BATCH, strict=True))
    source, gold = (pad_sequence(list(map(torch.tensor, side)), True, 0) for side in sides)
    shifted = F.pad(gold[:, :-1], (1, 0), value=tiny.END)
    table, positions = ours.embedding.weight, ours.embedding.positions
    inputs = tuple(
        table[ids] * math.sqrt(16) + positions[: ids.shape[1]] for ids in (source, shifted)
    )
    masks = {
        "tgt_mask": torch.ones(9, 9, dtype=torch.bool).triu(1),
        "src_key_padding_mask": source == 0,
        "memory_key_padding_mask": source == 0,
    }
    expected = torch.func.functional_call(stock, stock_weights(ours), inputs, masks, strict=True)
    expected_loss = F.cross_entropy(
        expected[gold != 0] @ table.T, gold[gold != 0], label_smoothing=0.1, reduction="sum"
    )

    assert_close(ours.states(tiny.inputs(ours, BATCH)), expected[gold != 0])
    assert_close(actual_loss := tiny.loss(ours, BATCH, 0.1), expected_loss)
    parameters = list(ours.parameters())
    assert_close(*(torch.autograd.grad(each, parameters) for each in (actual_loss, expected_loss)))


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_the_chunked_loss_equals_cross_entropy(smoothing):
    rows = 2 * fused_loss.CHUNK_ROWS["cpu"] + 5
    x = (20 * torch.randn(rows, 8, dtype=torch.float64)).requires_grad_()
    weight = torch.randn(50, 8, dtype=torch.float64, requires_grad=True)
    gold = torch.randint(50, (rows,))
    actual = fused_loss.smoothed_cross_entropy(x, weight, gold, smoothing)
    expected = F.cross_entropy(x @ weight.T, gold, label_smoothing=smoothing, reduction="sum")
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(3 * each, [x, weight]) for each in (actual, expected)))


def test_the_loss_keeps_no_logits_for_the_backward_pass():
    x, weight = torch.randn(1000, 8, requires_grad=True), torch.randn(500, 8, requires_grad=True)
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.numel()), lambda t: t):
        fused_loss.smoothed_cross_entropy(x, weight, torch.randint(500, (1000,)), 0.1)
    assert max(kept) == x.numel()


@pytest.mark.parametrize(
    ("shape", "millions"), [({}, 63.1), ({"d_model": 1024, "heads": 16, "d_ff": 4096}, 214.2)]
)
def test_base_and_big_have_their_sizes(shape, millions):
    with torch.device("meta"):
        model = new_network(ModelSettings(**shape), 37_000)
    assert round(sum(p.numel() for p in model.parameters()) / 1e6, 1) == millions


@pytest.mark.parametrize("how", ["wrapper", "hook"])
def test_a_projection_that_is_wrapped_or_hooked_is_called_in_training_and_in_decoding(how):
    plain, changed = tiny.model(), tiny.model()
    ours, theirs = (each.decoder.layers[0].self_attention.sublayer for each in (plain, changed))
    ours.w_k.weight.data *= -1
    if how == "wrapper":
        theirs.w_k = nn.Sequential(theirs.w_k, negated := nn.Linear(16, 16, bias=False))
        negated.weight.data = -torch.eye(16)
    else:
        theirs.w_k.register_forward_hook(lambda module, inputs, output: -output)
    assert_close(tiny.logits(changed, BATCH), tiny.logits(plain, BATCH))
    with torch.no_grad():
        decoders = [each.start_decoding([BATCH[0][0]]) for each in (plain, changed)]
        for length in (1, 2, 3):
            assert_close(*(each.step(torch.arange(length)[None, None]) for each in decoders))


def test_attention_is_equation_1_also_where_d_k_and_d_v_differ():
    attention = MultiHeadAttention(
        ModelSettings(d_model=10, heads=3, d_k=4, d_v=7), FullAttention()
    )
    x = torch.randn(5, 10)
    q, k, v = (w(x).chunk(3, dim=1) for w in (attention.w_q, attention.w_k, attention.w_v))
    heads = [torch.softmax(q[h] @ k[h].T / math.sqrt(4), dim=1) @ v[h] for h in range(3)]
    packing = Packed.of([[1] * 5], CPU).packing
    assert_close(attention(x, packing, None), attention.w_o(torch.cat(heads, dim=1)))


def test_sinusoids_follow_the_papers_formula():
    table = sinusoids(50, 16)
    assert table[37, 6] == pytest.approx(math.sin(37 / 10000 ** (6 / 16)))
    assert table[37, 7] == pytest.approx(math.cos(37 / 10000 ** (6 / 16)))


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = Dropout(0.3)(torch.ones(1001, 333))
    assert (dropped == 0).float().mean() == pytest.approx(0.3, abs=0.003)
    assert dropped.unique().tolist() == pytest.approx([0, 1 / 0.7])
    assert Dropout(0.3).eval()(torch.ones(9)).tolist() == [1] * 9


def test_recomputing_activations_changes_no_gradient_even_with_dropout():
    gradients = []
    for recompute in (False, True):
        model = tiny.model(dropout=0.2)
        model.encoder.recompute = model.decoder.recompute = recompute
        gradients.append(
            torch.autograd.grad(tiny.loss(model, BATCH, 0.1), list(model.parameters()))
        )
    assert_close(*gradients, rtol=0, atol=0)


def test_word_dropout_blanks_whole_tokens_and_only_in_training():
    embedding = tiny.model(word_dropout=0.25).embedding
    tokens, positions = torch.full((4000,), 5), torch.zeros(4000, dtype=torch.int64)
    whole, x = embedding.eval()(tokens, positions), embedding.train()(tokens, positions)
    blanked = (x == embedding.positions[0]).all(1)
    assert blanked.float().mean() == pytest.approx(0.25, abs=0.03)
    assert x[~blanked].equal(whole[~blanked]) and (whole == whole[0]).all()
