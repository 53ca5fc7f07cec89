"""Exports and imports, against the libraries that they are for."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import marian
import pytest
import tiny
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

import attnflow
from attnflow import InputError
from attnflow.infra.home import Home
from attnflow.model.backends.loading import open_folder, open_model
from attnflow.model.backends.native.export_limits import check_settings
from attnflow.model.export.export import export
from attnflow.model.export.formats import LIBRARIES, Export
from attnflow.model.settings import DecodeSettings, ModelSettings
from attnflow.model.vocabulary.tokenizer import load_tokenizer
from attnflow.pipelines.cli import main
from attnflow.pipelines.models.references import find

MARIAN = {"positions": "sinusoidal_halves", "activation": "swish"}
MARIAN |= {"output_bias": True, "start_vector": True}
SOURCE, TARGET = "The dog sees </s> a 猫.", "Der Hund sieht eine 猫."  # spelt in bytes, in part


def find_model(reference):
    return find(reference, Home.find()).read()


def folder_of(**changes):
    """Every weight is random, so that none can be lost or swapped unnoticed."""
    network = tiny.model(400, **changes)
    weights = {name: w + torch.randn_like(w) * 0.2 for name, w in network.state_dict().items()}
    if "embedding.bias" in weights:  # our search alone refuses to open with two blank tokens
        weights["embedding.bias"][load_tokenizer(tiny.pieces()).blank()] = -20
    return tiny.folder(network, weights)


def written(folder, path):
    path.mkdir()
    folder.save(path)
    return path


@torch.no_grad()
def log_probabilities(folder, source=SOURCE, target=TARGET):
    """Ours, for each token of the target."""
    translator = open_model(folder, DecodeSettings(), "cpu")
    model, encode = translator.model, translator.tokenizer.encode
    (source,), (target,) = encode([source]), encode([target], target=True)
    return tiny.logits(model, [(source, target)]).log_softmax(1)[range(len(target)), target]


@torch.no_grad()
def log_probabilities_in_transformers(path, source=SOURCE, target=TARGET):
    tokenizer, model = marian.load(path)
    batch = tokenizer([source], text_target=[target], return_tensors="pt")
    logits = model(**batch).logits[0, :, :-1].float()  # <pad> is never generated
    return logits.log_softmax(1).gather(1, batch.labels.T)[:, 0]


@pytest.fixture(scope="module")
def opus(tmp_path_factory):
    return marian.make(tmp_path_factory.mktemp("marian") / "opus")


@pytest.mark.parametrize(
    "changes",
    [{}, {"norm": "pre", "activation": "gelu", "positions": "learned"}, MARIAN, tiny.MODERN],
)
@pytest.mark.parametrize(("precision", "error"), [("fp32", 1e-4), ("fp16", 0.03), ("int8", 0.4)])
def test_ctranslate2_computes_what_we_do(changes, precision, error, tmp_path):
    folder = folder_of(**changes)
    export(folder, Export("ctranslate2", precision), tmp_path / "out")
    exported = attnflow.load(tmp_path / "out", device="cpu")
    source, target = (exported.tokenizer.model.encode([t], out_type=str) for t in (SOURCE, TARGET))
    (scored,) = exported.searcher.engine.score_batch(source, target)
    assert_close(torch.tensor(scored.log_probs), log_probabilities(folder), rtol=0, atol=error)


def test_a_ctranslate2_export_translates_any_text_but_is_no_model_to_export(tmp_path):
    model, out = (
        written(folder_of(max_length=64, output_bias=True), tmp_path / "model"),
        tmp_path / "out",
    )
    main(["export", str(model), "--format", "ctranslate2", "-o", str(out)])
    texts, exported = [*tiny.text("test", "en")[:8], " "], attnflow.load(out)
    assert exported.translate(texts, beam=1) == attnflow.load(model).translate(texts, beam=1)
    assert exported.translate([" ".join(texts)])[0] and exported.translate([]) == []
    scores = [each.score for each in exported.n_best(texts[:1], 3)[0]]
    assert len(scores) == 3 and scores == sorted(scores, reverse=True)
    with pytest.raises(InputError, match="is a CTranslate2 export"):
        find_model(str(out))
    (out / "model.bin").write_bytes(b"cut")
    with pytest.raises(InputError, match="cannot load this CTranslate2 export"):
        attnflow.load(out)


@pytest.mark.parametrize("changes", [{}, {"d_model": 15, "heads": 3, "activation": "gelu"}, MARIAN])
def test_transformers_computes_what_we_do_and_so_does_the_export_read_back(changes, tmp_path):
    folder, out = folder_of(**changes), tmp_path / "out"
    export(folder, Export("huggingface"), out)
    ours = log_probabilities(folder)
    assert_close(log_probabilities_in_transformers(out), ours, rtol=0, atol=1e-4)
    assert_close(log_probabilities(find_model(str(out))), ours, rtol=0, atol=1e-4)
    tokenizer, _ = marian.load(out)
    assert tokenizer.decode(tokenizer(TARGET).input_ids, skip_special_tokens=True) == TARGET


@pytest.mark.parametrize("changes", [{}, {"d_model": 15, "heads": 3, "activation": "gelu"}, MARIAN])
def test_transformers_computes_what_we_do_with_pre_norm(changes, tmp_path):
    folder, out = folder_of(norm="pre", **changes), tmp_path / "out"
    export(folder, Export("huggingface"), out)
    ours = log_probabilities(folder)
    assert_close(log_probabilities_in_transformers(out), ours, rtol=0, atol=1e-4)


@pytest.mark.parametrize("norm", ["post", "pre"])
def test_transformers_searches_as_we_do_and_has_a_model_card(norm, tmp_path):
    from huggingface_hub import ModelCard

    folder, greedy, texts = (
        folder_of(max_length=64, output_bias=True, norm=norm),
        DecodeSettings(beam=1),
        tiny.text("test", "en"),
    )
    export(replace(folder, decode=greedy), Export("huggingface"), tmp_path / "out")
    ours = open_model(folder, greedy).translate(texts[:8])
    assert marian.translate(tmp_path / "out", texts[:8]) == ours
    assert ModelCard.load(tmp_path / "out/README.md").data.language == ["en", "de"]


@pytest.mark.parametrize(
    ("how", "changes", "named"),
    [
        (Export("huggingface"), {"attention": "window"}, "model.attention=window"),
        (Export("ctranslate2"), tiny.SWAPPED["alibi"], "model.attention=.*alibi.py:Alibi"),
        (Export("ctranslate2"), tiny.SWAPPED["lstm"], "model.network=.*lstm.py:Seq2Seq"),
        (Export("huggingface"), {"positions": "learned"}, "model.positions=learned"),
        (Export("huggingface", "int8"), {}, "precision int8"),
        (Export("ctranslate2"), {"d_k": 4}, "model.d_k=4"),
    ],
)
def test_what_a_format_cannot_express_is_refused_by_name(how, changes, named, tmp_path):
    with pytest.raises(InputError, match=f"cannot express {named}"):
        export(folder_of(**changes), how, tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("format", LIBRARIES)
def test_a_setting_that_a_format_does_not_list_is_refused(format):
    @dataclass(frozen=True, kw_only=True)
    class Later(ModelSettings):
        rotary: bool = False

    check_settings(Later(), format)
    with pytest.raises(InputError, match=r"cannot express model\.rotary=True\.$"):
        check_settings(Later(rotary=True), format)


@pytest.mark.parametrize("format", LIBRARIES)
def test_a_weight_that_a_format_would_leave_out_is_refused(format, tmp_path):
    folder = folder_of()
    weights = tiny.on_disk(
        dict(folder.weights) | {"encoder.layers.0.gate.weight": torch.ones(16, 16)}
    )
    with pytest.raises(InputError, match=r"no place for the weights encoder\.layers\.0\.gate"):
        export(replace(folder, weights=weights), Export(format), tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_an_export_replaces_nothing(tmp_path):
    (tmp_path / "mine").write_text("mine")
    for path in (tmp_path, tmp_path / "mine", tmp_path / "mine/below"):
        with pytest.raises(InputError, match=r"already exists|Cannot write"):
            export(folder_of(), Export("huggingface"), path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_marian_model_computes_on_our_layers_what_it_does_in_transformers(opus, tmp_path):
    folder = find_model(str(opus))
    pair = ">>deu<< The dog sees a 猫.", tiny.text("test", "de")[0]
    theirs = log_probabilities_in_transformers(opus, *pair)
    assert_close(log_probabilities(folder, *pair), theirs, rtol=0, atol=1e-4)
    assert (folder.source, folder.target, folder.decode.beam) == ("en", "de", 4)

    assert open_folder(written(folder, tmp_path / "ours")) == folder
    export(folder, Export("huggingface"), tmp_path / "back")
    assert_close(log_probabilities_in_transformers(tmp_path / "back", *pair), theirs)
    export(folder, Export("ctranslate2"), tmp_path / "fast")
    texts, short = tiny.text("test", "en")[:4], DecodeSettings(beam=1, max_extra_tokens=3)
    ours, fast = (attnflow.load(path).using(short) for path in (opus, tmp_path / "fast"))
    assert fast.translate(texts) == ours.translate(texts)


@pytest.mark.slow
def test_a_trained_marian_model_translates_as_in_transformers(tmp_path):
    def is_same(ours, theirs):
        loops = any(problem.kind == "repeats" for problem in ours.problems)
        return theirs.startswith(ours.text) if loops else theirs == ours.text  # We end one sooner.

    path, texts = marian.make(tmp_path / "opus", steps=400), tiny.text("test", "en")[:100]
    unknown = marian.load(path)[0].unk_token_id  # which attnflow never writes
    for beam, least in ((1, 100), (4, 90)):  # the two beam searches are not the same algorithm
        theirs = marian.translate(
            path, texts, num_beams=beam, max_length=80, suppress_tokens=[unknown]
        )
        assert len(set(theirs)) > len(texts) / 2  # so it has learnt to read its input
        ours = attnflow.load(path).translate(texts, beam=beam, details=True)
        assert sum(map(is_same, ours, theirs)) >= least


def test_old_weights_are_read_but_no_code_in_them_is_run(opus, tmp_path):
    class Code:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    path = shutil.copytree(opus, tmp_path / "old")
    torch.save(load_file(path / "model.safetensors"), path / "pytorch_model.bin")
    (path / "model.safetensors").unlink()
    assert find_model(str(path)) == find_model(str(opus))
    torch.save({"model.shared.weight": Code()}, path / "pytorch_model.bin")
    with pytest.raises(InputError, match="more than tensors"):
        find_model(str(path))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"decoder_ffn_dim": 8}, "cannot express decoder_ffn_dim=8"),
        ({"share_encoder_decoder_embeddings": False}, "share_encoder_decoder_embeddings=false"),
        ({"activation_function": "tanh"}, 'activation_function="tanh"'),
        ({"encoder_layers": 3}, "lacks 'model.encoder.layers.2"),
        ({"d_model": 64}, "is damaged"),
    ],
)
def test_a_model_that_our_layers_cannot_run_is_refused_by_name(opus, change, message, tmp_path):
    config = shutil.copytree(opus, tmp_path / "other") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(InputError, match=message):
        attnflow.load(config.parent)


def test_a_hub_name_is_found_through_the_hubs_cache(opus, tmp_path):
    repository, commit = tmp_path / "models--someone--opus-mt-en-de", "0" * 40
    shutil.copytree(opus, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    code = f"""
from attnflow.infra.home import Home
from attnflow.pipelines.models.references import find
assert find("someone/opus-mt-en-de", Home.find()).digest == find({str(opus)!r}, Home.find()).digest
find("someone/else", Home.find())
"""
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    ended = subprocess.run([sys.executable, "-Pc", code], env=environment, capture_output=True)
    assert b"InputError: someone/else is not a model folder" in ended.stderr


def test_a_newer_format_is_refused(tmp_path):
    config = written(folder_of(), tmp_path / "model") / "config.json"
    (tmp_path / "config.json").write_text(
        json.dumps(json.loads(config.read_text()) | {"format": 8})
    )
    with pytest.raises(InputError, match="reads up to 7"):
        open_folder(tmp_path)
