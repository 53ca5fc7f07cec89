"""The stage `vocab`, called with no Prefect and no record."""

from dataclasses import replace

import pretrained
import pytest
import tiny
from workspaces import LocalRun

from attnflow import InputError
from attnflow.model.settings import DecodeSettings
from attnflow.pipelines.models.storage import read_model
from attnflow.pipelines.recipe.loading import load_recipe


def fine_tuning(tmp_path, parent, *overrides):
    recipe = tmp_path / "tune.yaml"
    files = {name: f"[{name}.en, {name}.de]" for name in ("train", "valid")}
    for name, split in (("train", "valid"), ("valid", "test")):
        for language in ("en", "de"):
            lines = [f"{line} ŋ" for line in tiny.text(split, language)[:60]]
            (tmp_path / f"{name}.{language}").write_text("\n".join(lines) + "\n")
    data = f"{{source: en, target: de, train: [{files['train']}], valid: [{files['valid']}]}}"
    recipe.write_text(f"name: tune\ndata: {data}\nfinetune: {{model: {parent}}}\n")
    run = LocalRun(tmp_path / "home", base="demo")
    run.recipe = load_recipe(str(recipe), ["compute.threads=1", *overrides])
    return run


def test_a_vocabulary_is_learnt_once(tmp_path):
    run = LocalRun(tmp_path)
    vocab = run.until("vocab")
    size = vocab.vocabulary.tokenizer().vocab_size
    assert run.reports["vocab"].summary == f"{size:,} pieces"
    assert vocab.backend.shape == run.recipe.model and vocab.parent is None
    assert run.until("vocab") == vocab and run.states["vocab"] == "cached"


def test_a_child_takes_its_parents_shape_and_not_its_decoding_settings(tmp_path):
    parent = tiny.folder()
    parent.save(tmp_path / "parent")
    run = fine_tuning(tmp_path, tmp_path / "parent", "model.dropout=0.25")
    vocab = run.until("vocab")
    assert vocab.backend.shape == replace(parent.backend.shape, dropout=0.25)
    assert read_model(vocab.parent) == parent
    assert run.reports["vocab"].summary == "the parent's 400 pieces"

    replace(parent, decode=DecodeSettings(beam=7)).save(tmp_path / "parent")
    again = fine_tuning(tmp_path, tmp_path / "parent", "model.dropout=0.25").until("vocab")
    assert again.parent.digest() == vocab.parent.digest()
    with pytest.raises(InputError, match=r"model\.heads is 4"):
        fine_tuning(tmp_path, tmp_path / "parent", "model.heads=4").until("vocab")


def test_a_checkpoint_is_fitted_and_gains_the_characters_that_it_lacks(tmp_path):
    run = fine_tuning(tmp_path, pretrained.make("t5", tmp_path / "t5"))
    vocab = run.until("vocab")
    assert "ŋ" in run.reports["vocab"].facts["added"]
    assert not vocab.vocabulary.tokenizer().lacks("ŋ")
    assert run.reports["vocab"].tags["finetune.prompt"] == "translate English to German: {text}"
    assert vocab.tuning.backend_defaults["learning_rate"] == 1e-3
