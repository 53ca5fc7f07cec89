"""A key that changes by accident makes every user's store stale. One that fails to change when a
default does gives them wrong results from the cache."""

from dataclasses import asdict

import pytest

from attnflow.data.settings import CleanSettings, VocabSettings
from attnflow.data.source import ReadOptions
from attnflow.infra.storage.artifact import digest_of
from attnflow.model.settings import DecodeSettings, ModelSettings, TrainSettings
from attnflow.pipelines.recipe.loading import load_recipe
from attnflow.pipelines.recipe.schema import chosen

PARTS = ("clean", "vocab", "model", "train", "decode", "evaluate")
RECIPES = {
    "demo": "5ad08b2e",
    "multi30k": "2d329d98",
    "wmt14-en-de-base": "ffa8c02d",
    "wmt14-en-de-big": "edc5b04d",
    "wmt14-en-de-large-batch": "723f3f4b",
    "wmt14-en-fr-base": "a0aece63",
    "wmt14-en-fr-big": "27561931",
}
DEFAULTS = {
    ReadOptions: {"encoding": "utf-8"},
    CleanSettings: {
        "max_characters": 2000,
        "max_length_ratio": 3.0,
        "drop_copies": True,
        "drop_duplicates": True,
        "drop_leaks": True,
        "language_id": False,
    },
    VocabSettings: {"size": 37000, "type": "bpe", "sample_pairs": 1000000},
    ModelSettings: {
        "d_model": 512,
        "heads": 8,
        "d_ff": 2048,
        "encoder_layers": 6,
        "decoder_layers": 6,
        "dropout": 0.1,
        "positions": "sinusoidal",
        "norm": "post",
        "activation": "relu",
        "max_length": 256,
    },
    TrainSettings: {
        "steps": 100000,
        "batch_tokens": 25000,
        "seed": 1,
        "optimizer": "adam",
        "warmup_steps": 4000,
        "schedule": "inverse_sqrt",
        "weight_decay": 0.0,
        "label_smoothing": 0.1,
        "checkpoint_every": 1500,
        "keep_last": 10,
        "keep_best": 5,
        "valid_sentences": 1000,
        "valid_metric": "loss",
        "log_every": 100,
    },
    DecodeSettings: {
        "beam": 4,
        "length_penalty": 0.6,
        "penalty_form": "gnmt",
        "max_extra_tokens": 50,
    },
}


@pytest.mark.parametrize("name", RECIPES)
def test_what_the_built_in_recipes_put_into_keys_stays(name):
    recipe = load_recipe(name)
    assert digest_of([chosen(getattr(recipe, part)) for part in PARTS])[:8] == RECIPES[name]


@pytest.mark.parametrize("settings", DEFAULTS)
def test_no_default_changes_without_its_stages_version(settings):
    """If this fails, raise the version of the stage that reads the setting, and then mend it."""
    assert DEFAULTS[settings].items() <= asdict(settings()).items()
