import math

import pytest
import tiny
import torch
import torch.distributed as dist
from safetensors.torch import load
from team import on_workers
from torch.testing import assert_close

from attnflow import RunError
from attnflow.model.averaging import average
from attnflow.model.backends.native.backend import NativeBackend
from attnflow.model.settings import ModelSettings, TrainSettings
from attnflow.model.training import distributed
from attnflow.model.training.optimizer import learning_rate, orthogonalize
from attnflow.model.training.progress import (
    EMA_FILE,
    OPTIMIZER_FILE,
    PROGRESS_FILE,
    Progress,
    Validation,
)
from attnflow.model.training.setup import new_trainer
from attnflow.model.training.snapshot import TrainingState
from attnflow.model.training.trainer import LONGEST_STREAK
from attnflow.model.training.validation import Validator
from attnflow.model.vocabulary.tokenizer import load_tokenizer
from attnflow.model.weights import Weights

pytestmark = pytest.mark.usefixtures("one_thread")

LOPSIDED = tiny.examples((3, 3), (150, 150), (150, 150))


def gradient(examples, micro=4096, dtype=torch.float32):
    trainer = tiny.trainer(micro=micro, dtype=dtype)
    trainer.step(trainer.group.share(examples))
    return trainer.gradients.flat.numpy()


def fp64_weights(micro=4096, optimizer="adam"):
    distributed.BUCKET_ELEMENTS = 1000  # several buckets, sent while the backward pass runs
    trainer = tiny.trainer(tiny.model(dtype=torch.float64), micro, steps=8, optimizer=optimizer)
    tiny.fit(trainer)
    return tiny.serialized(trainer.weights())


def test_the_rate_is_equation_3():
    for step in (1, 3999, 4000, 4001, 100_000):
        expected = 512**-0.5 * min(step**-0.5, step * 4000**-1.5)
        assert learning_rate(step, TrainSettings(), 512) == pytest.approx(expected)


@pytest.mark.parametrize("schedule", ["linear", "cosine"])
def test_a_decay_runs_from_the_given_peak_to_a_twentieth_and_stays(schedule):
    settings = TrainSettings(schedule=schedule, learning_rate=2, warmup_steps=10, decay_steps=110)
    rates = [learning_rate(step, settings, 512) for step in (5, 10, 60, 110, 500)]
    assert rates == pytest.approx([1, 2, 1.05, 0.1, 0.1])


def test_adam_equals_torch_adamw_with_clipping():
    trainer = tiny.trainer(tiny.model(dtype=torch.float64), weight_decay=0.1, clip_norm=0.5)
    twin = tiny.model(dtype=torch.float64)
    groups = [
        {"params": [p for p in twin.parameters() if p.ndim == n], "weight_decay": decay}
        for n, decay in ((1, 0.0), (2, 0.1))
    ]
    stock = torch.optim.AdamW(groups, betas=(0.9, 0.98), eps=1e-9)
    for batch, _ in zip(tiny.plan().batches(), range(5), strict=False):
        update = trainer.step(batch.examples)
        stock.zero_grad()
        (
            tiny.loss(twin, batch.examples, 0.1) / sum(len(target) for _, target in batch.examples)
        ).backward()
        norm = torch.nn.utils.clip_grad_norm_(twin.parameters(), 0.5)
        assert update.gradient_norm == pytest.approx(float(norm)) and norm > 0.5
        for group in stock.param_groups:
            group["lr"] = update.rate
        stock.step()
    assert_close(trainer.model.state_dict(), twin.state_dict())


def test_muon_follows_torch_muon_within_its_bf16_rounding():
    trainer = tiny.trainer(optimizer="muon")
    weight = trainer.model.encoder.layers[0].feed_forward.sublayer.w_1.weight
    start, twin = weight.detach().clone(), torch.nn.Parameter(weight.detach().clone())
    stock = torch.optim.Muon([twin], weight_decay=0, adjust_lr_fn="match_rms_adamw")
    for batch, _ in zip(tiny.plan().batches(), range(3), strict=False):
        stock.param_groups[0]["lr"] = trainer.step(batch.examples).rate
        twin.grad = weight.grad.clone()
        stock.step()
    assert (weight - twin).norm() < 0.05 * (weight - start).norm()


@pytest.mark.parametrize("shape", [(2, 8, 20), (2, 20, 8)])
def test_orthogonalizing_brings_singular_values_near_one(shape):
    values = torch.linalg.svdvals(orthogonalize(torch.randn(shape)))
    assert values.min() > 0.6 and values.max() < 1.25


def test_a_lopsided_batch_gives_one_gradient_however_it_is_divided():
    whole = gradient(LOPSIDED)
    for divided in (gradient(LOPSIDED, micro=1), *on_workers(2, gradient, LOPSIDED)):
        assert_close(divided, whole)


@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_workers_and_micro_batches_give_the_same_weights_in_fp64(optimizer):
    alone = load(fp64_weights(optimizer=optimizer))
    for weights in (fp64_weights(9, optimizer), *on_workers(2, fp64_weights, 20, optimizer)):
        assert_close(load(weights), alone)


def train_and_validate_on_one_sentence():
    vocabulary = load_tokenizer(tiny.pieces())
    trainer = tiny.trainer(tiny.model(vocabulary.vocab_size, torch.float64))
    for size in (1, 3, 1, 2, 5):
        trainer.step(trainer.group.share(tiny.examples(*[(4, 6)] * size)))
    return Validator(vocabulary, ["The dog."], ["Der Hund."], "de")(trainer)


def test_a_worker_with_nothing_to_do_hangs_no_one_and_counts_nothing_twice():
    alone = train_and_validate_on_one_sentence()
    assert on_workers(2, train_and_validate_on_one_sentence) == [pytest.approx(alone)] * 2


EPOCH = sum(
    1
    for batch, _ in zip(tiny.plan().batches(), range(99), strict=False)
    if batch.next_position[0] == 0
)


@pytest.mark.parametrize("optimizer", ["adam", "muon"])
@pytest.mark.parametrize("stop_at", [5, 7, EPOCH, 15])
def test_stop_and_resume_gives_the_bits_and_curves_of_an_unbroken_run(stop_at, optimizer):
    def new():
        return tiny.trainer(
            tiny.model(dropout=0.3), 30, optimizer=optimizer, ema_decay=0.9, log_every=2
        )

    unbroken, first = tiny.fit(new()), tiny.fit(new(), tiny.Hooks(stop_at))
    assert max(first.saved) == stop_at
    resumed = new()
    resumed.restore(*first.saved[stop_at])
    rest = tiny.fit(resumed)
    assert rest.saved[20] == unbroken.saved[20]
    assert first.curves | rest.curves == unbroken.curves
    for step in range(2, 21, 2):
        expected = 16**-0.5 * min(step**-0.5, step * 10**-1.5)
        assert unbroken.curves["train", step]["learning_rate"] == pytest.approx(expected)


def leg(saved, stop_at):
    trainer = tiny.trainer(tiny.model(dtype=torch.float64))
    if saved:
        weights, progress, optimizer = saved
        trainer.restore(load(weights), TrainingState(progress, load(optimizer), {}))
    hooks = tiny.fit(trainer, tiny.Hooks(stop_at))
    weights, state = hooks.saved[max(hooks.saved)]
    saved = tiny.serialized(weights), state.progress, tiny.serialized(state.optimizer)
    return saved, hooks.curves


def test_going_from_two_workers_to_one_to_three_keeps_the_loss_curve():
    saved, curves = None, {}
    for workers, stop_at in ((2, 7), (1, 13), (3, None)):
        saved, points = on_workers(workers, leg, saved, stop_at)[0]
        curves |= points
    unbroken = leg(None, None)[1]
    assert curves.keys() == unbroken.keys()
    assert all(curves[key] == pytest.approx(unbroken[key]) for key in curves)


def test_patience_stops_early_and_survives_a_resume():
    def validate(trainer):
        return {"loss": {5: 3.0, 10: 2.0, 15: 2.5, 20: 2.0}[trainer.progress.step]}

    first = tiny.fit(tiny.trainer(steps=99, patience=2), tiny.Hooks(17), validate)
    resumed = tiny.trainer(steps=99, patience=2)
    resumed.restore(*first.saved[17])
    assert max(tiny.fit(resumed, None, validate).saved) == 20


def test_checkpoints_count_in_numeric_order_and_only_on_the_grid():
    losses = {9: 1.0, 10: 4.0, 18: 2.0, 99: 5.0, 100: 3.0}
    progress = Progress(100, validations=[Validation(s, {"loss": v}) for s, v in losses.items()])
    settings = TrainSettings(steps=100, checkpoint_every=9, keep_last=2, keep_best=1)
    assert progress.ranked(settings) == [9, 18, 100, 99]
    assert progress.kept(settings) == [9, 99, 100]


def test_the_exponential_average_follows_its_formula():
    trainer = tiny.trainer(ema_decay=0.5)
    expected = trainer.model.embedding.weight.detach().clone()
    for step, batch in zip(range(1, 15), tiny.plan().batches(), strict=False):
        trainer.step(batch.examples)
        expected.lerp_(trainer.model.embedding.weight.detach(), max(0.5, 9 / (step + 9)))
    assert_close(trainer.ema["embedding.weight"], expected)


def test_averaging_counts_shared_weights_once_and_keeps_types():
    model, checkpoints = tiny.model(), []
    for value in (1, 3):
        weights = {name: torch.full_like(w, value) for name, w in model.state_dict().items()}
        checkpoints.append(tiny.on_disk(weights | {"count": torch.tensor([value])}))
    mean = Weights.temporary(average(checkpoints)).mapped()
    assert_close(mean.pop("count"), torch.tensor([3]))
    assert all(weight.dtype == torch.float32 and (weight == 2).all() for weight in mean.values())
    model.load_state_dict(mean)
    assert (model.logits(torch.ones(1, 16)) == 32).all()  # the output layer is still the embedding


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_a_mean_is_summed_in_fp64_and_stored_in_the_weights_own_type(dtype):
    stacked = torch.randn(5, 7, 3, generator=torch.Generator().manual_seed(0)).to(dtype)
    checkpoints = [tiny.on_disk({"matrix": matrix, "scalar": matrix[0, 0]}) for matrix in stacked]
    mean = Weights.temporary(average(checkpoints))
    expected = stacked.double().mean(0).to(dtype)
    assert_close(mean.mapped(), {"matrix": expected, "scalar": expected[0, 0]}, rtol=0, atol=0)


def spoil(trainer, when):
    loss = trainer.loss
    trainer.loss = lambda *a: loss(*a) * (math.nan if when(trainer.progress.step + 1) else 1)


def test_one_step_that_is_not_finite_is_skipped_and_counted():
    trainer = tiny.trainer(checkpoint_every=1)
    spoil(trainer, lambda step: step == 4)
    hooks = tiny.fit(trainer)
    assert hooks.saved[3][0] == hooks.saved[4][0] != hooks.saved[5][0]
    assert hooks.curves["train", 20]["skipped_steps"] == 1
    assert math.isfinite(hooks.curves["train", 20]["loss"])


def test_a_streak_of_them_stops_the_run_with_only_finite_checkpoints():
    trainer, hooks = tiny.trainer(steps=99), tiny.Hooks()
    spoil(trainer, lambda step: step > 6)
    with pytest.raises(RunError, match=rf"up to step {6 + LONGEST_STREAK} .*train\.learning_rate"):
        tiny.fit(trainer, hooks)
    assert 5 in hooks.saved
    assert all(w.isfinite().all() for weights, _ in hooks.saved.values() for w in weights.values())


def short_of_memory(most_tokens):
    """Rank 1 runs out in the middle of step 5's backward pass, after some buckets have gone."""
    distributed.BUCKET_ELEMENTS = 1000
    trainer = tiny.trainer(tiny.model(dtype=torch.float64), steps=8)

    def allocate(_):
        tight = dist.get_rank() == 1 and trainer.progress.step >= 4
        if tight and trainer.micro_batch_tokens > most_tokens:
            torch.empty(1 << 60, dtype=torch.uint8)

    next(trainer.model.encoder.parameters()).register_hook(allocate)
    try:
        tiny.fit(trainer)
    except RunError as error:
        return str(error)
    return tiny.serialized(trainer.weights()), trainer.micro_batch_tokens


def test_one_worker_out_of_memory_makes_all_take_smaller_bites_of_the_same_batch():
    for weights, micro in on_workers(2, short_of_memory, 20):
        assert micro <= 20
        assert_close(load(weights), load(fp64_weights()))


def test_if_no_bite_is_small_enough_all_stop_and_name_the_settings():
    for message in on_workers(2, short_of_memory, 0):
        assert "compute.activation_checkpointing" in message


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_gives_nearly_the_fp32_gradient(dtype):
    batch = tiny.examples((9, 7), (4, 11))
    full, half = (torch.from_numpy(gradient(batch, dtype=each)) for each in (torch.float32, dtype))
    assert 0 < (half - full).norm() < 0.15 * full.norm()


def test_fp16_lowers_a_loss_scale_that_overflows():
    trainer = tiny.trainer(dtype=torch.float16)
    trainer.progress.loss_scale = 2.0**24
    tiny.fit(trainer)
    assert 0 < trainer.progress.skipped < 15
    assert trainer.progress.loss_scale == 2.0 ** (24 - trainer.progress.skipped)


def test_bf32_gives_nearly_the_fp32_gradient_and_the_next_trainer_is_exact_again():
    def found(precision):
        settings = ModelSettings(**tiny.SHAPE | {"d_model": 64, "dropout": 0})
        trainer = new_trainer(
            NativeBackend(settings), TrainSettings(), 23, torch.device("cpu"), precision=precision
        )
        trainer.step(LOPSIDED)
        return trainer.gradients.flat

    before, rounded, after = map(found, ("fp32", "bf32", "fp32"))
    assert (rounded - before).norm() < 0.15 * before.norm() and after.equal(before)
    if torch.cpu._is_avx512_bf16_supported():  # other CPUs stay exact
        assert not rounded.equal(before)


def test_a_snapshot_keeps_its_step_while_training_goes_on(tmp_path):
    trainer = tiny.trainer(ema_decay=0.9)
    trainer.step(LOPSIDED)
    snapshot, files = trainer.snapshot(), (trainer.weights(), trainer.state())
    trainer.step(LOPSIDED)
    snapshot.write_weights(tmp_path / "weights")
    snapshot.write_state(tmp_path)
    progress = Progress.from_json((tmp_path / PROGRESS_FILE).read_bytes())
    optimizer, ema = (Weights.of_file(tmp_path / name) for name in (OPTIMIZER_FILE, EMA_FILE))
    written = Weights.of_file(tmp_path / "weights"), TrainingState(progress, optimizer, ema)
    assert written == files != (trainer.weights(), trainer.state())


def test_the_curves_count_both_sides_and_the_targets_alone():
    hooks, points = tiny.Hooks(), []
    hooks.log = lambda step, kind, values: points.append(values)
    tiny.fit(tiny.trainer(steps=1), hooks)
    sources, targets = (
        sum(map(len, s)) for s in zip(*next(tiny.plan().batches()).examples, strict=True)
    )
    share = points[0]["target_tokens_per_second"] / points[0]["tokens_per_second"]
    assert share == pytest.approx(targets / (sources + targets))


def test_the_embeddings_learn_at_their_own_multiple_of_the_rate():
    model = tiny.model()
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    rate = tiny.trainer(model, embedding_rate_scale=3.0).step(tiny.examples((5, 6), (7, 3))).rate
    moved = {name: (model.state_dict()[name] - before[name]).abs().max() for name in before}
    assert moved["embedding.weight"] == pytest.approx(3 * rate, rel=0.01)  # Adam's first step
    assert moved["encoder.layers.0.feed_forward.sublayer.w_1.weight"] == pytest.approx(
        rate, rel=0.01
    )
