"""A key that changes by accident makes every user's store stale. One that fails to change when a
default does gives them wrong results from the cache."""

import json
from dataclasses import MISSING, fields
from fnmatch import fnmatch
from pathlib import Path
from typing import Literal, get_args, get_origin

import pytest
import released

from attnflow.data.source import Source
from attnflow.infra.storage.artifact import digest_of
from attnflow.pipelines.recipe.loading import load_recipe
from attnflow.pipelines.recipe.reference import blocks
from attnflow.pipelines.recipe.schema import non_default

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
DEFAULTS = json.loads((Path(__file__).parents[1] / "stored/defaults.json").read_text())
# These leave every stage of a translation recipe cached, and for a reason.
EXEMPT = {
    "compute.*": "says where, not what",
    "sweep.*": "makes other recipes",
    "registry.*": "the registry is always asked",
    "noise.*": "is for other tasks",
    "pretrain.*": "is for other tasks",
    "train.log_every": "only chooses the points on the curves",
    "train.decay_steps": "the inverse square root has no end",
    "evaluate.last_checkpoint": "only leaves out a comparison that has its own key",
    "data.sampling_temperature": "is for several directions",
    "data.mirror": "holds the same bytes",
}
# A run with one of these cannot be planned without a file, a model or a library.
NEED_MORE = ("source.*", "finetune.*", "clean.filter", "vocab.model", "evaluate.comet", "export.h*")
NEED_MORE += ("model.network", "model.*_options", "decode.glossary", "data.directions")
NEED_MORE += ("clean.steps",)
OTHER_VALUES = {
    "data.source": "de",
    "data.target": "en",
    "data.valid": "synthetic://demo/valid.{lang}",
    "data.test": "synthetic://demo/test.{lang}",
    "model.dropout": 0.2,
    "train.clip_norm": 1.0,
    "train.patience": 3,
    "train.valid_metric": "bleu",
    "train.epochs": 1,
    "train.keep_last": 9,
    "average.last": 1,
    "average.best": 1,
    "model.attention": "window",
    "model.d_k": 4,
    "model.d_v": 4,
    "export.ctranslate2": "int8",
}


@pytest.mark.parametrize("name", RECIPES)
def test_what_the_built_in_recipes_put_into_keys_stays(name):
    recipe = load_recipe(name)
    assert digest_of([non_default(getattr(recipe, part)) for part in PARTS])[:8] == RECIPES[name]


def test_no_default_changes_without_its_stages_version():
    """If one changes, raise the version of the stage that reads it. Add a new one to the file."""
    defaults = {
        f"{block}.{field.name}": field.default
        for block, settings in {**blocks(), "source": Source}.items()
        for field in fields(settings)
        if field.default is not MISSING
    }
    assert json.loads(json.dumps(defaults)) == DEFAULTS


def another_value(key, value):
    block, name = key.split(".")
    kind = {field.name: field.type for field in fields(blocks()[block])}[name]
    if key in OTHER_VALUES:
        return OTHER_VALUES[key]
    if get_origin(kind) is Literal:
        return next(each for each in get_args(kind) if each != value)
    if isinstance(value, bool):
        return not value
    return value * 2 or 1 if isinstance(value, int) else value * 0.9 or 0.5


def test_every_setting_changes_a_key_or_is_exempt(command, tmp_path):
    released.unpack(tmp_path)
    released.clean_again("small.yaml")
    values, unchanged = load_recipe("small.yaml").flat(), set()
    for key in DEFAULTS:
        if any(fnmatch(key, pattern) for pattern in (*EXEMPT, *NEED_MORE)):
            continue
        change = f"{key}={json.dumps(another_value(key, values[key]))}"
        plan = json.loads(command("run", "small.yaml", change, "--dry-run", "--json").out)
        if all(stage["state"] != "would run" for stage in plan["stages"].values()):
            unchanged.add(key)
    assert unchanged == set()
