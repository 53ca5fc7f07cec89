"""LoRA on our own layers and on a user's network. Public checkpoints are in test_pretrained.py."""

import pytest
import tasks
import tiny
import torch
from torch.testing import assert_close

from attnflow import RunError
from attnflow.model.averaging import average
from attnflow.model.network.adapters import merged_weights
from attnflow.model.settings import LoraSettings

LORA = LoraSettings(rank=2)
KINDS = {
    "transformer": {},
    "marian": {"positions": "sinusoidal_halves", "output_bias": True, "start_vector": True},
    **{name: tiny.SWAPPED[name] for name in ("lstm", "conv", "performer")},
}
BATCH = tiny.examples((4, 6), (7, 3))


def adapted(parent, changes, vocab=tiny.VOCAB):
    network = tiny.model(vocab, **changes)
    network.start_from(parent, same_labels=True)
    network.add_adapters(LORA)
    return network


@pytest.mark.parametrize("new_tokens", [0, 3])
@pytest.mark.parametrize("kind", KINDS)
def test_adapters_start_at_the_parent_learn_resume_and_merge(kind, new_tokens):
    parent_network = tiny.model(**KINDS[kind]).eval()
    parent = parent_network.state_dict()
    vocab = tiny.VOCAB + new_tokens
    network = adapted(parent, KINDS[kind], vocab)
    before = tiny.logits(parent_network, BATCH)
    assert_close(tiny.logits(network.eval(), BATCH)[:, : tiny.VOCAB], before)

    trainer = tiny.trainer(network, learning_rate=0.05, warmup_steps=1, ema_decay=0.5)
    losses = [trainer.step(BATCH).totals.loss for _ in range(6)]
    assert losses[-1] < losses[0]
    checkpoint = trainer.weights()
    assert not checkpoint.keys() & dict(parent_network.named_parameters()).keys()

    resumed = tiny.trainer(adapted(parent, KINDS[kind], vocab), ema_decay=0.5)
    resumed.restore(checkpoint, trainer.state())
    expected = tiny.logits(network.eval(), BATCH)
    assert torch.equal(tiny.logits(resumed.model.eval(), BATCH), expected)

    whole = tiny.model(vocab, **KINDS[kind]).eval()
    whole.load(dict(average([merged_weights(parent, checkpoint, LORA)])))
    assert_close(tiny.logits(whole, BATCH), expected, atol=1e-5, rtol=1e-4)


def test_a_new_head_is_trained_in_full_and_a_frozen_matrix_gets_no_adapter():
    parent = tasks.network(tasks.TASKS["masked_lm"]).state_dict()
    network = tasks.network(tasks.TASKS["classify"])
    network.start_from(parent, same_labels=False)
    network.encoder.layers[0].requires_grad_(False)
    network.add_adapters(LORA)
    stored = network.checkpoint_tensors()
    assert network.head["weight"].requires_grad and "head.weight" in stored
    assert not any(name.startswith("encoder.layers.0.") for name in stored)
    whole = tasks.network(tasks.TASKS["classify"])
    assert merged_weights(parent, stored, LORA).keys() == whole.state_dict().keys()


def test_lora_is_refused_if_all_matrices_are_frozen():
    network = tiny.model()
    network.start_from(tiny.model().state_dict(), same_labels=True)
    network.encoder.requires_grad_(False)
    network.decoder.requires_grad_(False)
    with pytest.raises(RunError, match="no matrix to adapt"):
        network.add_adapters(LORA)
