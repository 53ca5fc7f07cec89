"""`plan`, and the same arithmetic in `run`, `--dry-run` and `init`. No model here has weights."""

import json
from pathlib import Path

import pretrained
import pytest
import tiny
from commands import SMALL
from workspaces import LocalRun

from attnflow import RunError
from attnflow.model.planning import devices
from attnflow.pipelines.planning import models
from attnflow.pipelines.recipe.loading import load_recipe

EXAMPLES = Path(__file__).parents[2] / "examples"
# A Llama with few layers, which is quick to build.
WIDTH, INNER, LAYERS, TOKENS = 8192, 22016, 8, 32000
LLAMA = {"model_type": "llama", "hidden_size": WIDTH, "intermediate_size": INNER}
LLAMA |= {"num_hidden_layers": LAYERS, "num_attention_heads": 32, "vocab_size": TOKENS}
LLAMA |= {"dtype": "bfloat16", "max_position_embeddings": 4096}
TABLES = 2 * TOKENS * WIDTH
PARAMETERS = TABLES + WIDTH + LAYERS * WIDTH * (4 * WIDTH + 3 * INNER + 2)
ADAPTERS = LAYERS * 16 * (4 * 2 * WIDTH + 3 * (WIDTH + INNER))
LORA = "finetune.lora.rank=16"
GB = 10**9


@pytest.fixture
def plan(command):
    return lambda *words: json.loads(command("plan", *words, "--json").out)


@pytest.fixture
def container(monkeypatch):
    """Sets the limit of the memory. Unless it is called, that is 16 GB."""

    def limit(size):
        for module in (devices, models):
            monkeypatch.setattr(module, "memory_limit", lambda: size)

    limit(16 * GB)
    return limit


@pytest.fixture
def large(command, container):
    """A recipe that tunes a checkpoint of which there is only the config."""
    Path("large").mkdir()
    Path("large/config.json").write_text(json.dumps(LLAMA))
    pairs = zip(tiny.text("valid", "en"), tiny.text("valid", "de"), strict=True)
    Path("pairs.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in pairs))
    Path("large.yaml").write_text(
        "data: {source: en, target: de, train: pairs.tsv}\nfinetune: {model: ./large}"
    )
    return "large.yaml"


def test_a_config_is_enough_and_a_large_model_is_sharded(plan, large):
    planned = plan(large, "--gpus", "8xH100")
    assert planned["parameters"] == planned["trained_parameters"] == PARAMETERS
    assert (planned["fits"], planned["sharding"], planned["workers"]) == (True, "full", 8)
    memory = planned["memory"]
    assert memory["weights"] + memory["gradients"] + memory["optimizer"] == 16 * PARAMETERS // 8
    assert planned["bytes_per_worker"] == sum(memory.values())
    assert planned["store_bytes"] > 12 * PARAMETERS and planned["seconds"] > 0
    assert not Path(".attnflow").exists()


def test_frozen_weights_count_in_their_own_type_or_in_4_bits(plan, large):
    own = plan(large, LORA, "--gpus", "2xA100")
    assert (own["parameters"], own["trained_parameters"]) == (PARAMETERS, ADAPTERS)
    assert own["sharding"] == "none"
    assert own["memory"]["weights"] == pytest.approx(2 * PARAMETERS + 4 * ADAPTERS, rel=1e-3)
    expected = (PARAMETERS - TABLES) * 4.5 / 8 + 2 * TABLES + 4 * ADAPTERS
    small = plan(large, "finetune.lora.base=int4", "--gpus", "L4")
    assert small["memory"]["weights"] == pytest.approx(expected, rel=1e-3)


def test_what_does_not_fit_is_told_what_would(plan, large):
    planned = plan(large, "--gpus", "H100")
    changes = [remedy["change"] for remedy in planned["remedies"]]
    assert not planned["fits"]
    assert changes == [LORA, "finetune.lora.base=int4", "2 of these GPUs, sharded"]
    assert plan(large, "--gpus", "2xH100")["fits"]


def test_a_run_and_a_dry_run_refuse_alike_by_the_containers_limit(command, large):
    error = command("run", large, status=2).err
    assert "7B parameters, a worker needs at least 112 GB" in error and "has 16 GB" in error
    assert "finetune.lora.base=int4" in error and not Path(".attnflow").exists()
    assert command("run", large, "--dry-run", status=2).err == error


def test_a_dry_run_is_not_refused_for_workers_or_stages_that_are_not_here(command, large):
    for words in (["compute.workers=8"], ["compute.device=cuda", "compute.workers=800"]):
        planned = json.loads(command("run", large, *words, "--dry-run", "--json").out)["plan"]
        assert planned["bytes_per_worker"] > 0 and planned["seconds"] > 0
    assert "memory" not in command("run", large, "--until", "clean", "--dry-run").out


@pytest.mark.slow
def test_init_writes_the_fullest_tuning_that_fits(command, container, large):
    words = "init", "--train", "pairs.tsv", "--source", "en", "--target", "de", "--from"
    container(2 * GB)
    assert "needs at least" in command(*words, "large", status=2).err
    pretrained.make("llama", "small", hidden_size=256, intermediate_size=1024)
    container(16 * GB)
    command(*words, "small", "-o", "full.yaml")
    assert load_recipe("full.yaml").finetune.lora is None
    # There is room for the runtime, but not for the optimizer of 2M parameters.
    needed = json.loads(command("plan", "full.yaml", "compute.micro_batch_tokens=1", "--json").out)
    container(devices.ENGINE_BYTES + needed["bytes_per_worker"] - needed["memory"]["optimizer"])
    command(*words, "small", "-o", "lora.yaml")
    assert load_recipe("lora.yaml").finetune.lora.rank == 16


@pytest.mark.slow
def test_the_workers_count_what_the_plan_counts_and_refuse_only_below_it(plan, container, tmp_path):
    network = f"model.network={EXAMPLES}/lstm.py:Seq2Seq"
    run = LocalRun(tmp_path / "home", network, "train.steps=1", "train.valid_sentences=1")
    size = run.until("vocab").vocabulary.tokenizer().vocab_size
    planned = plan("demo", *SMALL, network, f"vocab.size={size}")
    certain = sum(planned["memory"][part] for part in ("weights", "gradients", "optimizer"))
    container(certain - 1)
    with pytest.raises(RunError, match="a worker needs at least"):
        run.until("train")
    container(certain)
    run.until("train")
    assert run.reports["train"].facts["parameters"] == planned["parameters"]


def test_the_papers_model_is_planned_without_its_corpus(command, plan):
    shown = command("plan", "wmt14-en-de-base", "--gpus", "8xH100").out
    assert "63.1M parameters, all trained" in shown and "not on this machine" in shown
    eight, one = (plan("wmt14-en-de-base", "--gpus", f"{n}x80GB:100TFLOPS") for n in (8, 1))
    assert (eight["sharding"], eight["steps"]) == ("none", 100_000)
    assert 7 < one["seconds"] / eight["seconds"] <= 8


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--gpus", "8xH1000"], "The known cards are B200"),
        (["--gpus", ""], "names no card"),
        (["--gpus", "0xH100"], "the count must be from 1"),
        (["--gpus", "2x0GB:0TFLOPS"], "names no card"),
        (["--gpus", "2xH100", "compute.workers=4"], "asks for 4 GPUs, and --gpus names 2"),
    ],
)
def test_bad_hardware_gets_one_message(command, words, message):
    assert message in command("plan", "demo", *words, status=2).err
