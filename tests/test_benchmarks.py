"""The benchmarks run, and compare like with like. Nothing here is timed."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from attnflow.model.backends.native.building import new_network
from attnflow.model.settings import ModelSettings

ROOT = Path(__file__).parents[1]


@pytest.fixture
def benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")


@pytest.mark.slow
def test_the_gpu_benchmark_runs_from_a_bare_checkout_without_the_engines(tmp_path):
    checkout = tmp_path / "any name"
    for name in ("model", "data", "benchmarks"):
        shutil.copytree(ROOT / name, checkout / name)
    shutil.copy(ROOT / "__init__.py", checkout)
    engines = "ray", "prefect", "mlflow", "pydantic", "pyarrow"
    for name in (*engines, "sentencepiece", "sacrebleu", "babel", "regex", "sentencex"):
        (checkout / "benchmarks" / f"{name}.py").write_text("raise ImportError")
    options = "tiny --device cpu --precision fp32 --batch-tokens 200 --vocab-size 100"
    options += " --steps 2 --rounds 2 --contenders eager stock --output figures"
    command = [sys.executable, checkout / "benchmarks/gpu.py", *options.split()]
    subprocess.run(command, cwd=tmp_path, check=True)

    figures = json.loads((tmp_path / "figures.json").read_text())["figures"]
    rates = {f["who"]: f["values"] for f in figures if f["what"] == "tiny, target tokens/s"}
    ratios = [ours / stock for ours, stock in zip(rates["eager"], rates["stock"], strict=True)]
    assert len(ratios) == 2 and rates["eager / stock"] == pytest.approx(ratios)


@pytest.mark.slow
def test_the_gpu_benchmark_measures_sharding_and_4_bits(tmp_path):
    options = "tiny tiny-lora --device cpu --batch-tokens 200 --vocab-size 100 --steps 1 --rounds 1"
    options += " --contenders sharded bf16 int4 --output figures"
    command = [sys.executable, ROOT / "benchmarks/gpu.py", *options.split()]
    subprocess.run(command, cwd=tmp_path, check=True)

    figures = json.loads((tmp_path / "figures.json").read_text())["figures"]
    rates = {f["who"]: f["values"] for f in figures if f["what"].endswith("target tokens/s")}
    assert rates.keys() == {"sharded", "bf16", "int4"} and min(map(min, rates.values())) > 0


@pytest.mark.parametrize("kind", ["full", "performer"])
def test_the_attention_row_measures_a_step_and_the_attention_alone(benchmarks, kind):
    from contenders.masked import measure

    found = measure(kind, 40, seconds=1e-6)
    assert found.keys() == {"step", "peak_mb", "attention"} and min(found.values()) > 0


def test_generated_batches_are_full_and_of_news_like_lengths(benchmarks):
    from gpu import batches

    stream, lengths = batches(5000, 1000), []
    for _ in range(50):
        sources, targets = zip(*next(stream).examples, strict=True)
        assert 4800 < max(sum(map(len, sources)), sum(map(len, targets))) <= 5000
        lengths += map(len, targets)
    assert 25 < sum(lengths) / len(lengths) < 35 and max(lengths) > 60


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize("norm", ["pre", "post"])
def test_the_stock_model_has_as_many_weights_as_ours(benchmarks, norm):
    from stock import StockModel

    settings = ModelSettings(d_model=16, heads=2, d_ff=24, decoder_layers=2, norm=norm)
    weights = sum(weight.numel() for weight in StockModel(settings, 50).parameters())
    assert weights == sum(weight.numel() for weight in new_network(settings, 50).parameters())


def test_a_ratio_is_taken_round_by_round_against_the_peer_with_the_best_median(benchmarks):
    from results import Results

    results = Results(None)
    rounds = [{"ours": 6, "a": 3, "b": 5}, {"ours": 8, "a": 2, "b": 1}, {"ours": 9, "a": 3, "b": 1}]
    results.compare("rate", rounds, max)
    assert "| rate | ours / a | 3.00 | 2.00 to 4.00 | 3 |" in results.table()
