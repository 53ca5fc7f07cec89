"""A small corpus, model and trainer for each task."""

import functools
from dataclasses import replace

import pyarrow as pa
import tiny
import torch

from attnflow.data.batches import BatchPlan
from attnflow.data.tokens import text_rows
from attnflow.model.folder import ModelFolder
from attnflow.model.network.families import new_network
from attnflow.model.settings import ModelSettings, NoiseSettings
from attnflow.model.tasks import ABSENT_STACK, Task
from attnflow.model.tasks.examples import examples_for
from attnflow.model.training.loop import train
from attnflow.model.training.validation import Validator
from attnflow.model.vocabulary import Vocabulary

TASKS = {
    "translate": Task(),
    "language_model": Task("language_model"),
    "masked_lm": Task("masked_lm", noise=NoiseSettings(rate=0.15)),
    "classify": Task("classify", ("clauses", "plain")),
    "infilling": Task("denoise", noise=NoiseSettings()),
    "spans": Task("denoise", noise=NoiseSettings(kind="spans")),
    "summarize": Task("summarize"),
}


@functools.cache
def vocabulary():
    return Vocabulary(tiny.pieces())


def corpus(task, split="valid"):
    texts = tiny.text(split, "en")
    answer = {
        "documents": lambda text: "",
        "labels": lambda text: "clauses" if "," in text else "plain",
        "summaries": lambda text: " ".join(text.split()[:3]),
    }.get(task.traits.reads)
    return texts, list(map(answer, texts)) if answer else tiny.text(split, "de")


def settings(task, **changes):
    absent = {stack: 0 for family, stack in ABSENT_STACK.items() if family == task.traits.family}
    return ModelSettings(**{**tiny.SHAPE, "dropout": 0.0, "max_length": 48, **absent, **changes})


def network(task, **changes):
    torch.manual_seed(0)
    return new_network(settings(task, **changes), vocabulary().size, len(task.labels))


def batches(task, position=(), batch_tokens=250):
    sources, targets = corpus(task)
    examples = examples_for(task, vocabulary(), 48)
    shard = pa.table({"source": sources, "target": targets, "part": [0] * len(sources)})
    rows = text_rows(shard, examples.rows)
    plan = BatchPlan(lambda _: rows, 1, batch_tokens, seed=1, context=examples.window)
    return examples.batches(plan.batches(position), seed=1)


def fit(task, trainer, hooks=None):
    hooks, held_out = hooks or tiny.Hooks(), (side[:12] for side in corpus(task, "test"))
    validate = Validator(vocabulary(), *held_out, "de", task=task)
    validate.decode = replace(validate.decode, max_tokens=4)
    train(trainer, batches(task, trainer.progress.position), validate, hooks)
    return hooks


@functools.cache
def trained(name, steps=30):
    task = TASKS[name]
    changes = {"steps": steps, "checkpoint_every": steps, "learning_rate": 0.02}
    fit(task, trainer := tiny.trainer(network(task), optimizer="muon", **changes))
    return ModelFolder(settings(task), "en", "de", trainer.weights(), tiny.pieces(), task)
