"""What a fine-tuning recipe takes from its parent model, and what it may not change."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from fnmatch import fnmatchcase

from safetensors import deserialize

from ... import InputError
from ...model.backends.transformers.definition import Definition
from ...model.backends.transformers.library import need
from ...model.backends.transformers.task_setup import Use
from ...model.folder import ModelFolder
from ...model.settings import DROPOUTS
from ...model.vocabulary.files import is_paired
from .schema import Recipe


def use_in(recipe: Recipe) -> Use:
    """What a checkpoint is fitted to, before the recipe inherits from it."""
    directions = tuple(recipe.directions) if recipe.data.is_multilingual else ()
    return Use(recipe.as_task(), *recipe.sides, recipe.finetune.prompt, directions)


def inherit(recipe: Recipe, code: bytes, parent: ModelFolder) -> Recipe:
    """The recipe with its parent's shape. Raises InputError if it cannot go with this parent."""
    if parent.task.stacks != (task := recipe.as_task()).stacks:
        raise InputError(
            f"finetune.model: {recipe.finetune.model} is {parent.task.noun}, which is "
            f"{parent.task.family}. The task {recipe.task} needs one that is {task.family}."
        )
    _check_kind(recipe, parent)
    if code and code != parent.code:
        raise InputError(
            f"model: {recipe.model.code_file} is not the code that {recipe.finetune.model} was "
            "trained with. Fine-tuning keeps the model's own."
        )
    given = {key: getattr(recipe.model.portable(), key) for key in recipe.document()["model"]}
    changeable = ("dropout", "max_length") if parent.settings.is_pretrained else DROPOUTS
    if parent.settings.is_pretrained:  # whose stacks stay, even if the task reads only one
        given = {key: value for key, value in given.items() if key not in task.absent_layers}
    for key, value in given.items():
        if key not in changeable and value != (kept := getattr(parent.settings, key)):
            raise InputError(
                f"model.{key} is {value}, but {recipe.finetune.model} has {kept}. Fine-tuning "
                f"keeps the shape, so leave it out: only {' and '.join(changeable)} may change."
            )
    if recipe.finetune.freeze:
        _check_freeze(recipe, parent)
    if recipe.learns_from_text_alone and is_paired(parent.vocabulary):
        raise InputError(f"{recipe.finetune.model} has Marian's vocabulary, which has no mask.")
    settings = replace(parent.settings, **given)
    for export in recipe.export.each():
        export.check(settings, recipe.decode)
        several = recipe.data.is_multilingual or bool(parent.directions)
        export.check_directions(
            several and not is_paired(parent.vocabulary), settings.is_pretrained
        )
    return Recipe.model_validate(recipe.document() | {"model": vars(settings)})


def _check_kind(recipe: Recipe, parent: ModelFolder) -> None:
    name = recipe.finetune.model
    if not parent.settings.is_pretrained:
        for key in (key for key in ("prompt", "lora") if getattr(recipe.finetune, key)):
            raise InputError(
                f"finetune.{key} is for a checkpoint that transformers runs, and {name} runs on "
                "attnflow's own layers."
            )
        return
    if recipe.finetune.lora:
        need("peft")
    if recipe.train.both_directions_steps:
        raise InputError(
            f"train.both_directions_steps cannot go with {name}, which is told its "
            "direction. Use data.directions."
        )
    if recipe.pretrain.steps:
        raise InputError(
            f"pretrain cannot start from {name}. Fine-tune it with the task "
            f"{parent.task.pretraining} first, and name that run as finetune.model."
        )
    definition = Definition.of(parent.code)
    if recipe.document()["model"].get("max_length", 0) > definition.longest:
        raise InputError(f"model.max_length can be at most {definition.longest} for {name}.")
    for export in recipe.export.each():
        export.check_checkpoint(definition)


def _check_freeze(recipe: Recipe, parent: ModelFolder) -> None:
    has_head = recipe.as_task().has_labels and not recipe.pretrain.steps
    if parent.settings.is_pretrained:  # its file may have older names
        from ...model.backends.native.building import new_network

        names, has_head = list(new_network(parent.settings, 0, 0, parent.code).state_dict()), False
        starts = dict.fromkeys(re.sub(r"(\.\d+)\..*|\.\w+$", r"\1", name) for name in names)
        examples = ", ".join(list(starts)[:4])
    else:
        names = [name for name, _ in deserialize(parent.weights)]  # type: ignore[no-untyped-call]
        examples = "embedding, encoder, encoder.layers.0 and decoder.layers.*.cross_attention"
    for part in recipe.finetune.freeze:
        if not frozen(names, [part]):
            raise InputError(
                f"finetune.freeze: the model has no part {part}. It has such parts as {examples}."
            )
    if len(frozen(names, recipe.finetune.freeze)) == len(names) and not has_head:
        raise InputError("finetune.freeze leaves nothing to train.")


def frozen(names: Iterable[str], parts: Collection[str]) -> list[str]:
    """The weights that belong to these parts."""
    return [name for name in names if any(fnmatchcase(f"{name}.", f"{p}.*") for p in parts)]
