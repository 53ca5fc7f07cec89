"""What a CPU can check of the GPU's path: its graphs, its layouts and where its tensors are."""

from itertools import islice

import numpy as np
import pytest
import tiny
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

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


class Reads(TorchDispatchMode):
    """Counts what would make a host wait for a device."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(function.tags):
            self.found.append(function)
        return function(*arguments, **options or {})


@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_a_step_reads_from_the_device_once_and_after_the_next_batch_is_sent(optimizer, monkeypatch):
    monkeypatch.setattr(library, "enabled", False)
    trainer, events = tiny.trainer(micro=50, optimizer=optimizer, ema_decay=0.9, clip_norm=0.1), []
    tolist = torch.Tensor.tolist
    monkeypatch.setattr(torch.Tensor, "tolist", lambda t: events.append("read") or tolist(t))
    with Reads() as reads:
        trainer.step(BATCHES[0], meanwhile=lambda: events.append("next batch"))
    assert (events, reads.found) == (["next batch", "read"], [])


class Unindexed(TorchFunctionMode):
    """A build without CUDA cannot index even a fake CUDA tensor, so a meta one gives the shape."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function is not torch.Tensor.__getitem__:
            return function(*arguments, **options or {})
        tensor, index = arguments
        shape = torch.empty(tensor.shape, device="meta")[index].shape
        return torch.empty(shape, dtype=tensor.dtype, device=tensor.device)


@pytest.mark.parametrize("layout", ["tight", "uniform", "fixed"])
def test_on_fake_cuda_tensors_nothing_is_left_on_the_host(layout):
    """Mixing devices, or reading a value, is an error here."""
    model = tiny.model(dropout=0.1)
    model.layout = layout
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad(), Unindexed():
        for module in model.modules():
            for tensors in (module._parameters, module._buffers):
                tensors |= {
                    n: torch.empty(t.shape, device="cuda")
                    for n, t in tensors.items()
                    if t is not None
                }
        loss = tiny.loss(model, BATCHES[0], 0.1)
    assert loss.is_cuda and loss.shape == ()


def test_frozen_parameters_stay_and_the_rest_learn():
    def freeze(model):
        model.encoder.requires_grad_(False)

    settings = TrainSettings(optimizer="muon", weight_decay=0.1, learning_rate=0.1, warmup_steps=1)
    shape, cpu = ModelSettings(**tiny.SHAPE), torch.device("cpu")
    trainer = new_trainer(shape, settings, tiny.VOCAB, cpu, prepare=freeze)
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
