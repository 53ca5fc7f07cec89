"""Fine-tuning a small checkpoint for a few steps, as the stages do it but with no store."""

from dataclasses import replace

import tiny
import torch

from attnflow.infra.home import Home
from attnflow.model.description import Use
from attnflow.model.settings import DecodeSettings, TrainSettings
from attnflow.model.tasks import TRANSLATE
from attnflow.model.training.lora import merged
from attnflow.model.training.parent_check import ParentCheck
from attnflow.model.training.setup import new_trainer
from attnflow.model.vocabulary.alphabet import Alphabet
from attnflow.pipelines.models.references import find

ENGLISH = ["The dog sees the child.", "A friend.", "The old man finds a small book in the house."]
GERMAN = ["Der Hund sieht das Kind.", "Ein Freund.", "Der alte Mann findet ein Buch."]
GREEDY = DecodeSettings(beam=1, max_tokens=6, keep_placeholders=False)


def read(path):
    return find(str(path), Home.find()).read()


def child_of(parent, source="en", target="de", task=TRANSLATE, letters="", **use):
    """The model that the `vocab` stage makes of a parent. It has the parent's weights."""
    fitted = parent.fitted(Use(task, source, target, will_train=True, **use), "it")
    settings = fitted.backend.recipe_settings() | {"dropout": 0.0}
    child, _ = fitted.backend.for_training(fitted, settings, Alphabet(frozenset(letters)))
    return child


def trainer_of(parent, child, lora=None, rate=0.01):
    """A trainer whose network has passed the check against its parent."""

    def prepare(network):
        check = ParentCheck(parent, network, child.task, ENGLISH[:1])
        network.start_from(parent.weights, parent.task.labels == child.task.labels)
        if lora:
            network.add_adapters(lora)
        check.verify()

    size = child.vocabulary.tokenizer().vocab_size
    settings = TrainSettings(learning_rate=rate, warmup_steps=1, label_smoothing=0.0)
    options = {"task": child.task, "precision": "fp32", "prepare": prepare}
    return new_trainer(child.backend, settings, size, torch.device("cpu"), **options)


def examples_of(child, sources=ENGLISH, targets=GERMAN):
    maker = child.task.examples_for(child.vocabulary.tokenizer(), child.max_length)
    return maker.held_out(sources, targets)[0]


def finished(parent, child, trainer, lora=None):
    """The model that the `average` stage makes of a trainer's weights."""
    weights = trainer.weights()
    if lora:
        (whole,) = merged(child, parent, lora, [weights])
        weights = tiny.on_disk(whole)
    return replace(child, weights=weights, decode=DecodeSettings(beam=1)).finished()
