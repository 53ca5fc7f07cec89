"""A model's folder: one format, which holds its decoding settings and its sharded weights."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path

import pretrained
import pytest
import tiny
import torch

import attnflow
from attnflow import InputError
from attnflow.infra.home import Home
from attnflow.model.backends.loading import open_folder, open_model
from attnflow.model.backends.older_formats import older_file_hashes
from attnflow.model.description import Use
from attnflow.model.export.export import export
from attnflow.model.export.formats import Export
from attnflow.model.folder import sha256_of
from attnflow.model.settings import DecodeSettings
from attnflow.model.tasks import TRANSLATE
from attnflow.model.vocabulary.directions import leads_for
from attnflow.model.weights import WEIGHTS, Weights, write_weights
from attnflow.pipelines.models.references import find

STORED = Path(__file__).parents[1] / "stored" / "format-6.zip"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # of the tiny models' poor text


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with zipfile.ZipFile(STORED) as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    path = pretrained.make("t5", tmp_path_factory.mktemp("public") / "t5")
    return find(str(path), Home(path / "home")).read()


def test_a_folder_holds_its_decoding_settings(tmp_path):
    decode = DecodeSettings(beam=2, length_penalty=1.5, glossary={"dog": "Hund"})
    folder = tiny.folder(decode=decode)
    folder.save(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["format"] == 7
    assert open_folder(tmp_path) == folder
    assert attnflow.load(tmp_path).decode == decode


@pytest.mark.parametrize("name", ["4-attention", "5-bert", "6-multilingual", "6-nllb"])
def test_an_older_folder_is_written_in_todays_format_and_its_weights_keep_their_hash(
    stored, name, tmp_path
):
    older = open_folder(stored / name, trust_code=True)
    hashes = {file.name: sha256_of(file) for file in (stored / name).iterdir()}
    assert older_file_hashes(older.finished(), older.weights.digest()) == hashes
    older.save(tmp_path)
    assert json.loads((tmp_path / older.backend.description_file).read_text())["format"] == 7
    assert open_folder(tmp_path, trust_code=True) == older
    resharded = write_weights(tmp_path / "shards", older.weights.items(), shard_bytes=5000)
    assert len(resharded.shards) > 1
    assert resharded.digest() == hashes[WEIGHTS]


def test_a_sharded_checkpoint_opens_here_and_in_transformers_and_a_damaged_shard_is_named(
    t5, tmp_path
):
    from transformers import AutoModelForSeq2SeqLM

    in_bf16 = ((name, tensor.bfloat16()) for name, tensor in t5.weights.items())
    shards = write_weights(tmp_path, in_bf16, shard_bytes=20_000)
    replace(t5, weights=shards).save(tmp_path)
    folder = open_folder(tmp_path)
    assert len(folder.weights.shards) > 1 and set(folder.weights.dtypes.values()) == {"bfloat16"}
    ours = open_model(folder, device="cpu").model.module.state_dict()
    theirs = AutoModelForSeq2SeqLM.from_pretrained(tmp_path).state_dict()
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, check_dtype=False)

    last = shards.shards[-1]
    last.write_bytes(last.read_bytes()[:-1] + b"\x01")
    with pytest.raises(InputError, match=f"{last.name} is damaged"):
        open_folder(tmp_path)


def test_a_public_checkpoints_weights_stay_where_they_are_and_its_directions_are_real_tokens(t5):
    assert (t5.path / "config.json").exists() and t5.weights.scratch is None
    directions = (("en", "de"), ("en", "fr"))
    tokenizer = t5.fitted(Use(TRANSLATE, "en", "de", None, directions), "").vocabulary.tokenizer()
    german, french = leads_for(tokenizer, directions).values()
    assert german != french and set(german + french) <= set(range(tokenizer.vocab_size))


def test_an_adapter_that_lies_in_a_folder_is_not_loaded(t5, tmp_path):
    t5.save(tmp_path)
    (tmp_path / "adapter_config.json").write_text('{"peft_type": "LORA", "r": 2}')
    network = open_model(open_folder(tmp_path), device="cpu").model
    assert not any("lora" in name for name in network.module.state_dict())


@pytest.mark.parametrize("format", ["huggingface", "ctranslate2"])
def test_an_fp16_export_is_refused_if_the_activations_overflow(t5, format, tmp_path):
    def scaled(name):
        return t5.weights[name] * (1e4 if name.endswith(("wo.weight", "wi.weight")) else 1)

    large = replace(t5, weights=Weights.temporary((name, scaled(name)) for name in t5.weights))
    with pytest.raises(InputError, match="would overflow in fp16"):
        export(large, Export(format, "fp16"), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_checkpoint_that_fits_is_exported_in_fp16(t5, tmp_path):
    export(t5, Export("huggingface", "fp16"), tmp_path / "out")
    assert set(open_folder(tmp_path / "out").weights.dtypes.values()) == {"float16"}


def test_scoring_a_huggingface_export_translates_all_of_a_long_source(tmp_path):
    from attnflow.model.backends.native.huggingface_searcher import open_export

    folder = tiny.folder(tiny.model(400, max_length=24), decode=DecodeSettings(beam=1))
    export(folder, Export("huggingface"), tmp_path / "out")
    translator = open_export(tmp_path / "out", folder, "cpu")
    searched = []
    search = translator.searcher.search

    def recording(sources, decode, n):
        searched.extend(translator.tokenizer.decode(source.tolist()) for source in sources)
        return search(sources, decode, n)

    translator.searcher.search = recording
    translator.translate([" ".join(tiny.text("test", "en")[:6]) + " zebra"])
    assert any(text.endswith("zebra") for text in searched)
