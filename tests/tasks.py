"""A small corpus, model and trainer for each task."""

import functools
from dataclasses import replace

import pyarrow as pa
import tiny
import torch

from attnflow.data.batches import BatchPlan
from attnflow.data.text.sides import DOCUMENTS, LABELS, SUMMARIES
from attnflow.data.tokens import text_rows
from attnflow.model.backends.native.building import new_network
from attnflow.model.settings import ModelSettings, NoiseSettings
from attnflow.model.tasks import TASKS as KNOWN
from attnflow.model.training.distributed import ProcessGroup
from attnflow.model.training.loop import train
from attnflow.model.training.validation import Validator
from attnflow.model.vocabulary.tokenizer import load_tokenizer

TASKS = {
    "translate": KNOWN["translate"],
    "language_model": KNOWN["language_model"],
    "masked_lm": replace(KNOWN["masked_lm"], noise=NoiseSettings(rate=0.15)),
    "classify": replace(KNOWN["classify"], labels=("clauses", "plain")),
    "infilling": replace(KNOWN["denoise"], noise=NoiseSettings()),
    "spans": replace(KNOWN["denoise"], noise=NoiseSettings(kind="spans")),
    "summarize": KNOWN["summarize"],
}


@functools.cache
def vocabulary():
    return load_tokenizer(tiny.pieces())


def corpus(task, split="valid"):
    texts = tiny.text(split, "en")
    answer = {
        DOCUMENTS: lambda text: "",
        LABELS: lambda text: "clauses" if "," in text else "plain",
        SUMMARIES: lambda text: " ".join(text.split()[:3]),
    }.get(task.roles)
    return texts, list(map(answer, texts)) if answer else tiny.text(split, "de")


def settings(task, **changes):
    absent = {f"{stack}_layers": 0 for stack in ("encoder", "decoder") if stack not in task.stacks}
    return ModelSettings(**{**tiny.SHAPE, "dropout": 0.0, "max_length": 48, **absent, **changes})


def network(task, **changes):
    torch.manual_seed(0)
    return new_network(settings(task, **changes), vocabulary().vocab_size, len(task.labels))


def batches(task, position=(), batch_tokens=250):
    sources, targets = corpus(task)
    examples = task.examples_for(vocabulary(), 48)
    shard = pa.table({"source": sources, "target": targets, "part": [0] * len(sources)})
    rows = text_rows(shard, examples.rows)
    plan = BatchPlan(
        lambda _: rows, 1, batch_tokens, seed=1, context=examples.window, **vars(ProcessGroup())
    )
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
    fit(task, trainer := tiny.trainer(network(task), task=task, optimizer="muon", **changes))
    return tiny.folder(trainer.model, task=task, decode=task.default_decode)
