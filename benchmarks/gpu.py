"""Training speed on one GPU, beside stock `nn.Transformer` with autocast and fused Adam.

    python benchmarks/gpu.py [base] [big] [lora]

It needs only PyTorch, NumPy and safetensors, and runs from a checkout that is not installed.
The contender `sharded` takes every GPU. `lora` tunes a Llama of 1.1B random weights, held in bf16
and in 4 bits, and is left out without transformers, PEFT and bitsandbytes.
"""

import argparse
import json
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from cards import import_checkout, on_every_card
from random_llama import lora_trainer, missing_libraries
from results import Results

SHAPES = {
    "base": {},
    "big": {"d_model": 1024, "heads": 16, "d_ff": 4096, "dropout": 0.3},
    "tiny": {"d_model": 32, "heads": 2, "d_ff": 64, "encoder_layers": 1, "decoder_layers": 1},
}
LLAMAS = {
    "lora": {
        "hidden_size": 2048,
        "intermediate_size": 5632,
        "num_hidden_layers": 22,
        "num_attention_heads": 32,
        "num_key_value_heads": 4,
    },
    "tiny-lora": {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1},
}
BASES = {"bf16": None, "int4": "int4"}  # how LoRA's frozen weights are held
OURS = {
    "eager": {"compile": False},
    "compiled": {"compile": True},
    "kernels": {"compile": True, "cuda_kernels": True},
    "sharded": {"sharded": True},
}
FIRST_WORD, END = 3, 2
# CUDA graphs run each new shape eagerly once, record it the second time, and replay it only then.
WARM_PASSES = 2


class Batch(NamedTuple):
    examples: list[tuple[np.ndarray, np.ndarray]]  # one worker's
    of_all_workers: list[tuple[np.ndarray, np.ndarray]]


def batches(batch_tokens: int, vocab_size: int) -> Iterator[Batch]:
    """Pairs of about 30 tokens a side with a long tail, grouped by length as in our batch plan."""
    random = np.random.default_rng(0)
    shares = np.cumsum(1 / np.arange(1, vocab_size - FIRST_WORD + 1))  # Zipf's law
    pairs = 4 * batch_tokens  # enough for about 120 batches
    sources = random.gamma(3, 9, pairs) + 3
    lengths = np.stack([sources, sources * random.lognormal(0.02, 0.18, pairs)], axis=1)
    lengths = lengths.clip(2, 200).astype(int)
    lengths = lengths[np.argsort(lengths.max(axis=1), kind="stable")]
    ends = lengths.cumsum().reshape(-1, 2)
    drawn = np.searchsorted(shares, random.random(ends[-1, 1]) * shares[-1])
    tokens = (drawn + FIRST_WORD).astype(np.int32)
    tokens[ends - 1] = END
    cuts, before = [0], np.pad(lengths.cumsum(axis=0), ((1, 0), (0, 0))).T
    while cuts[-1] < pairs:
        fit = min(np.searchsorted(side, side[cuts[-1]] + batch_tokens, "right") for side in before)
        cuts.append(max(fit - 1, cuts[-1] + 1))
    spans = np.stack([ends - lengths, ends], axis=2)
    while True:
        for group in random.permutation(len(cuts) - 2):  # the last is a mere rest
            rows = spans[cuts[group] : cuts[group + 1]].tolist()
            examples = [(tokens[a:b], tokens[c:d]) for (a, b), (c, d) in rows]
            yield Batch(examples, examples)


def measure_on_devices(options: argparse.Namespace, shape: str, who: str) -> dict:
    """Measure a contender on the one device, or on the first of all the devices that it takes."""
    import torch

    import_checkout()
    device = torch.device(options.device)
    if who == "sharded":
        return on_every_card(device.type, measure, options, shape, who)[0]
    return measure(device, options, shape, who)


def measure(device: Any, options: argparse.Namespace, shape: str, who: str) -> dict:
    import torch
    from stock import StockTrainer, real_tokens

    from attnflow.model.backends.native.backend import NativeBackend
    from attnflow.model.backends.native.building import new_network
    from attnflow.model.settings import ModelSettings, TrainSettings
    from attnflow.model.training.distributed import ProcessGroup
    from attnflow.model.training.hardware import DTYPES, describe, peak_flops
    from attnflow.model.training.loop import Prefetcher
    from attnflow.model.training.setup import new_trainer

    group = ProcessGroup()
    model = ModelSettings(**SHAPES.get(shape, {}))
    settings = TrainSettings(batch_tokens=options.batch_tokens)
    with torch.device("meta"):
        shapes = new_network(model, options.vocab_size)
    arguments, dtype = (model, settings, options.vocab_size, device), DTYPES[options.precision]
    on_gpu = device.type == "cuda"
    timed_steps = options.rounds * options.steps
    # The warm-up goes through the very batches that are timed, so that no shape is new afterwards.
    stream = cycle(islice(batches(options.batch_tokens, options.vocab_size), timed_steps))
    if who == "stock":
        stock, notes = StockTrainer(*arguments, dtype), []

        def step() -> Batch:
            stock.step((batch := next(stream)).examples)
            return batch
    else:
        if shape in LLAMAS:
            sizes = LLAMAS[shape] | {"vocab_size": options.vocab_size}
            trainer = lora_trainer(sizes, device, BASES[who], precision=options.precision)
            shapes = trainer.model
        else:
            trial = next(batches(options.batch_tokens, options.vocab_size)).examples
            trainer = new_trainer(
                NativeBackend(model),
                *arguments[1:],
                precision=options.precision,
                trial=trial,
                **OURS[who],
            )
        stream = (Batch(group.share(batch.examples), batch.examples) for batch in stream)
        feed, notes = Prefetcher(stream, trainer), trainer.notes + trainer.warnings

        def step() -> Batch:
            trainer.step((batch := feed.take()).examples, meanwhile=feed.prepare_next)
            return batch

    def run(steps: int) -> dict[str, float]:
        started, targets, flops = time.perf_counter(), 0, 0.0
        for _ in range(steps):
            source, target = real_tokens(examples := step().of_all_workers)
            length = (source + target) / (2 * len(examples))
            targets += target
            flops += shapes.flops(source, target, length)
        if on_gpu:
            torch.cuda.synchronize(device)
        return {"seconds": time.perf_counter() - started, "targets": targets, "flops": flops}

    if group.world_size > 1:
        notes = [f"{group.world_size} workers, each with this peak", *notes]
    return {
        "warm_up": run(WARM_PASSES * timed_steps),
        "rounds": [run(options.steps) for _ in range(options.rounds)],
        "peak_gb": torch.cuda.max_memory_reserved(device) / 1e9 if on_gpu else "no GPU",
        "peak_flops": sum(group.gather(peak_flops(device, dtype))),
        "conditions": {"hardware": describe(device), "torch": torch.__version__}
        | ({f"{shape}, {who}": "; ".join(notes)} if notes else {}),
    }


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add, everyone = parser.add_argument, ["stock", *OURS, *BASES]
    shape_names = ", ".join([*SHAPES, *LLAMAS])
    add("shapes", nargs="*", default=["base", "big", "lora"], help=f"of {shape_names}")
    add("--contenders", nargs="+", choices=everyone, default=everyone)
    add("--device", default="cuda:0")
    add("--precision", choices=["bf16", "fp32"], default="bf16")
    add("--batch-tokens", type=int, default=25_000)
    add("--vocab-size", type=int, default=37_000)
    add("--steps", type=int, default=30, help="in each round")
    add("--rounds", type=int, default=3)
    add("--output", type=Path, help="also write the results to this name, as .md and .json")
    add("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.shapes) - {*SHAPES, *LLAMAS}:
        parser.error(f"{unknown.pop()} is not a shape. The shapes are {shape_names}.")
    return options


def compare(options: argparse.Namespace, shape: str, results: Results) -> None:
    """Each in its own process, so that none inherits another's memory, graphs or failure."""
    what, stock = f"{shape}, target tokens/s", []
    if shape in LLAMAS and missing_libraries():
        results.conditions[shape] = f"not run, for lack of {', '.join(missing_libraries())}"
        return
    suitable = BASES if shape in LLAMAS else ["stock", *OURS]
    for who in (who for who in suitable if who in options.contenders):
        command = [sys.executable, *sys.argv, "--child", shape, who]
        child = subprocess.run(command, stdout=subprocess.PIPE, text=True)
        if child.returncode:
            results.fail(f"{shape}, {who}")
            continue
        result = json.loads(child.stdout.splitlines()[-1])
        results.conditions |= result["conditions"]
        rates = [each["targets"] / each["seconds"] for each in result["rounds"]]
        for rate, each in zip(rates, result["rounds"], strict=True):
            results.add(what, who, rate)
            share = each["flops"] / each["seconds"] / result["peak_flops"]
            results.add(f"{shape}, model FLOPs utilisation, %", who, 100 * share)
        for rate, theirs in zip(rates, stock, strict=False):  # a round has the same batches for all
            results.add(what, f"{who} / stock", rate / theirs)
        results.add(f"{shape}, peak GB", who, result["peak_gb"])
        results.add(f"{shape}, seconds of warm-up", who, result["warm_up"]["seconds"])
        stock = rates if who == "stock" else stock


def main() -> int:
    options = parse()
    if options.child:
        print(json.dumps(measure_on_devices(options, *options.child)))
        return 0
    results = Results(options.output, command=shlex.join(sys.argv))
    for shape in options.shapes:
        compare(options, shape, results)
    print(f"\n{results.table()}")
    return bool(results.failures)


if __name__ == "__main__":
    sys.exit(main())
