"""attnflow's bare loop: a worker's trainer and batches, with no Ray, Prefect or MLflow around."""

import statistics
import time

import torch
from trial import Stopwatch, Trial, finish

from attnflow.model.backends.native.backend import NativeBackend
from attnflow.model.training.setup import new_trainer

PRODUCTS = (4096, 512, 2048), (2048, 2048, 2048)


def product_rate(dtype: torch.dtype) -> float:
    """FLOP/s of large matrix products: the median over a second, for the better shape."""
    rates = []
    for rows, inner, columns in PRODUCTS:
        a = torch.randn(rows, inner, dtype=dtype)
        b = torch.randn(inner, columns, dtype=dtype)
        output, times = a @ b, []
        while sum(times) < 1:
            started = time.perf_counter()
            torch.mm(a, b, out=output)
            times.append(time.perf_counter() - started)
        rates.append(2 * rows * inner * columns / statistics.median(times))
    return max(rates)


def main(trial: Trial) -> None:
    corpus = trial.corpus
    backend = NativeBackend(trial.model)
    cpu = torch.device("cpu")
    trainer = new_trainer(backend, trial.train, corpus.size, cpu, precision=trial.precision)

    def translate() -> list[str]:
        from attnflow.model.backends.loading import open_model
        from attnflow.model.folder import ModelFolder
        from attnflow.model.settings import DecodeSettings
        from attnflow.model.vocabulary.sentencepiece_model import SentencePieceVocabulary
        from attnflow.model.weights import Weights

        folder = ModelFolder(
            backend=NativeBackend(trial.model),
            vocabulary=SentencePieceVocabulary.of(corpus.pieces),
            source="en",
            target="de",
            weights=Weights.temporary((trainer.ema or trainer.model.state_dict()).items()),
        )
        return open_model(folder, DecodeSettings(beam=1), "cpu").translate(corpus.text("valid.en"))

    batches, watch = corpus.batches(trial.train), Stopwatch(trial)
    for batch in batches:
        trainer.step(batch.examples)
        source, target = (sum(map(len, side)) for side in zip(*batch.examples, strict=True))
        if watch.lap(source, target, translate):
            result = watch.result()
            finish(**result, product_rate=trial.product_rate and product_rate(trainer.dtype))


if __name__ == "__main__":
    main(Trial.read())
