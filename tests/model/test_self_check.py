"""A fast path is taken only if it gives the plain path's loss and gradients, on every worker."""

from functools import partial
from unittest import mock

import pytest
import tiny
import torch
from team import on_workers

from attnflow.model.backends.native.backend import NativeBackend
from attnflow.model.kernels import cpu, library
from attnflow.model.settings import ModelSettings, TrainSettings
from attnflow.model.training import compiling
from attnflow.model.training.distributed import ProcessGroup
from attnflow.model.training.self_check import SelfCheck
from attnflow.model.training.setup import new_trainer

TRIAL = tiny.examples((5, 6), (9, 4), (3, 11))
needs_kernels = pytest.mark.skipif(bool(library.obstacle()), reason="needs a C compiler")


@pytest.fixture(autouse=True)
def as_before(monkeypatch):
    monkeypatch.setattr(library, "enabled", True)
    with (
        torch._dynamo.config.patch(suppress_errors=False),
        torch._functorch.config.patch(force_non_lazy_backward_lowering=False),
    ):
        yield


def stepped(trial=TRIAL, **options):
    shape = ModelSettings(**tiny.SHAPE | {"encoder_layers": 1, "decoder_layers": 1})
    trainer = new_trainer(
        NativeBackend(shape),
        TrainSettings(),
        tiny.VOCAB,
        torch.device("cpu"),
        trial=trial,
        **options,
    )
    trainer.step(TRIAL)
    return trainer


def compiled_by(**backends):
    def offer(trainer, *_):
        compile = partial(compiling.compile_layers, trainer.model)
        return {name: partial(compile, backend=each) for name, each in backends.items()}, []

    with mock.patch.object(compiling, "_fast_paths", offer):
        return stepped()


def crashing(graph, inputs):
    raise OSError("no compiler")


def test_a_path_that_draws_other_word_dropout_passes():
    shape = ModelSettings(**tiny.SHAPE | {"word_dropout": 0.5})
    trainer = new_trainer(NativeBackend(shape), TrainSettings(), tiny.VOCAB, torch.device("cpu"))
    assert SelfCheck(trainer, TRIAL).fault_of(lambda: torch.rand(7)) is None


@needs_kernels
@pytest.mark.parametrize("precision", ["fp32", "bf32", "bf16"])
def test_the_c_kernels_pass_and_the_check_changes_no_bit(precision):
    checked = stepped(precision=precision)
    assert (checked.fast_path, checked.warnings) == ("the C kernels", [])
    assert checked.weights() == stepped(trial=(), precision=precision).weights()


@needs_kernels
def test_a_kernel_with_a_wrong_gradient_is_given_up(monkeypatch):
    right = cpu.Attention.backward

    def wrong(context, d_out):
        d_q, d_k, d_v, *rest = right(context, d_out)
        return d_q, d_k, d_v / 2, *rest

    monkeypatch.setattr(cpu.Attention, "backward", staticmethod(wrong))
    (warning,) = (trainer := stepped()).warnings
    assert "without the C kernels" in warning and "differs from the plain path's by" in warning
    assert trainer.weights() == stepped(compile=False).weights()


@pytest.mark.slow
def test_after_a_compile_failure_the_next_path_is_tried():
    trainer = compiled_by(fastest=crashing, next="eager")
    assert (trainer.fast_path, trainer.model.layout) == ("next", "uniform")
    assert trainer.warnings[0].startswith("Going on without fastest") and len(trainer.warnings) == 1


def failing_on_the_second_worker():
    trainer = compiled_by(compiling=["eager", crashing][ProcessGroup().rank])
    return trainer.fast_path, trainer.model.layout, trainer.warnings, trainer.progress.skipped


def test_if_one_worker_cannot_compile_all_go_on_uncompiled_with_a_warning():
    for path, layout, (warning,), skipped in on_workers(2, failing_on_the_second_worker):
        assert (path, layout, skipped) == (None, "tight", 0)
        assert "no compiler" in warning
