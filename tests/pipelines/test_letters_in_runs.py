"""A run extends a vocabulary that was learnt elsewhere, and holds the model to its parent."""

import io
from pathlib import Path

import marian
import pretrained
import pytest
import tiny
import transformers as tf
from safetensors.torch import load_file, save_file
from sentencepiece import SentencePieceTrainer

import attnflow
from attnflow.model.vocabulary.tokenizer import load_tokenizer
from attnflow.pipelines.recipe.loading import load_recipe
from attnflow.pipelines.records.record import Record

pytestmark = pytest.mark.slow

PAIRS = {
    "The flat has 64 square metres.": "Die Wohnung hat 64 m².",
    "The parcel weighs 5 kg.": "Das Paket wiegt 5\u00a0kg …",
    "A ticket to Lodz costs 12 euros.": "Eine Karte nach Łódź kostet 12 €.",
}


def run(engines, folder, pairs, until, **blocks):
    usual = list(zip(*(tiny.text("train", code)[:40] for code in ("en", "de")), strict=True))
    files = {"train": [*pairs.items(), *usual[4:]], "valid": usual[:2], "test": usual[2:4]}
    data = {"source": "en", "target": "de"}
    for name, rows in files.items():
        (folder / f"{name}.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in rows))
        data[name] = str(folder / f"{name}.tsv")
    overrides = "compute.threads=1", "train.steps=2", "decode.beam=1"
    recipe = load_recipe({"name": "letters", "data": data, **blocks}, overrides)
    return engines.start(Record.new(engines.home, recipe, until=until))


def given_back(tokenizer):
    return [tokenizer.decode(tokenizer.encode_exactly(each, True)) for each in PAIRS.values()]


def test_the_child_of_a_marian_model_gives_back_every_target(engines, tmp_path):
    parent = marian.make(tmp_path / "parent")
    record = run(engines, tmp_path, PAIRS, "average", finetune={"model": str(parent)})
    assert record.state == "finished", record.cause
    assert {"Ł", "€", "²", "U+00A0"} <= set(record.stages["vocab"].summary.split())
    model = attnflow.load(record.stages["average"].path)
    assert given_back(model.tokenizer) == list(PAIRS.values())


def test_the_child_of_a_checkpoint_gives_back_every_target_in_transformers(engines, tmp_path):
    parent = pretrained.make("flan", tmp_path / "parent", normalizing=True, initializer_factor=1.0)
    finetune = {"model": str(parent), "lora": {"rank": 2}}
    record = run(engines, tmp_path, PAIRS, "average", finetune=finetune)
    assert record.state == "finished", record.cause
    folder = record.stages["average"].path
    tokenizer = tf.AutoTokenizer.from_pretrained(folder)
    rows = tokenizer(list(PAIRS.values())).input_ids
    assert tokenizer.batch_decode(rows, skip_special_tokens=True) == list(PAIRS.values())
    assert [tokenizer.unk_token_id] in tf.GenerationConfig.from_pretrained(folder).bad_words_ids


def test_a_given_vocabulary_is_extended_or_else_the_text_is_refused(engines, tmp_path):
    model = io.BytesIO()
    options = {"vocab_size": 150, "hard_vocab_limit": False, "minloglevel": 2}
    sentences = iter(pretrained.corpus())
    SentencePieceTrainer.train(sentence_iterator=sentences, model_writer=model, **options)
    (tmp_path / "given.model").write_bytes(model.getvalue())
    vocab = {"model": str(tmp_path / "given.model")}

    record = run(engines, tmp_path, PAIRS, "vocab", vocab=vocab)
    extended = Path(record.stages["vocab"].path, "sentencepiece.model").read_bytes()
    assert given_back(load_tokenizer(extended)) == list(PAIRS.values())

    pairs = PAIRS | {"The bar is very low.": "Der Balken ▁ ist niedrig."}
    record = run(engines, tmp_path, pairs, "vocab", vocab=vocab)
    assert record.state == "failed"
    assert "train.tsv, line 4: " in record.cause and "cannot be made to keep" in record.cause
    assert "▁" in record.cause


def test_a_run_ends_before_its_first_step_if_the_parents_weights_are_not_all_there(
    engines, tmp_path
):
    file = pretrained.make("t5", tmp_path / "parent") / "model.safetensors"
    weights = load_file(file)
    del weights["encoder.block.0.layer.1.DenseReluDense.wo.weight"]
    save_file(weights, file, {"format": "pt"})
    record = run(engines, tmp_path, PAIRS, "train", finetune={"model": str(file.parent)})
    assert record.state == "failed"
    assert "does not give its parent's" in record.cause and "Nothing was trained" in record.cause
