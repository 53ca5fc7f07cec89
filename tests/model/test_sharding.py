"""Sharded training on real process groups gives what one worker gives, and hangs nobody."""

import gc
from collections import Counter
from functools import partial
from pathlib import Path

import pytest
import tasks
import team
import tiny
import torch
import torch.distributed as dist
from safetensors.torch import load
from test_own_models import UNRULY
from torch.testing import assert_close

from attnflow import RunError
from attnflow.model.backends.native.backend import NativeBackend
from attnflow.model.settings import LoraSettings, TrainSettings
from attnflow.model.training.setup import new_trainer
from attnflow.model.training.shards import is_sharded, local
from attnflow.model.training.validation import Validator

pytestmark = pytest.mark.slow

on_workers = partial(team.on_workers, seconds=1200)  # A busy machine makes each collective slow.
CPU = torch.device("cpu")
LORA = LoraSettings(rank=2)
SETTINGS = {"steps": 3, "checkpoint_every": 3, "warmup_steps": 10, "log_every": 1}
SETTINGS |= {"clip_norm": 0.3, "ema_decay": 0.9, "weight_decay": 0.1, "valid_sentences": 5}
# Which layers run depends on the text, as with LayerDrop or a mixture of experts. One layer is run
# for each position, and one returns a view of its weight.
WAYWARD = """
import torch
from torch import nn

class Positions(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.randn(64, 8))

    def forward(self, length):
        return self.table[:length]

class Net(nn.Module):
    def __init__(self, vocab_size):
        super().__init__()
        self.embedding, self.positions = nn.Embedding(vocab_size, 8), Positions()
        self.experts = nn.ModuleList(nn.Linear(8, 8) for _ in range(12))
        self.cell, self.output = nn.GRUCell(8, 8), nn.Linear(8, vocab_size)
        self.gain = nn.Parameter(torch.ones(()))

    def encode(self, source, source_mask):
        means = (self.embedding(source) * source_mask[:, :, None]).sum(1)
        chosen = [self.experts[int(row[0]) % 12] for row in source]
        return torch.cat([expert(mean[None, None]).relu_() for expert, mean in zip(chosen, means)])

    def decode(self, prefix, memory, source_mask):
        states = [memory[:, 0]]
        for x in (self.embedding(prefix) + self.positions(prefix.shape[1])).unbind(1):
            states.append(self.cell(x, states[-1]))
        return self.output(torch.stack(states[1:], 1)) * self.gain
"""
CODE = {"unruly.py": UNRULY.replace("os.urandom(8)", "range(8)"), "wayward.py": WAYWARD}
CASES = {name: {"task": name} for name in tasks.TASKS}
CASES |= {name: {"shape": shape} for name, shape in tiny.SWAPPED.items()}
CASES |= {
    "muon": {"train": {"optimizer": "muon"}},
    "muon on convolutions": {"train": {"optimizer": "muon"}, "shape": tiny.SWAPPED["conv"]},
    "r-drop": {"train": {"r_drop": 1.0}},
    "recomputing": {"recompute": True, "shape": tiny.MODERN | {"output_bias": True}},
    "lora": {"lora": LORA, "train": {"optimizer": "muon"}},
    "lora on an lstm": {"lora": LORA, "shape": tiny.SWAPPED["lstm"]},
    "unruly": {"shape": {"network": "unruly.py:Net"}},
    "wayward": {"shape": {"network": "wayward.py:Net"}},
}


def trainer_of(task="translate", shape=(), train=(), lora=None, dtype=torch.float64, **options):
    """Return a trainer, which is sharded if there are several workers."""
    task = tasks.TASKS[task]
    model = tasks.settings(task, **dict(shape))
    code = b""
    if model.code_file:
        code = (CODE.get(model.code_file) or Path(model.code_file).read_text()).encode()

    def prepare(network):
        network.to(dtype)
        if lora:
            network.start_from({k: w.clone() for k, w in network.state_dict().items()}, True)
            network.add_adapters(lora)

    settings = TrainSettings(**SETTINGS | dict(train))
    options = {"precision": "fp32", "micro_batch_tokens": 80, "compile": False} | options
    size = tasks.vocabulary().vocab_size
    backend = NativeBackend(model, code)
    return new_trainer(
        backend, settings, size, CPU, task=task, sharded=True, prepare=prepare, **options
    )


def outcome(trainer):
    """Return the weights, the optimizer's state and the average, less the count of passes."""
    state = trainer.state()
    tensors = dict(trainer.weights()) | dict(state.optimizer)
    tensors |= {f"ema/{name}": value for name, value in state.ema.items()}
    return tiny.serialized({k: v for k, v in tensors.items() if not k.endswith("calls")})


def train_every_case():
    results = {}
    for name, case in CASES.items():
        trainer = trainer_of(**case)
        curves = tasks.fit(trainer.task, trainer).curves
        for point in curves.values():
            point.pop("model_flops_utilization", None)
        results[name] = curves, outcome(trainer)
    return results


@pytest.fixture(scope="module")
def on_one_and_on_three():
    return train_every_case(), *on_workers(3, train_every_case)


@pytest.mark.parametrize("name", CASES)
def test_three_sharded_workers_train_and_validate_as_one_does(name, on_one_and_on_three):
    (expected_curves, expected), *workers = (results[name] for results in on_one_and_on_three)
    for curves, tensors in workers:
        assert_close(load(tensors), load(expected), rtol=0, atol=1e-6)
        assert all(curves[key] == pytest.approx(point) for key, point in expected_curves.items())


def held_share(**case):
    """Return the share of the matrices, and of the optimizer's, that this worker holds."""
    trainer = trainer_of(**case)
    matrices = [weight for weight in trainer.model.parameters() if weight.ndim > 1]
    matrices += [state for state in trainer.optimizer.state.values() if state.ndim > 1]
    assert all(map(is_sharded, matrices))
    return sum(local(matrix).numel() for matrix in matrices) / sum(map(torch.numel, matrices))


def kept_for_backward(**case):
    """Return how many copies of feed-forward or joined matrices a forward pass leaves in memory."""
    trainer = trainer_of(dtype=torch.float32, **case)
    saved = []

    def forward():
        with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
            loss = trainer.loss(trainer.prepare(tiny.examples((5, 7)))[0])
        saved[:] = [tensor for tensor in saved if tensor.untyped_storage().nbytes()]
        return loss

    trainer.parallelism.backward(forward, 1.0, is_last=True)
    trainer.parallelism.sum_gradients()
    return sum(sorted(tensor.shape) in ([16, 24], [16, 32], [16, 48]) for tensor in saved)


def whole_matrices_left():
    """Return how many whole matrices are in memory after sharding, if no garbage is collected."""
    gc.collect()
    gc.disable()
    trainer = trainer_of()
    parameters = [each for each in gc.get_objects() if type(each) is torch.nn.Parameter]
    gc.enable()
    assert is_sharded(trainer.model.embedding.weight)
    return sum(each.ndim > 1 and each.untyped_storage().nbytes() > 0 for each in parameters)


def test_no_worker_keeps_the_whole_matrices_from_which_it_took_its_rows():
    assert on_workers(2, whole_matrices_left) == [0, 0]


def memory_of_every_kind():
    cases = [{}, {"precision": "bf16"}, {"lora": LORA}]
    return held_share(), [kept_for_backward(**case) for case in cases]


def test_a_worker_holds_its_share_and_no_layer_outlasts_its_forward_pass():
    assert on_workers(2, memory_of_every_kind) == [(0.5, [0, 0, 0])] * 2
    assert kept_for_backward() > 0


def train_and_validate_on_one_sentence():
    trainer = trainer_of()
    validate = Validator(tasks.vocabulary(), ["The dog."], ["Der Hund."], "de")
    scores = [validate(trainer)]  # A resumed run may search before it has made a step.
    for size in (1, 3, 1, 2, 5):
        trainer.step(trainer.group.share(tiny.examples(*[(40, 6)] * size)))
    return [*scores, validate(trainer)]


def test_a_worker_with_fewer_micro_batches_or_none_hangs_nobody():
    alone = train_and_validate_on_one_sentence()
    for scores in on_workers(2, train_and_validate_on_one_sentence):
        assert scores == [pytest.approx(expected) for expected in alone]


def short_of_memory(where, most_tokens):
    """Train while the second worker runs out of memory within a layer, from the third step on."""
    trainer = trainer_of()

    def allocate(*_):
        is_tight = dist.is_initialized() and dist.get_rank() == 1 and trainer.progress.step >= 2
        if is_tight and trainer.model.training and trainer.micro_batch_tokens > most_tokens:
            torch.empty(1 << 60, dtype=torch.uint8)

    def allocate_in_backward(module, inputs, output):
        if output.requires_grad:
            output.register_hook(allocate)

    layer = trainer.model.encoder.layers[1].self_attention
    layer.register_forward_hook(allocate if where == "forward" else allocate_in_backward)
    try:
        tasks.fit(trainer.task, trainer)
    except RunError as error:
        return str(error)
    return outcome(trainer), trainer.micro_batch_tokens


def short_of_memory_in_every_way():
    recoveries = [short_of_memory(where, 20) for where in ("forward", "backward")]
    return recoveries, short_of_memory("backward", 0)


def test_one_worker_out_of_memory_makes_all_repeat_the_batch_or_all_stop():
    expected, _ = short_of_memory("forward", 20)
    for recoveries, refusal in on_workers(2, short_of_memory_in_every_way):
        assert "compute.activation_checkpointing" in refusal
        for tensors, micro_batch_tokens in recoveries:
            assert micro_batch_tokens == 20
            assert_close(load(tensors), load(expected), rtol=0, atol=1e-6)


def validate_short_of_memory():
    """Validate while the second worker's layers have no room now and then, and train on."""
    trainer = trainer_of(train={"valid_sentences": 12})
    calls = Counter()

    def allocate(layer, inputs, output):
        calls[layer] += 1
        if dist.is_initialized() and dist.get_rank() == 1 and calls[layer] in failing[layer]:
            torch.empty(1 << 60, dtype=torch.uint8)

    # The loss fails once, and then passes in halves. The search fails in its second token.
    encoder, decoder = trainer.model.encoder.layers[1], trainer.model.decoder.layers[1]
    failing = {encoder.feed_forward: {1}, decoder.feed_forward: {5}}
    for layer in failing:
        layer.register_forward_hook(allocate)
    texts = [tiny.text("valid", code)[:12] for code in ("en", "de")]
    answers = []
    trainer.micro_batch_tokens = 1000
    validate = Validator(tasks.vocabulary(), *texts, "de", lambda _, rows: answers.extend(rows))
    scores = validate(trainer)
    assert calls[decoder.feed_forward] > 5
    trainer.step(trainer.group.share(tiny.examples((9, 7), (40, 11), (30, 5))))
    return scores, answers, outcome(trainer)


def test_one_worker_out_of_memory_in_validation_halves_its_batches_and_hangs_nobody():
    expected_scores, expected_answers, expected = validate_short_of_memory()
    for scores, answers, tensors in on_workers(2, validate_short_of_memory):
        assert scores == pytest.approx(expected_scores) and answers == expected_answers
        assert_close(load(tensors), load(expected), rtol=0, atol=1e-6)


def whole_gradient(trainer):
    trained = [weight for weight in trainer.model.parameters() if weight.requires_grad]
    gradients = [w.grad.full_tensor() if is_sharded(w) else w.grad for w in trained]
    return torch.cat([gradient.flatten() for gradient in gradients]).numpy()


def half_precision_gradients():
    gradients = []
    for precision in ("fp32", "bf16", "fp16"):
        trainer = trainer_of(dtype=torch.float32, precision=precision)
        trainer.step(trainer.group.share(tiny.examples((9, 7), (40, 11), (30, 5))))
        gradients.append(whole_gradient(trainer))
    return gradients


def test_half_precision_gives_nearly_the_fp32_gradient():
    full, *halves = map(torch.from_numpy, on_workers(2, half_precision_gradients)[0])
    for half in halves:
        assert 0 < (half - full).norm() < 0.15 * full.norm()


def unseeded_weights():
    CODE["unseeded.py"] = UNRULY
    return trainer_of(shape={"network": "unseeded.py:Net"}).weights().digest()


def test_the_workers_agree_on_weights_that_no_seed_decides():
    assert len(set(on_workers(2, unseeded_weights))) == 1
