"""What a recipe may ask of a parent and of an export. test_flow.py runs them."""

import pytest
import tiny

from attnflow import InputError
from attnflow.model.backends.loading import open_folder
from attnflow.pipelines.checks.preflight import preflight
from attnflow.pipelines.recipe.inheritance import frozen, inherit
from attnflow.pipelines.recipe.loading import load_recipe


@pytest.fixture
def recipe(tmp_path):
    network = tiny.model(400, norm="pre", dropout=0.3)
    folder = tiny.folder(network)
    (tmp_path / "parent").mkdir()
    folder.save(tmp_path / "parent")
    (tmp_path / "tune.yaml").write_text(
        "data: {source: en, target: de, train: 'synthetic://demo/train.{lang}'}\n"
        "finetune: {model: parent}\n"
    )
    return tmp_path / "tune.yaml"


def test_the_shape_is_the_parents_and_only_dropout_may_change(recipe):
    parent = open_folder(recipe.parent / "parent")
    stored = load_recipe(load_recipe(recipe).document())  # as a schedule keeps it
    assert stored.finetune.model == str(recipe.parent / "parent")
    assert inherit(stored, b"", parent).model == parent.backend.shape
    changed = inherit(load_recipe(recipe, ["model={dropout: 0.1, heads: 2}"]), b"", parent).model
    assert (changed.dropout, changed.d_model) == (0.1, 16)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.d_model=512", "model.d_model is 512, but .* has 16"),
        ("vocab.model=mine.model", "keeps the vocabulary"),
        ("finetune.model=nothing", "nothing is not a model folder"),
        ("finetune.freeze=[encoder.layers.2]", "no part encoder.layers.2"),
        ("finetune.freeze=[embedding, encoder, decoder]", "nothing to train"),
        ("export.huggingface=int8", "cannot express precision int8"),
        ("model.attention=window", "model.attention is window, but .* has full"),
        ("export.ctranslate2=[int4]", "export.ctranslate2 should be"),
    ],
)
def test_what_cannot_go_with_the_parent_is_refused_before_anything_starts(
    recipe, override, message
):
    with pytest.raises(InputError, match=message):
        preflight(load_recipe(recipe, [override]))


def test_an_export_that_would_fail_is_refused_before_training():
    with pytest.raises(InputError, match=r"cannot express model\.attention=window"):
        preflight(load_recipe("demo", ["export.huggingface=[fp16]", "model.attention=window"]))


def test_a_part_is_named_by_whole_words():
    names = ["encoder.layers.1.w", "encoder.layers.10.w", "decoder.layers.1.cross_attention.w"]
    assert frozen(names, ["encoder.layers.1", "*.cross_attention"]) == [names[0], names[2]]
