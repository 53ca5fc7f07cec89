"""What a CPU can check of the GPU's path: its graphs and its layouts."""

from itertools import islice

import numpy as np
import pytest
import tiny
import torch
from torch.testing import assert_close

from attnflow.model.backends.native.backend import NativeBackend
from attnflow.model.kernels import library
from attnflow.model.network.packing import filled_up
from attnflow.model.settings import ModelSettings, TrainSettings
from attnflow.model.training import compiling
from attnflow.model.training.setup import new_trainer

BATCHES = [batch.examples for batch in islice(tiny.plan(400, 200).batches(), 12)]


def gradients(model, examples):
    loss = tiny.loss(model, examples, 0.1)
    return loss, torch.autograd.grad(loss, list(model.parameters()))


def test_real_batches_need_three_graphs_with_no_break_and_give_the_plain_gradient():
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    plain, compiled = tiny.model(), tiny.model()
    compiling.compile_layers(compiled, backend=backend, fullgraph=True)
    for examples in BATCHES:
        assert_close(
            gradients(compiled, examples), gradients(plain, examples), rtol=1e-4, atol=1e-4
        )
    with compiling.uncompiled(compiled), torch.no_grad():
        tiny.loss(compiled.eval(), BATCHES[0], 0.0)
    assert len(graphs) == 3  # an encoder layer, a decoder layer and the loss


@pytest.mark.skipif(bool(library.obstacle()), reason="the C kernel stands in for flash attention")
def test_filling_up_to_fixed_sizes_changes_no_gradient():
    plain, fixed = tiny.model(), tiny.model()
    fixed.layout = "fixed"
    for examples in [*BATCHES, tiny.examples((1, 1)), tiny.examples(*[(2, 30)] * 9)]:
        assert_close(gradients(fixed, examples), gradients(plain, examples), rtol=1e-4, atol=1e-4)


def test_news_like_batches_fill_up_to_a_few_sizes_at_little_cost():
    random, sizes = np.random.default_rng(0), set()
    for length in range(5, 120):
        lengths = random.integers(length - 3, length + 1, (2, 25_000 // length))
        sides = [[np.full(n, tiny.END) for n in side] for side in lengths]
        for side, filled in zip(lengths, filled_up(sides), strict=True):
            sizes.add(size := sum(map(len, filled)))
            assert size < 1.09 * side.sum() and max(map(len, filled)) == side.max()
    assert len(sizes) <= 8


def test_frozen_parameters_stay_and_the_rest_learn():
    def freeze(model):
        model.encoder.requires_grad_(False)

    settings = TrainSettings(optimizer="muon", weight_decay=0.1, learning_rate=0.1, warmup_steps=1)
    shape, cpu = ModelSettings(**tiny.SHAPE), torch.device("cpu")
    trainer = new_trainer(NativeBackend(shape), settings, tiny.VOCAB, cpu, prepare=freeze)
    before = {name: weight.clone() for name, weight in trainer.model.state_dict().items()}
    trainer.step(BATCHES[0])
    for name, weight in trainer.model.state_dict().items():
        if name.endswith("weight"):
            assert torch.equal(weight, before[name]) == name.startswith("encoder.")


def test_the_flops_of_utilisation_are_those_that_pytorch_counts(monkeypatch):
    from torch.utils.flop_counter import FlopCounterMode

    monkeypatch.setattr(library, "enabled", False)
    model, examples = tiny.model(d_k=3, d_v=5), tiny.examples(*[(9, 9)] * 4)
    with FlopCounterMode(
        display=False,
        custom_mapping={torch.ops.aten.addmm_: lambda _, a, b, **__: 2 * a[0] * a[1] * b[1]},
    ) as counter:
        tiny.loss(model, examples, 0.1).backward()
    assert model.flops(36, 36, 9) == counter.get_total_flops()
