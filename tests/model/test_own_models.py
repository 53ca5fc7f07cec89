"""A user's attention or network goes through the loop, the search and the model folder."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import tasks
import tiny
import torch
from safetensors.torch import load
from team import on_workers
from torch.testing import assert_close

from attnflow import InputError
from attnflow.model.averaging import average
from attnflow.model.backends.loading import open_folder, open_model
from attnflow.model.backends.native.backend import NativeBackend
from attnflow.model.settings import DecodeSettings, ModelSettings, TrainSettings
from attnflow.model.training.setup import new_trainer
from attnflow.model.weights import Weights

pytestmark = pytest.mark.usefixtures("one_thread")

# All that plain PyTorch allows and our own layers never do.
UNRULY = """
from __future__ import annotations
import dataclasses, os, torch
from torch import nn

@dataclasses.dataclass
class Size:
    width: int = 8

class Net(nn.Module):
    def __init__(self, vocab_size):
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, Size().width)
        self.rnn, self.unused = nn.GRU(8, 8, batch_first=True), nn.Linear(3, 3)
        self.output = nn.Linear(8, vocab_size, bias=False)
        self.output.weight = self.embedding.weight
        self.unseeded = nn.Parameter(torch.tensor(list(os.urandom(8))) / 256)
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))
        self.register_buffer("turned", torch.randn(8, 8).T)

    def encode(self, source, source_mask):
        return (self.embedding(source) * source_mask[:, :, None]).sum(1, keepdim=True)

    def decode(self, prefix, memory, source_mask):
        self.calls += self.training
        x = self.embedding(prefix) + (0 if memory is None else memory)
        return self.output(self.rnn(x)[0] @ self.turned + self.unseeded)
"""
SETTINGS = {"steps": 8, "checkpoint_every": 4, "optimizer": "muon", "ema_decay": 0.9}


def unruly(**changes):
    settings = ModelSettings(**{**tiny.SHAPE, "network": "net.py:Net", **changes})
    train, cpu = TrainSettings(warmup_steps=2, **SETTINGS), torch.device("cpu")
    return new_trainer(NativeBackend(settings, UNRULY.encode()), train, 400, cpu)


@pytest.mark.parametrize("name", tiny.SWAPPED)
def test_a_resumed_training_gives_the_same_bits(name):
    changes = {"dropout": 0.2, **tiny.SWAPPED[name]}
    if "network" in changes:
        changes["network_options"] = changes["network_options"] | {"dropout": 0.2}
    whole, first, rest = (tiny.trainer(tiny.model(**changes), **SETTINGS) for _ in range(3))
    for tensor in rest.model.state_dict().values():  # so that all must come from the checkpoint
        tensor.normal_()
    rest.restore(*tiny.fit(first, tiny.Hooks(stop_at=3)).saved[3])
    assert tiny.fit(rest).saved[8] == tiny.fit(whole).saved[8]


def train_all():
    weights = {}
    for name, changes in tiny.SWAPPED.items():
        trainer = tiny.trainer(tiny.model(dtype=torch.float64, **changes), steps=3)
        weights[name] = tiny.serialized(tiny.fit(trainer).saved[3][0])
    tiny.fit(trainer := unruly())
    return weights, trainer.weights().digest()


def test_two_workers_train_what_one_does_and_agree_even_on_weights_that_no_seed_decides():
    (alone, _), (first, second) = train_all(), on_workers(2, train_all)
    assert first == second
    for name, weights in alone.items():
        assert_close(load(first[0][name]), load(weights), rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", tiny.SWAPPED)
@torch.no_grad()
def test_the_cache_gives_the_logits_of_training(name):
    model, batch = tiny.model(**tiny.SWAPPED[name]).eval(), tiny.examples((3, 20), (11, 20))
    expected = tiny.logits(model, batch).log_softmax(1).view(2, 20, -1)
    decoder = model.start_decoding([source for source, _ in batch])
    prefixes = torch.tensor([[[tiny.END, *target]] for _, target in batch])
    found = [decoder.step(prefixes[:, :, :length]) for length in range(1, 21)]
    assert_close(torch.cat(found, dim=1), expected)


@pytest.mark.parametrize("name", ["translate", "language_model"])
def test_tied_weights_and_buffers_are_trained_averaged_stored_and_opened(name):
    task = tasks.TASKS[name]
    trainer = unruly(encoder_layers=int("encoder" in task.stacks), max_length=48)
    saved = tasks.fit(task, trainer).saved
    assert trainer.state().ema["module.calls"] == 8
    assert "module.embedding.weight/variance" in trainer.optimizer.state  # Adam's, though shared
    weights = Weights.temporary(average([weights for weights, _ in saved.values()]))
    folder = tiny.folder(trainer.model, weights, UNRULY.encode(), task=task)
    model = open_model(folder, DecodeSettings(max_tokens=5), "cpu")
    assert model.predict(["The dog.", "A cat sleeps."])[0] == model.predict(["The dog."])[0] != ""
    with pytest.raises(InputError, match=r"net\.py:Net has no attention maps"):
        model.attention("The dog.")


def test_a_users_attention_keeps_its_own_first_weights(tmp_path):
    gate = "self.gate = nn.Linear(2, 2, bias=False)\n        nn.init.ones_(self.gate.weight)"
    code = (tiny.EXAMPLES / "alibi.py").read_text()
    (tmp_path / "a.py").write_text(code.replace("__init__()", f"__init__()\n        {gate}"))
    weights = tiny.model(attention=f"{tmp_path}/a.py:Alibi").state_dict()
    assert [w.min().item() for name, w in weights.items() if "gate" in name] == [1] * 4


@pytest.fixture
def folder(tmp_path):
    """Its code leaves a file behind when it runs."""
    code = (
        tiny.EXAMPLES / "alibi.py"
    ).read_text() + f"open({str(tmp_path / 'ran')!r}, 'w').close()"
    stored = tiny.folder(tiny.model(400, **tiny.SWAPPED["alibi"]), code=code.encode())
    stored.save(tmp_path)
    return tmp_path


def test_a_folder_holds_the_code_by_its_name_alone_and_opens_only_if_trusted(folder):
    config = json.loads((folder / "config.json").read_text())
    assert (config["format"], config["model"]["attention"]) == (7, "alibi.py:Alibi")
    with pytest.raises(InputError, match=r"code in its alibi\.py.*--trust-code"):
        open_folder(folder)
    trusted = open_folder(folder, trust_code=True)
    assert not (folder / "ran").exists()
    assert open_model(trusted, DecodeSettings(max_tokens=3)).translate(["The dog."])[0]
    assert (folder / "ran").exists()


def test_code_that_has_changed_in_a_folder_is_refused(folder):
    (folder / "alibi.py").write_text("print()")
    with pytest.raises(InputError, match=r"alibi\.py is damaged"):
        open_folder(folder, trust_code=True)


def test_a_built_in_attention_needs_no_trust(tmp_path):
    stored = tiny.folder(tiny.model(400, **tiny.SWAPPED["window"]))
    stored.save(tmp_path)
    assert open_folder(tmp_path) == stored


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"attention": "sliding"}, "attention must be full, window, .* or file.py:Class"),
        ({"attention": "a.py"}, "attention must be"),
        ({"network": "lstm"}, "network must be file.py:Class"),
        ({"network": "a.py:A", "attention": "window"}, "takes no model.attention"),
        ({"network": "a.py:A", "decoder_layers": 0}, "for a task with a decoder"),
        ({"attention_options": {"size": 3}}, "no use unless model.attention is set"),
        ({"network_options": {"size": 3}}, "no use unless model.network is set"),
    ],
)
def test_settings_that_name_nothing_or_would_be_ignored_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        replace(ModelSettings(), **changes)


def test_the_examples_import_nothing_of_ours_and_alibi_is_short():
    texts = {path.name: path.read_text() for path in Path(tiny.EXAMPLES).glob("*.py")}
    assert not any("attnflow" in text for text in texts.values())
    assert len(texts["alibi.py"].splitlines()) < 30
