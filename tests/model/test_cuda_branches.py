"""Every task's training and decoding, on a pretend GPU."""

from dataclasses import replace

import pytest
import tasks
import tiny
import torch
from pretend_gpu import GPU, pretend_gpu
from tasks import TASKS
from team import on_workers
from torch.testing import assert_close

from attnflow.model.backends.loading import open_model
from attnflow.model.backends.native.backend import NativeBackend
from attnflow.model.search.beam import Rules, beam_search
from attnflow.model.search.lengths import LengthLimit
from attnflow.model.settings import DecodeSettings, TrainSettings
from attnflow.model.training.distributed import ProcessGroup
from attnflow.model.training.setup import new_trainer

pytestmark = pytest.mark.usefixtures("one_thread")

every_task = pytest.mark.parametrize("name", TASKS)


def trainer_for(name, device, optimizer="adam", shape=(), **options):
    task = TASKS[name]
    layers = dict.fromkeys(task.layer_keys, 1)
    settings = TrainSettings(
        steps=2, valid_sentences=2, optimizer=optimizer, ema_decay=0.9, clip_norm=0.1
    )
    model, size = tasks.settings(task, **layers, **dict(shape)), tasks.vocabulary().vocab_size
    return new_trainer(NativeBackend(model), settings, size, device, task=task, **options)


def first_batch(name):
    return next(tasks.batches(TASKS[name]))


@every_task
def test_training_validating_and_resuming_give_what_the_cpu_gives(name):
    expected = tasks.fit(TASKS[name], cpu := trainer_for(name, torch.device("cpu")))
    with pretend_gpu():
        found = tasks.fit(TASKS[name], gpu := trainer_for(name, GPU, precision="fp32"))
        gpu.restore(*found.saved[2])
        assert gpu.model.device == GPU and gpu.weights() == found.saved[2][0]
    assert found.curves["valid", 2] == pytest.approx(expected.curves["valid", 2], rel=1e-4)
    assert_close(gpu.gradients.flat, cpu.gradients.flat)
    assert found.saved[2][0].keys() == cpu.model.state_dict().keys()


@every_task
@pytest.mark.parametrize(("generation", "optimizer"), [(9, "muon"), (7, "adam")])
def test_a_step_and_a_checkpoint_wait_for_the_card_once(name, generation, optimizer):
    with pretend_gpu(generation) as card:
        trainer, batch = trainer_for(name, GPU, optimizer, {"dropout": 0.1}), first_batch(name)
        card.waits.clear()
        trainer.step(
            batch.examples, batch.target_tokens, meanwhile=lambda: card.waits.append("next")
        )
        trainer.snapshot()
    assert card.waits == ["next", "tolist"]
    assert trainer.precision == {9: "bfloat16", 7: "float16"}[generation]
    assert not torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize("kind", ["window", "strided", "linformer", "performer"])
def test_each_efficient_attention_keeps_its_tensors_on_the_card(kind):
    with pretend_gpu():
        trainer = trainer_for("translate", GPU, shape=tiny.SWAPPED[kind])
        assert trainer.step(first_batch("translate").examples).gradient_norm > 0


def test_a_tensor_that_is_left_on_the_cpu_fails():
    with pretend_gpu():
        trainer = trainer_for("translate", GPU)
        trainer.model.embedding.positions = trainer.model.embedding.positions.cpu()
        with pytest.raises(RuntimeError, match=r"embedding got a CPU tensor of shape \(48, 16\)"):
            trainer.step(first_batch("translate").examples)


@every_task
@pytest.mark.filterwarnings("ignore:.*lacks <mask>")
@pytest.mark.parametrize("temperature", [0.0, 0.7])
def test_a_model_answers_as_on_the_cpu(name, temperature):
    folder, texts = tasks.trained(name), ["The dog <mask> the cat.", "A cat <mask>."]
    decode = replace(folder.task.default_decode, temperature=temperature, top_p=0.9, max_tokens=5)
    expected = open_model(folder, decode, "cpu").predict(texts)
    with pretend_gpu():
        model = open_model(folder, decode)
        assert model.model.device == GPU and model.predict(texts) == expected
        assert model.attention(texts[1]).kinds


@torch.no_grad()
def test_beam_search_waits_for_the_card_once_at_each_position():
    sources = [source for source, _ in tiny.examples((5, 1), (3, 1), (7, 1))]
    with pretend_gpu() as card:
        model, rules = tiny.model().to(GPU).eval(), Rules.of(tiny.END, [0, 1], [tiny.END], GPU)
        card.waits.clear()
        limits = [LengthLimit(length, length) for length in (4, 6, 5)]
        beam_search(model.start_decoding(sources), limits, rules, DecodeSettings(), n_best=4)
    assert card.waits == ["copy"] * 6


def on_a_t4_beside_an_a100():
    with pretend_gpu(generation=[8, 7][ProcessGroup().rank]):
        trainer, batch = trainer_for("translate", GPU), first_batch("translate")
        trainer.step(batch.examples, batch.target_tokens)
        return (
            trainer.precision,
            trainer.notes[0],
            trainer.weights().digest(),
            trainer.gradients.flat.tolist(),
        )


def test_workers_on_different_cards_agree_on_one_precision():
    first, second = on_workers(2, on_a_t4_beside_an_a100)
    assert first == second
    assert first[:2] == ("float16", "the workers' devices differ, so all compute in float16")
    exact = trainer_for("translate", torch.device("cpu"))
    exact.step(first_batch("translate").examples)
    assert torch.cosine_similarity(torch.tensor(first[3]), exact.gradients.flat, 0) > 0.999
