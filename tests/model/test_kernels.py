"""Each fast path on the CPU, held to the plain one."""

import math
import subprocess
import sys

import pytest
import tiny
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from attnflow.model.kernels import library
from attnflow.model.network import fast_attention as backends
from attnflow.model.network.attention import FullAttention, Rotary
from attnflow.model.network.dropout import Dropout
from attnflow.model.network.packing import Packed
from attnflow.model.tasks.fused_loss import loss_and_gradient, r_drop_loss_and_gradient

CPU = torch.device("cpu")
pytestmark = pytest.mark.skipif(bool(library.obstacle()), reason="needs a C compiler")


def attend(q, k, v, heads, *others):
    qkv = [each.unflatten(1, (heads, -1)) for each in (q, k, v)]
    return backends.attend(FullAttention(), qkv, *others, fuse=True)


def packing(lengths):
    return Packed.of([[1] * length for length in lengths], CPU).packing


@pytest.mark.parametrize("widths", [(8, 8), (32, 24), (64, 64)])
@pytest.mark.parametrize("kind", ["own", "causal", "source"])
def test_attention_and_its_gradient_equal_the_grids_in_fp64(kind, widths):
    asking = [1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33, 256]
    answering = asking[::-1] if kind == "source" else asking
    shapes = zip(map(sum, (asking, answering, answering)), (widths[0], *widths), strict=True)
    inputs = [2 * torch.randn(rows, 3 * width + 5) for rows, width in shapes]
    d_out, results = torch.randn(sum(asking), 3, widths[1]), []
    for dtype in (torch.float32, torch.float64):
        leaves = [each.to(dtype).requires_grad_() for each in inputs]
        q, k, v = (each[:, 5:] for each in leaves)  # rows that lie apart
        out = attend(q, k, v, 3, packing(asking), packing(answering), kind == "causal")
        assert ("Attention" in out.grad_fn.name()) == (dtype == torch.float32)
        results.append([out, *torch.autograd.grad(out, leaves, d_out.to(dtype))])
    assert_close(*results, check_dtype=False, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("d_k", [2, 6, 32])
def test_rotary_positions_and_their_gradient_equal_the_plain_ones_in_fp64(d_k):
    rotary, positions = Rotary(40, d_k), torch.randint(40, (23,))
    x, d_out, results = torch.randn(23, 6 * d_k), torch.randn(2, 23, 3, d_k), []
    for dtype in (torch.float32, torch.float64):
        leaf = x.to(dtype).requires_grad_()
        q, k = rotary(*leaf.unflatten(1, (6, d_k)).chunk(2, dim=1), positions)
        assert ("Rotate" in q.grad_fn.name()) == (dtype == torch.float32)
        results.append([q, k, *torch.autograd.grad([q, k], leaf, list(d_out.to(dtype)))])
    assert_close(*results, check_dtype=False, rtol=1e-5, atol=1e-5)
    with pytest.raises(IndexError):
        rotary(*d_out, positions + 40)


@pytest.mark.parametrize("size", [1, 7, 4001])
@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_the_loss_and_its_gradient_equal_cross_entropys(size, smoothing):
    logits, gold = torch.randn(50, size) * torch.arange(50)[:, None], torch.randint(size, (50,))
    exact = logits.double().requires_grad_()
    expected = F.cross_entropy(exact, gold, label_smoothing=smoothing, reduction="sum")
    actual = loss_and_gradient(logits, gold, smoothing, logits.shape[1])
    assert actual[1] is logits
    assert_close(
        actual,
        (expected, *torch.autograd.grad(expected, exact)),
        check_dtype=False,
        rtol=1e-5,
        atol=1e-5,
    )


@pytest.mark.parametrize("size", [1, 7, 4001])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 1e-2)])
def test_r_drops_loss_and_gradient_equal_the_formulas(size, dtype, tolerance):
    logits = (torch.randn(50, size) * torch.arange(50)[:, None] / 5).to(dtype)
    gold = torch.randint(size, (25,))
    exact = logits.double().requires_grad_()
    log_p, log_q = exact.log_softmax(1).view(25, 2, size).unbind(1)
    expected = F.cross_entropy(
        exact, gold.repeat_interleave(2), label_smoothing=0.1, reduction="sum"
    )
    expected = expected + 2.5 * ((log_p.exp() - log_q.exp()) * (log_p - log_q)).sum()
    actual = r_drop_loss_and_gradient(logits, gold, 0.1, size, weight=2.5)
    assert actual[1] is logits
    wanted = expected, *torch.autograd.grad(expected, exact)
    assert_close(actual, wanted, check_dtype=False, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_number_that_is_not_finite_is_passed_on(bad):
    x = torch.ones(3, 16)
    x[1, 2] = bad
    assert (
        not attend(x, x, torch.ones(3, 16), 1, packing([3]), packing([3]), False).isfinite().all()
    )
    assert not loss_and_gradient(x, torch.tensor([0, 0, 0]), 0.0, x.shape[1])[0].isfinite()


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_r_drop_passes_on_a_number_that_is_not_finite(bad):
    x = torch.ones(2, 16)
    x[1, 2] = bad
    assert not r_drop_loss_and_gradient(x, torch.tensor([0]), 0.0, 16, weight=1)[0].isfinite()


def test_dropout_goes_back_through_its_own_mask_and_masks_are_unrelated():
    torch.manual_seed(0)
    x, base = torch.ones(2000, 128, requires_grad=True), torch.full((2000, 128), 5.0)
    out = Dropout(0.5)(x, onto=base.requires_grad_())
    d_x, d_base = torch.autograd.grad(out.sum(), [x, base])
    assert torch.equal(d_x, out - 5) and (d_base == 1).all()
    others = [Dropout(0.5)(x), d_x.roll(1, 0), d_x.roll(1, 1), d_x.roll(2, 1)]
    assert all(((d_x - 1) * (other - 1)).mean().abs() < 0.01 for other in others)


@pytest.mark.parametrize("changes", [{}, {"norm": "pre", "output_bias": True}])
def test_the_whole_model_learns_alike_with_and_without_kernels(changes, monkeypatch):
    curves = []
    for enabled in (True, False):
        monkeypatch.setattr(library, "enabled", enabled)
        trainer = tiny.trainer(tiny.model(**changes), learning_rate=0.003)
        curves.append(tiny.fit(trainer).curves["train", 20])
    assert curves[0] == pytest.approx(curves[1], rel=1e-3)


def test_without_a_compiler_training_goes_on_and_says_so(tmp_path):
    code = """
import numpy, torch
from attnflow.model.settings import ModelSettings, TrainSettings
from attnflow.model.training.setup import new_trainer
from attnflow.model.backends.native.backend import NativeBackend
backend = NativeBackend(ModelSettings(d_model=16, heads=2))
trainer = new_trainer(backend, TrainSettings(), 9, torch.device("cpu"))
print(trainer.step([(numpy.array([3, 2]),) * 2]).gradient_norm > 0, *trainer.notes)
"""
    environment = {
        "XDG_CACHE_HOME": str(tmp_path),
        "CC": "absent",
        "PYTHONPATH": ":".join(sys.path),
    }
    output = subprocess.check_output([sys.executable, "-Pc", code], env=environment, text=True)
    assert output.startswith("True not using the C kernels") and "absent" in output


def rounded(*shape):
    return torch.randn(*shape).bfloat16()


def in_both_dtypes(function, inputs, d_out):
    """The output and gradients on bf16 inputs, and those on the same values in fp32, rounded."""
    results = []
    for dtype in (torch.bfloat16, torch.float32):
        torch.manual_seed(0)
        leaves = [each.to(dtype, copy=True).requires_grad_() for each in inputs]
        out = function(*leaves)
        assert out.dtype == dtype and out.grad_fn.name().startswith(("Att", "Rot", "AddDropped"))
        gradients = torch.autograd.grad(out, leaves, d_out.to(dtype))
        results.append([each.bfloat16() for each in (out, *gradients)])
    return results


@pytest.mark.parametrize("kind", ["own", "causal", "source"])
def test_attention_in_bf16_rounds_only_its_results(kind):
    asking = [1, 3, 8, 17, 256]
    answering = asking[::-1] if kind == "source" else asking
    inputs = [rounded(285, 2 * width + 5) for width in (128, 128, 24)]

    def attention(*wide):
        q, k, v = (each[:, 5:] for each in wide)  # rows that lie apart
        return attend(q, k, v, 2, packing(asking), packing(answering), kind == "causal")

    assert_close(*in_both_dtypes(attention, inputs, rounded(285, 2, 24)), rtol=0, atol=0)


def test_rotary_positions_and_dropout_in_bf16_round_only_their_results():
    x, base, d_out = rounded(3, 50, 3, 14)
    positions = torch.randint(40, (50,))
    rotated = in_both_dtypes(lambda q: Rotary(40, 14)(q, q, positions)[0], [x], d_out)
    assert_close(*rotated, rtol=0, atol=0)
    assert_close(*in_both_dtypes(Dropout(0.3), [x, base], d_out), rtol=0, atol=0)


def test_a_bf16_sublayer_adds_to_the_residual_in_fp32():
    base = torch.randn(9, 16)
    out = Dropout(0.5)(torch.zeros(9, 16, dtype=torch.bfloat16), onto=base)
    assert torch.equal(out, base)


def test_the_loss_of_bf16_logits_is_in_fp32_and_keeps_a_nan():
    logits, gold = 5 * rounded(50, 4001), torch.randint(4001, (50,))
    loss, gradient = loss_and_gradient(logits.float(), gold, 0.1, 4001)
    assert_close(loss_and_gradient(logits, gold, 0.1, 4001), (loss, gradient.bfloat16()))
    logits[3, 7] = math.nan
    assert loss_and_gradient(logits, gold, 0.1, 4001)[1][3].isnan().all()
