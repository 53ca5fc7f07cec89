"""Each kind of attention, held to its formula on the whole T x S matrix."""

import math

import pytest
import tiny
import torch
from team import on_workers
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from attnflow.model.backends.native.backend import NativeBackend
from attnflow.model.network.efficient import KINDS, performer
from attnflow.model.settings import ATTENTIONS, ModelSettings, TrainSettings
from attnflow.model.training.setup import new_trainer

HEADS, WIDTH = 2, 4


def softmax_over(pattern, q, k, v, visible):
    return (q @ k.mT / math.sqrt(WIDTH)).masked_fill(~(pattern & visible), -1e30).softmax(3) @ v


def window(layer, q, k, v, distance, visible):
    return softmax_over(distance.abs() < layer.size, q, k, v, visible)


def strided(layer, q, k, v, distance, visible):
    pattern = (distance.abs() < layer.stride) | (distance % layer.stride == 0)
    return softmax_over(pattern, q, k, v, visible)


def linformer(layer, q, k, v, distance, visible):
    e, f = (each[:, : k.shape[2]] * visible[:, :, :1] for each in (layer.e, layer.f))
    return (q @ (e @ k).mT / math.sqrt(WIDTH)).softmax(3) @ f @ v


def favor(layer, q, k, v, distance, visible):
    def phi(x):
        x = x / WIDTH**0.25
        return (x @ layer.projection.T - x.square().sum(3, keepdim=True) / 2).exp()

    queries = phi(q) / phi(q).sum(3, keepdim=True)
    weights = (queries + performer.FLOOR) @ (phi(k) + performer.FLOOR).mT * visible
    if layer.neighbours:
        column = (layer.neighbours - distance).clamp(0, 2 * layer.neighbours)
        weights = weights * (
            1 + layer.log_boost.exp()[:, column] * (distance.abs() <= layer.neighbours)
        )
    return weights / weights.sum(3, keepdim=True) @ v


CASES = [
    *(("window", window, {"size": size}) for size in (1, 5, 20, 500)),
    *(("strided", strided, {"stride": stride}) for stride in (1, 4, 17, 500, None)),
    ("linformer", linformer, {"rank": 6}),
    *(("performer", favor, {"features": 10, "neighbours": near}) for near in (0, 1, 4)),
]


@pytest.mark.parametrize(("kind", "formula", "options"), CASES, ids=lambda x: str(x)[:14])
def test_outputs_and_gradients_are_those_of_the_dense_formula(kind, formula, options):
    torch.manual_seed(0)
    layer = KINDS[kind](HEADS, WIDTH, 140, **options).double()
    for causal in (False, True)[: 1 + getattr(layer, "supports_causal", True)]:
        for queries, keys in ((1, 1), (3, 3), (68, 68), (137, 137), (1, 70), (1, 69), (23, 131)):
            shapes = (queries, WIDTH), (keys, WIDTH), (keys, WIDTH + 1)
            qkv = [torch.randn(2, HEADS, *s, dtype=torch.float64).requires_grad_() for s in shapes]
            mask = torch.arange(keys) < torch.tensor([[keys], [keys // 3 + 1]])
            distance = torch.arange(keys)[-queries:, None] - torch.arange(keys)
            visible = mask[:, None, None, :] & ((distance >= 0) | (not causal))
            real = mask[:, None, -queries:, None]  # what padding itself gets is of no account
            ours, dense = layer(*qkv, mask, causal), formula(layer, *qkv, distance, visible)
            assert_close(ours * real, dense * real)
            d_out = torch.randn_like(ours) * real
            assert_close(*(torch.autograd.grad(each, qkv, d_out) for each in (ours, dense)))


def test_the_performer_nears_softmax_attention_as_its_features_grow():
    torch.manual_seed(0)
    q, k, v = 0.4 * torch.randn(3, 1, HEADS, 50, WIDTH)
    mask = torch.ones(1, 50, dtype=torch.bool)
    exact = softmax_over(mask, q, k, v, mask)
    few, many = (
        (KINDS["performer"](HEADS, WIDTH, 50, features, 0)(q, k, v, mask, False) - exact).norm()
        for features in (16, 4000)
    )
    assert many < few / 5 and many < (v.mean(2, keepdim=True) - exact).norm() / 5


@pytest.mark.parametrize("rank", [3, 10, 16])
def test_a_new_linformer_can_pick_out_a_position_with_only_its_neighbours(rank):
    length = 10
    layer = KINDS["linformer"](1, length, length, rank)
    positions = torch.eye(length)[None, None]  # Each asks for itself, and answers with itself.
    mask = torch.ones(1, length, dtype=torch.bool)
    weights = layer(1000 * positions, positions, positions, mask, False)[0, 0]
    distance = (torch.arange(length)[:, None] - torch.arange(length)).abs()
    assert weights.diagonal().min() >= 0.49
    assert weights[distance >= math.ceil(length / rank)].abs().max() < 1e-6


def test_linformers_projections_learn_at_a_tenth_of_the_rate():
    model = tiny.model(**tiny.SWAPPED["linformer"])
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    rate = tiny.trainer(model).step(tiny.examples((5, 6), (7, 3))).rate
    moved = {name: (model.state_dict()[name] - before[name]).abs().max() for name in before}
    layer = "encoder.layers.0.self_attention.sublayer"
    assert moved[f"{layer}.w_v.weight"] == pytest.approx(rate, rel=0.01)  # Adam's first step
    assert moved[f"{layer}.attention.f"] == pytest.approx(rate / 10, rel=0.01)


class Largest(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        output = function(*arguments, **options or {})
        self.elements = max(self.elements, output.numel() if torch.is_tensor(output) else 0)
        return output


@pytest.mark.parametrize("kind", KINDS)
def test_no_tensor_comes_near_the_size_of_the_whole_matrix(kind):
    length, layer = 4096, KINDS[kind](1, WIDTH, 4096)
    x, mask = torch.randn(1, 1, length, WIDTH, requires_grad=True), torch.ones(1, length).bool()
    with Largest() as largest:
        for causal in (False, True)[: 1 + getattr(layer, "supports_causal", True)]:
            layer(x, x, x, mask, causal).sum().backward()
    assert length < largest.elements <= length**2 / 16


@pytest.mark.parametrize("kind", KINDS)
def test_half_precision_gives_nearly_the_same_loss(kind):
    model, batch = tiny.model(**tiny.SWAPPED[kind]), tiny.examples((9, 7), (4, 11))
    with torch.autocast("cpu", torch.bfloat16):
        half = tiny.loss(model, batch, 0.1)
    assert half.item() == pytest.approx(tiny.loss(model, batch, 0.1).item(), rel=0.02)


def test_a_recipe_can_name_every_kind_and_a_decoder_keeps_full_attention_beside_linformer():
    assert ("full", *KINDS) == ATTENTIONS
    mixing = [name for name in tiny.model(attention="linformer").state_dict() if name[-2:] == ".e"]
    assert [name.partition(".")[0] for name in mixing] == ["encoder"] * 2


def features(seed):
    settings = ModelSettings(**tiny.SHAPE, attention="performer")
    trainer = new_trainer(
        NativeBackend(settings), TrainSettings(seed=seed), tiny.VOCAB, torch.device("cpu")
    )
    trainer.step(tiny.examples((5, 6), (7, 3)))
    weights = trainer.model.state_dict()
    return [weight.tolist() for name, weight in weights.items() if name.endswith("projection")]


def test_the_performers_features_follow_from_the_seed_are_saved_and_are_the_same_on_all_workers():
    alone = features(1)
    assert len(alone) == 4 and alone[0] != alone[1] and alone != features(2)
    assert on_workers(2, features, 1) == [alone, alone]
