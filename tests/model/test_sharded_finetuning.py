"""Public checkpoints are fine-tuned on sharded workers as they are on one."""

import pretrained
import pytest
import torch
from test_pretrained import CLASSIFY, child_of, examples_of
from test_sharding import CPU, LORA, on_workers, whole_gradient

from attnflow.model.settings import LoraSettings, TrainSettings
from attnflow.model.tasks import TRANSLATE
from attnflow.model.training.setup import new_trainer
from attnflow.model.training.validation import Validator

pytestmark = pytest.mark.slow

CHECKPOINTS = [
    (kind, lora)
    for kind in ("t5", "flan", "bart", "nllb", "gpt2", "llama", "bert")
    for lora in (None, LORA)
]
CHECKPOINTS += [("llama", LoraSettings(rank=2, base="int4"))]


def tune_every_checkpoint(models):
    results = []
    for kind, lora in CHECKPOINTS:
        parent, child = models[kind]

        def prepare(network, parent=parent, lora=lora):
            network.start_from(parent.weights, False)
            if lora:
                network.add_adapters(lora)

        tokenizer = child.vocabulary.tokenizer()
        settings = TrainSettings(learning_rate=1e-4, warmup_steps=1)
        options = {"task": child.task, "precision": "fp32", "sharded": True, "prepare": prepare}
        trainer = new_trainer(child.backend, settings, tokenizer.vocab_size, CPU, **options)
        for _ in range(2):  # At first, half of each adapter is zero.
            trainer.step(trainer.group.share(examples_of(child)))
        answers = ["no", "yes"] if child.task.labels else ["Ein Hund.", "Das Kind sieht ihn."]
        validate = Validator(tokenizer, ["A dog.", "The child."], answers, "de", task=child.task)
        results.append((whole_gradient(trainer), validate(trainer)))
    return results


@pytest.fixture(scope="module")
def tuned_on_one_and_on_two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    models = {}
    for kind in dict(CHECKPOINTS):
        changes = {"encoder_layerdrop": 0, "decoder_layerdrop": 0} if kind == "nllb" else {}
        task = CLASSIFY if kind == "bert" else TRANSLATE
        path = pretrained.make(kind, folder / kind, **changes)
        if kind in ("flan", "llama"):
            model_class = pretrained.KINDS[kind][1]
            model_class.from_pretrained(path, dtype=torch.bfloat16).save_pretrained(path)
        models[kind] = child_of(path, task)
    return tune_every_checkpoint(models), on_workers(2, tune_every_checkpoint, models)[1]


@pytest.mark.parametrize(("kind", "lora"), CHECKPOINTS)
def test_a_public_checkpoint_is_tuned_as_on_one_worker(kind, lora, tuned_on_one_and_on_two):
    index = CHECKPOINTS.index((kind, lora))
    (expected, expected_scores), (gradient, scores) = (r[index] for r in tuned_on_one_and_on_two)
    error = torch.from_numpy(gradient - expected).norm()
    assert error < 1e-2 * torch.from_numpy(expected).norm()
    assert scores == pytest.approx(expected_scores, rel=1e-3)


def tune_with_layerdrop(parent, child, sharded):
    def prepare(network):
        network.start_from(parent.weights, False)

    size = child.vocabulary.tokenizer().vocab_size
    settings = TrainSettings(learning_rate=1e-3, warmup_steps=1)
    options = {"sharded": sharded, "prepare": prepare}
    trainer = new_trainer(child.backend, settings, size, CPU, precision="fp32", **options)
    for module in trainer.model.modules():
        if hasattr(module, "layerdrop"):
            module.layerdrop = 0.4
    return [trainer.step(trainer.group.share(examples_of(child))).totals.loss for _ in range(5)]


def tune_both_ways(parent, child):
    return [tune_with_layerdrop(parent, child, sharded) for sharded in (False, True)]


def test_workers_that_drop_different_layers_learn_as_they_do_unsharded(tmp_path):
    models = child_of(pretrained.make("bart", tmp_path / "bart"))
    for expected, losses in on_workers(2, tune_both_ways, *models):
        assert losses == pytest.approx(expected, rel=1e-4)
