"""A checkpoint keeps its dtype through LoRA, merging, search and export, or is held in 4 bits."""

import functools
import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pretrained
import pytest
import torch
import transformers as tf
from pretend_gpu import GPU, pretend_gpu
from test_pretrained import CLASSIFY, ENGLISH, GREEDY, child_of, examples_of, theirs, translator
from torch.testing import assert_close
from workspaces import LocalRun

import attnflow
from attnflow.model.backends.loading import open_model
from attnflow.model.backends.transformers import precision
from attnflow.model.export.export import export
from attnflow.model.export.formats import Export
from attnflow.model.settings import LoraSettings, TrainSettings
from attnflow.model.tasks import TRANSLATE
from attnflow.model.training.lora import merged
from attnflow.model.training.setup import new_trainer
from attnflow.model.weights import Weights, release_pages
from attnflow.pipelines.models.storage import read_model
from attnflow.pipelines.recipe.loading import load_recipe

LORA = LoraSettings(rank=2)
INT4 = LoraSettings(rank=2, base="int4")
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Return a function that makes a checkpoint in a dtype, with values that bf16 can hold."""
    folder = tmp_path_factory.mktemp("checkpoints")

    @functools.cache
    def make(kind, dtype):
        path = pretrained.make(kind, folder / f"{kind}-{dtype}")
        model = pretrained.KINDS[kind][1].from_pretrained(path, dtype=torch.bfloat16)
        model.to(dtype).save_pretrained(path)
        return path

    return lambda kind, dtype=torch.bfloat16: make(kind, dtype)


@pytest.fixture
def without_bf16(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)


def trainer_of(parent, child, lora, device=CPU, precision="fp32"):
    def prepare(network):
        network.start_from(parent.weights, False)
        if lora:
            network.add_adapters(lora)

    size = child.vocabulary.tokenizer().vocab_size
    settings = TrainSettings(learning_rate=0.02, warmup_steps=1)
    options = {"task": child.task, "precision": precision, "prepare": prepare}
    return new_trainer(child.backend, settings, size, device, **options)


def saved_for_backward(trainer, examples):
    """Return the tensors that a forward pass keeps for its backward pass."""
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        trainer.loss(trainer.prepare(examples)[0])
    return saved


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_lora_on_bf16_weights_has_the_gradients_of_the_same_weights_in_fp32(
    made, kind, monkeypatch
):
    monkeypatch.setattr(precision, "CPU_BLOCK", 100)  # Each matrix has several blocks.
    trainers = []
    for dtype in (torch.float32, torch.bfloat16):
        parent, child = child_of(made(kind, dtype))
        trainers.append(trainer_of(parent, child, LORA))
    wide, narrow = trainers
    wide.step(examples_of(child))  # At first, half of each adapter is zero.
    narrow.restore(wide.weights(), wide.state())
    for trainer in trainers:
        trainer.step(examples_of(child))
    assert_close(narrow.gradients.flat, wide.gradients.flat, atol=1e-4, rtol=1e-3)
    dtypes = {(w.requires_grad, w.dtype) for w in narrow.model.parameters() if w.shape == (16, 16)}
    assert dtypes == {(False, torch.bfloat16)}


@pytest.mark.parametrize(
    ("dtype", "products", "lora"),
    [(torch.bfloat16, "fp32", LORA), (torch.float32, "bf16", LORA), (torch.bfloat16, "bf16", INT4)],
)
def test_no_converted_copy_of_a_frozen_matrix_waits_for_the_backward_pass(
    made, dtype, products, lora
):
    parent, child = child_of(made("llama", dtype))
    trainer = trainer_of(parent, child, lora, precision=products)
    rows = child.backend.checkpoint.config["vocab_size"]
    shapes = {(16, 24), (24, 16), (rows, 16), (16, rows)}
    held = {weight.data_ptr() for weight in trainer.model.parameters()}
    saved = saved_for_backward(trainer, examples_of(child))
    matrices = [tensor for tensor in saved if tensor.shape in shapes]
    assert matrices and all(matrix.data_ptr() in held for matrix in matrices)


@pytest.mark.parametrize(
    ("kind", "task"),
    [
        ("t5", TRANSLATE),
        ("gpt2", TRANSLATE),
        pytest.param("nllb", TRANSLATE, marks=pytest.mark.slow),
        pytest.param("bert", CLASSIFY, marks=pytest.mark.slow),
    ],
)
def test_a_model_trained_in_4_bits_is_merged_into_the_one_that_was_validated(made, kind, task):
    parent, child = child_of(made(kind, torch.float32), task)
    trainer, examples = trainer_of(parent, child, INT4), examples_of(child)
    for _ in range(2):
        trainer.step(examples)
    checkpoint = trainer.weights()
    assert not any("base_layer" in name and "weight" in name for name in checkpoint)
    assert trainer.model.size == trainer_of(parent, child, LORA).model.size

    inputs = task.inputs(trainer.model.eval(), examples)
    validated = trainer.model(inputs)
    logits = {}
    for settings in (INT4, LORA):
        weights = Weights.temporary(merged(child, parent, settings, [checkpoint])[0].items())
        logits[settings] = open_model(replace(child, weights=weights), GREEDY, "cpu").model(inputs)
    assert_close(logits[INT4], validated, rtol=1e-3, atol=1e-3)
    assert not torch.allclose(logits[LORA], validated, rtol=1e-2, atol=1e-2)


def test_a_matrix_in_4_bits_is_that_of_bitsandbytes_and_has_its_gradient(monkeypatch):
    from attnflow.model.backends.transformers import quantization
    from attnflow.model.libraries import bitsandbytes

    monkeypatch.setattr(quantization, "CPU_BLOCK", 128)
    torch.manual_seed(0)
    layer = torch.nn.Linear(22, 21)  # Its last block is not full.
    functional = bitsandbytes().functional
    expected = functional.dequantize_nf4(*functional.quantize_nf4(layer.weight.detach()))
    small = quantization.Int4Linear(layer, CPU)
    assert torch.equal(small.weight, expected)
    assert small.packed.nbytes + small.scales.nbytes == 8 * (32 + 4)
    inputs = torch.randn(3, 5, 22, requires_grad=True)
    outputs = [small(inputs), inputs @ expected.T + layer.bias]
    assert_close(*outputs)
    assert_close(*(torch.autograd.grad(output.square().sum(), inputs) for output in outputs))


def test_search_computes_in_bf16_as_transformers_does(made, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": True})
    ours = translator(made("llama")).model.module
    model, _ = theirs("llama", made("llama"))
    tokens = torch.arange(3, 12)[None]
    assert ours(tokens).logits.dtype == torch.bfloat16
    assert torch.equal(ours(tokens).logits, model(tokens).logits)


@pytest.mark.filterwarnings("ignore:.*stopped at decode.max_tokens")
def test_a_processor_without_bf16_computes_in_fp32_on_the_same_small_weights(made, without_bf16):
    narrow, wide = (translator(made("llama", dtype)) for dtype in (torch.bfloat16, torch.float32))
    tokens = torch.arange(3, 12)[None]
    assert_close(narrow.model.module(tokens).logits, wide.model.module(tokens).logits)
    assert {w.dtype for w in narrow.model.parameters() if w.ndim > 1} == {torch.bfloat16}
    assert narrow.translate(ENGLISH) == wide.translate(ENGLISH)
    for generation, dtype in ((9, torch.bfloat16), (7, torch.float32)):
        with pretend_gpu(generation):
            module = narrow.searcher.on(str(GPU)).networks[0].module
            assert module(tokens.to(GPU)).logits.dtype == dtype


@pytest.mark.slow
@pytest.mark.parametrize("lora", ["{rank: 2, base: int4}", "null", "{}"])
def test_the_finished_model_has_its_parents_dtype(made, lora, tmp_path):
    recipe = tmp_path / "tune.yaml"
    for language in ("en", "de"):
        lines = pretrained.tiny.text("valid", language)[:40]
        (tmp_path / f"text.{language}").write_text("\n".join(lines))
    recipe.write_text(f"""
finetune: {{model: {made("llama")}, lora: {lora}}}
data: {{source: en, target: de, train: "text.{{lang}}", split_size: 2}}
""")
    run = LocalRun(tmp_path / "home")
    overrides = "train={steps: 2, checkpoint_every: 1, valid_sentences: 1}", "average.last=2"
    run.recipe = load_recipe(recipe, [*overrides, "decode.max_tokens=4"])
    folder = read_model(run.until("average").finished)
    assert set(folder.weights.dtypes.values()) == {"bfloat16"}
    assert tf.AutoModelForCausalLM.from_pretrained(folder.path).dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("precision", "dtype"), [("fp32", "float32"), ("bf16", "bfloat16"), ("fp16", "float16")]
)
def test_an_export_of_a_bf16_model_has_the_precision_that_it_names(
    made, precision, dtype, tmp_path
):
    parent, _ = child_of(made("llama"))
    parent = replace(parent, decode=replace(parent.decode, temperature=0.0, max_tokens=0))
    export(parent, Export("huggingface", precision), tmp_path)
    assert set(Weights.at(tmp_path).dtypes.values()) == {dtype}
    assert json.loads((tmp_path / "config.json").read_text())["dtype"] == dtype


def test_4_bits_are_refused_for_a_model_on_our_own_layers():
    from attnflow.model.description import FinetuningRequest

    parent = pretrained.tiny.folder()
    request = FinetuningRequest(TRANSLATE, {}, False, INT4, False, False)
    with pytest.raises(attnflow.InputError, match=r"finetune\.lora\.base is for a checkpoint"):
        parent.backend.accept_finetuning(parent, request, "it")


def resident_kilobytes(file):
    entries = re.findall(rf"{re.escape(str(file))}\n(?:.*\n)*?Rss: +(\d+)", smaps())
    return sum(map(int, entries))


def smaps():
    return Path("/proc/self/smaps").read_text()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_blocks_of_a_converted_matrix_take_turns_in_one_buffer(monkeypatch):
    monkeypatch.setattr(precision, "CPU_BLOCK", 12)
    matrix = torch.randn(10, 4).bfloat16()
    blocks = [(rows, rows.clone()) for rows in precision._converted_rows(matrix, torch.float32)]
    assert len(blocks) == 4 and len({rows.data_ptr() for rows, _ in blocks}) == 1
    assert torch.cat([values for _, values in blocks]).equal(matrix.float())


def test_released_pages_leave_memory_and_no_value_is_lost():
    values = torch.arange(1 << 20, dtype=torch.float32)
    weights = Weights.temporary([("changed", values), ("read", values)])
    tensors = weights.mapped()
    tensors["changed"] += 1
    assert torch.equal(tensors["read"], values)
    before = resident_kilobytes(weights.shards[0])
    private = values.clone()
    for tensor in (*tensors.values(), private):
        release_pages(tensor)
    assert 4000 < before - resident_kilobytes(weights.shards[0]) <= 4096
    assert torch.equal(tensors["read"], values) and torch.equal(private, values)
    assert torch.equal(tensors["changed"], values + 1)


@pytest.mark.slow
def test_importing_peft_and_bitsandbytes_opens_no_connection():
    program = """
import sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        print(event)
        raise OSError("refused")

sys.addaudithook(refuse)
from attnflow.model.libraries import peft
peft()
assert "bitsandbytes" in sys.modules
import kernels
"""
    environment = os.environ | {"HF_HUB_OFFLINE": "0"}
    result = subprocess.run([sys.executable, "-Pc", program], env=environment, capture_output=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")
