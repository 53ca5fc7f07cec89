"""Training: its speed, its memory, what the engines around it cost, and the time to a BLEU."""

import json
import statistics
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

from bench import Bench, Failed
from trial import Trial

from attnflow.data.settings import VocabSettings
from attnflow.model.backends.native.building import new_network
from attnflow.model.settings import ModelSettings, TrainSettings
from attnflow.model.training.hardware import cpu_has_bf16
from attnflow.pipelines.recipe.loading import load_recipe

TRAINERS = ("stock", "sockeye", "marian", "eole")
LEARNERS = ("stock", "stock-muon", "sockeye")
SHAPES = {
    "tiny": ModelSettings(
        d_model=128, heads=4, d_ff=256, encoder_layers=4, decoder_layers=4, norm="pre"
    ),
    "base": ModelSettings(norm="pre"),
}
OURS_IN_FP32 = "ours in fp32"


class Contender(NamedTuple):
    """A program of `contenders`, and the conditions in which it runs."""

    name: str
    program: str
    environment: str
    precision: str


def rate(steps: list[list[float]]) -> float:
    return sum(source + target for source, target, _ in steps) / sum(step[2] for step in steps)


def speed(shape: str, bench: Bench) -> None:
    options, results = bench.options, bench.results
    trial = Trial(
        corpus=bench.corpus(VocabSettings(size=8000)),
        model=SHAPES[shape],
        train=TrainSettings(batch_tokens=options.batch_tokens),
        threads=options.threads,
        warm_steps=options.warm_steps or (3 if shape == "tiny" else 2),
        steps=options.steps or 2,
        seconds=options.seconds,
        product_rate=shape == "base",
    )
    rates, peaks = [], []
    for order in bench.rounds(_contenders(bench), usual=3):
        rates.append({})
        peaks.append({})
        for who, program, environment, precision in order:
            task = replace(trial, precision=precision).task()
            if result := bench.trial(who, program, task, environment):
                steps = result["steps"]
                rates[-1][who], peaks[-1][who] = rate(steps), result["peak_mb"]
                results.add(f"{shape}, tokens/s", who, rates[-1][who])
                results.add(f"{shape}, peak MB", who, peaks[-1][who])
                size = statistics.mean(source + target for source, target, _ in steps)
                results.add(f"{shape}, real tokens a step", who, size)
                if who == "ours" and result.get("product_rate"):
                    _add_utilisation(bench, trial, steps, result["product_rate"])
    for round_rates, round_peaks in zip(rates, peaks, strict=True):
        round_peaks.pop(OURS_IN_FP32, None)
        in_fp32 = round_rates.pop(OURS_IN_FP32, None)
        if in_fp32 and "ours" in round_rates:
            gain = round_rates["ours"] / in_fp32
            results.add(f"{shape}, tokens/s", f"ours / {OURS_IN_FP32}", gain)
    results.compare(f"{shape}, tokens/s", rates, max)
    results.compare(f"{shape}, peak MB", peaks, min)


def _contenders(bench: Bench) -> list[Contender]:
    """Return ours with its defaults, and each peer in each environment and precision it can use."""
    contenders = [Contender("ours", "ours", "worker", "auto")]
    if cpu_has_bf16():
        contenders.append(Contender(OURS_IN_FP32, "ours", "worker", "fp32"))
    peers = [peer for peer in bench.options.peers or TRAINERS if peer in TRAINERS]
    for peer, environment in product(peers, bench.options.environments):
        has_bf16 = cpu_has_bf16() and peer != "marian"  # which trains in fp32 alone on a CPU
        for precision in ("fp32", "bf32", "bf16") if has_bf16 else ("fp32",):
            name = f"{peer} ({environment}, {precision})"
            contenders.append(Contender(name, peer, environment, precision))
    return contenders


def _add_utilisation(bench: Bench, trial: Trial, steps: list, product_rate: float) -> None:
    source, target, seconds = map(sum, zip(*steps, strict=True))
    length = statistics.mean(map(trial.corpus.mean_length, ("train.en", "train.de")))
    useful = new_network(trial.model, trial.corpus.size).flops(source, target, length) / seconds
    add = partial(bench.results.add, "base, GFLOP/s")
    add("ours, useful work", useful / 1e9)
    add("large matrix products", product_rate / 1e9)
    add("ours / products", useful / product_rate)


def overhead(bench: Bench) -> None:
    """The real command beside the bare loop, over the same steps and by the same statistic."""
    options, rates = bench.options, []
    # Another seed, or --rerun would delete the training that `commands` left in this home.
    overrides = bench.overrides(f"train.steps={options.steps or 100}", "train.seed=2")
    recipe = load_recipe("multi30k", overrides)
    trial = Trial(
        corpus=bench.corpus(recipe.vocab),
        model=recipe.model,
        train=recipe.train,
        threads=options.threads,
        steps=recipe.train.steps,
    )

    def bare() -> float:
        if not (result := bench.trial("ours", "ours", trial.task())):
            raise Failed("overhead, without the bare loop")
        steps, width = result["steps"], recipe.train.log_every
        points = [rate(steps[start : start + width]) for start in range(0, len(steps), width)]
        return statistics.median(points[1:] or points)

    def whole() -> float:
        until = "--until", "train", "--rerun", "train", "--json"
        result = json.loads(bench.output(bench.start("run", "multi30k", *overrides, *until)))
        return result["stages"]["train"]["tokens_per_second"]

    what = "under Ray Train, Prefect and MLflow, tokens/s"
    for order in bench.rounds([("ours", whole), ("bare loop", bare)], usual=3):
        rates.append({})
        for who, measure in order:
            rates[-1][who] = measure()
            bench.results.add(what, who, rates[-1][who])
    bench.results.compare(what, rates, max)


def quality(bench: Bench) -> None:
    """Ours goes first in each round, since its time bounds the peers'."""
    options, results = bench.options, bench.results
    what = f"seconds to {options.bleu:g} validation BLEU"

    def learn(who: str, overrides: list[str], seconds: float) -> tuple[float, bool] | None:
        recipe = load_recipe("multi30k", bench.overrides(*overrides))
        train = recipe.train if recipe.average.ema else replace(recipe.train, ema_decay=None)
        if who in ("stock", "sockeye") and train.optimizer != "adam":
            train = replace(train, optimizer="adam", learning_rate=options.adam_rate)
        trial = Trial(
            corpus=bench.corpus(recipe.vocab),
            model=recipe.model,
            train=train,
            threads=options.threads,
            precision="auto" if who == "ours" or not cpu_has_bf16() else "bf32",
            seconds=seconds,
            goal=options.bleu,
        )
        if not (result := bench.trial(who, who.removesuffix("-muon"), trial.task())):
            return None
        step, spent, bleu = result["curve"][-1]
        reached = bleu >= options.bleu
        spent = crossing(result["curve"], options.bleu) if reached else spent
        missed = f"not reached in {spent:.0f} s ({bleu:.1f} at step {step})"
        results.add(what, who, spent if reached else missed)
        return spent, reached

    for peers in bench.rounds([p for p in options.peers or LEARNERS if p in LEARNERS], usual=1):
        ours, reached = learn("ours", [], options.limit) or (0, False)
        if not reached:
            raise Failed(f"quality: ours did not reach {options.bleu:g} BLEU")
        for peer in peers:
            if outcome := learn(peer, options.peer_set, options.bound * ours):
                ratio = outcome[0] / ours
                shown = ratio if outcome[1] else f"over {ratio:.2f}"
                results.add(what, f"{peer} / ours", shown)


def crossing(curve: list[list[float]], goal: float) -> float:
    """When a curve that ends above the goal passed it, on the line between its last two checks."""
    if len(curve) == 1:
        return curve[0][1]
    (_, before, low), (_, after, high) = curve[-2:]
    return before + (after - before) * (goal - low) / (high - low)
