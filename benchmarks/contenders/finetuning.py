"""Fine-tuning a public checkpoint, by our trainer or by `Seq2SeqTrainer`, each as is usual."""

import gzip
import json
import time
from itertools import count

import pyarrow as pa
import torch
import transformers
from trial import TASK, finish, peak_megabytes

from attnflow.data.batches import BatchPlan
from attnflow.infra.home import Home
from attnflow.model.backends.finetuning import Tuning
from attnflow.model.settings import TrainSettings
from attnflow.model.training.setup import new_trainer
from attnflow.model.vocabulary.tokenizer import load_tokenizer
from attnflow.pipelines.models.references import find

PEERS_SENTENCES = 16  # in a batch, as in the library's guide to translation
PREFIX = "translate English to German: "


class Meter:
    """Real tokens: both sides, with the prefix and without padding. The first step warms up."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self.started, self.tokens = seconds, None, 0

    def lap(self, tokens: int) -> None:
        if self.started is None:
            self.started = time.perf_counter(), time.process_time()
            return
        self.tokens += tokens
        if (seconds := time.perf_counter() - self.started[0]) >= self.seconds:
            busy = time.process_time() - self.started[1]
            finish(tokens=self.tokens, seconds=seconds, busy=busy, peak_mb=peak_megabytes())


def ours(model: str, sources: list[str], targets: list[str], meter: Meter) -> None:
    folder = find(model, Home.find()).read()
    tokenizer, prefix = load_tokenizer(folder.vocabulary), folder.backend.checkpoint.template.before
    sides = tokenizer.encode(sources), tokenizer.encode(targets, target=True)
    columns = [pa.array(side, pa.list_(pa.int32())) for side in sides]
    shard = pa.table([*columns, [0] * len(sources)], names=["source", "target", "part"])
    usual = Tuning(
        folder.backend.finetuning_defaults(False),
        [f"train.{key}" for key in vars(TrainSettings())],
        None,
    )
    settings = usual.training(TrainSettings(), sum(map(len, sides[1])), lambda _: 1000)
    trainer = new_trainer(
        *(folder.backend, settings, tokenizer.vocab_size, torch.device("cpu")),
        precision="fp32",
        prepare=lambda network: network.start_from(folder.weights, True),
    )
    for batch in BatchPlan(lambda _: shard, 1, settings.batch_tokens, settings.seed).batches():
        trainer.step(batch.examples)
        meter.lap(sum(len(prefix) + len(source) + len(target) for source, target in batch.examples))


def theirs(model: str, sources: list[str], targets: list[str], meter: Meter) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    network = transformers.AutoModelForSeq2SeqLM.from_pretrained(model)
    encoded = tokenizer([PREFIX + source for source in sources], text_target=targets)
    rows = [dict(zip(encoded, row, strict=True)) for row in zip(*encoded.values(), strict=True)]
    pad, sizes, steps = transformers.DataCollatorForSeq2Seq(tokenizer, network), [], count()

    def collate(batch: list[dict]) -> object:
        sizes.append(sum(len(row["input_ids"]) + len(row["labels"]) for row in batch))
        return pad(batch)

    class Watch(transformers.TrainerCallback):
        def on_step_end(self, *_: object, **__: object) -> None:
            meter.lap(sizes[next(steps)])

    arguments = transformers.Seq2SeqTrainingArguments(
        "output", per_device_train_batch_size=PEERS_SENTENCES, use_cpu=True, report_to="none"
    )
    transformers.Seq2SeqTrainer(network, arguments, collate, rows, callbacks=[Watch()]).train()


def main(who: str, model: str, files: list[str], seconds: float) -> None:
    def lines(name: str) -> list[str]:
        with gzip.open(name, "rt", encoding="utf-8") as file:
            return [line.strip() for line in file]

    (ours if who == "ours" else theirs)(model, *map(lines, files), Meter(seconds))


if __name__ == "__main__":
    main(**json.loads(TASK.read_text()))
