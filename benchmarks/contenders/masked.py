"""A masked model's training step on one long text, and one layer's attention by itself."""

import json
import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
from trial import TASK, finish, peak_megabytes

from attnflow.model.backends.native.backend import NativeBackend
from attnflow.model.network.fast_attention import attend
from attnflow.model.network.packing import Packed
from attnflow.model.settings import ModelSettings, TrainSettings
from attnflow.model.tasks import TASKS
from attnflow.model.training.setup import new_trainer

SHAPE = {"d_model": 128, "heads": 4, "d_ff": 512, "encoder_layers": 2, "decoder_layers": 0}
VOCAB_SIZE, HIDDEN_SHARE, WARM_LENGTH = 4000, 0.15, 32


def median_seconds(work: Callable[[], object], least: float) -> float:
    """The first call warms up, unless it alone takes as long as all should."""
    times: list[float] = []
    while sum(times) < least:
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:] or times)


def measure(kind: str, length: int, seconds: float) -> dict[str, float]:
    cpu, random = torch.device("cpu"), np.random.default_rng(0)
    settings = ModelSettings(**SHAPE, attention=kind, max_length=length, norm="pre")
    trainer = new_trainer(
        NativeBackend(settings),
        TrainSettings(),
        VOCAB_SIZE,
        cpu,
        task=TASKS["masked_lm"],
        precision="fp32",
    )
    text = random.integers(3, VOCAB_SIZE, length)
    places = np.sort(random.choice(length, int(HIDDEN_SHARE * length), replace=False))
    step = median_seconds(lambda: trainer.step([(text, np.c_[places, text[places]])]), seconds)
    peak = peak_megabytes()

    layer = trainer.model.encoder.layers[0].self_attention.sublayer
    qkv = [torch.randn(length, layer.heads, 32, requires_grad=True) for _ in "qkv"]
    packing, d_out = Packed.of([text], cpu).packing, torch.randn_like(qkv[0])

    def attention() -> None:
        attend(layer.attention, qkv, packing, packing, False, fuse=kind == "full").backward(d_out)

    return {"step": step, "peak_mb": peak, "attention": median_seconds(attention, seconds / 2)}


def main(kind: str, lengths: list[int], seconds: float) -> None:
    """Shortest first, so that the process's peak so far is that of the latest length."""
    idle = measure(kind, WARM_LENGTH, seconds / 10)["peak_mb"]
    finish(idle_mb=idle, lengths=[measure(kind, length, seconds) for length in sorted(lengths)])


if __name__ == "__main__":
    main(**json.loads(TASK.read_text()))
