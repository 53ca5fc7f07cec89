"""Stock `nn.Transformer`, on our batches."""

from itertools import chain

import torch
from stock import StockTrainer, real_tokens
from trial import Stopwatch, Trial, finish

from attnflow.model.training.hardware import DTYPES, use_bf32

SENTENCES_AT_ONCE = 128


def main(trial: Trial) -> None:
    torch.set_flush_denormal(True)  # as ours does
    corpus = trial.corpus
    use_bf32(trial.precision in ("bf32", "bf16"))
    dtype = DTYPES.get(trial.precision, torch.float32)
    trainer = StockTrainer(trial.model, trial.train, corpus.size, torch.device("cpu"), dtype)

    def translate() -> list[str]:
        sources = corpus.tokenizer.encode(corpus.text("valid.en"))
        order = torch.tensor([len(source) for source in sources]).argsort()
        trainer.average.eval()
        found = [
            trainer.average.greedy([sources[row] for row in rows.tolist()])
            for rows in order.split(SENTENCES_AT_ONCE)
        ]
        trainer.average.train()
        by_row = sorted(zip(order.tolist(), chain(*found), strict=True))
        return [corpus.tokenizer.decode(tokens) for _, tokens in by_row]

    batches, watch = corpus.batches(trial.train), Stopwatch(trial)
    for batch in batches:
        trainer.step(batch.examples)
        if watch.lap(*real_tokens(batch.examples), translate):
            finish(**watch.result())


if __name__ == "__main__":
    main(Trial.read())
