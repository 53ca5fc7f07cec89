"""What a fine-tuning recipe takes from its parent model, and what it may not change."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from ... import InputError
from ...model.description import FinetuningRequest, Use
from ...model.folder import ModelFolder
from .schema import Recipe


def use_in(recipe: Recipe) -> Use:
    """Return the use that a recipe has for its parent: its task, languages and prompt."""
    directions = tuple(recipe.directions) if recipe.data.is_multilingual else ()
    return Use(recipe.as_task(), *recipe.sides, recipe.finetune.prompt, directions, will_train=True)


def inherit(recipe: Recipe, code: bytes, parent: ModelFolder) -> Recipe:
    """Return the recipe with its parent's shape. Raises InputError if the two do not go together.

    `code` is the content of the Python file that the recipe's `model` names, if it names one.
    """
    name = str(recipe.finetune.model)
    task = recipe.as_task()
    if parent.task.stacks != task.stacks:
        raise InputError(
            f"finetune.model: {name} is {parent.task.noun}, which is "
            f"{parent.task.family}. The task {recipe.task} needs one that is {task.family}."
        )
    given = parent.backend.accept_finetuning(parent, _request_of(recipe), name)
    if code and code != parent.backend.user_code:
        raise InputError(
            f"model: {recipe.model.code_file} is not the code that {name} was "
            "trained with. Fine-tuning keeps the model's own."
        )
    _check_shape_is_kept(recipe, given, parent)
    if recipe.finetune.freeze:
        _check_freeze(recipe, parent)
    if recipe.learns_from_text_alone and not parent.vocabulary.has_mask:
        raise InputError(f"{name} has Marian's vocabulary, which has no mask.")
    _check_exports(recipe, parent)
    settings = parent.backend.recipe_settings() | given
    return Recipe.model_validate(recipe.document() | {"model": settings})


def _request_of(recipe: Recipe) -> FinetuningRequest:
    """Return what a recipe asks of its parent's backend."""
    settings = recipe.model.portable()
    return FinetuningRequest(
        task=recipe.as_task(),
        settings={key: getattr(settings, key) for key in recipe.document()["model"]},
        has_prompt=bool(recipe.finetune.prompt),
        lora=recipe.finetune.lora,
        swaps_sides=bool(recipe.train.both_directions_steps),
        pretrains=bool(recipe.pretrain.steps),
    )


def _check_shape_is_kept(recipe: Recipe, given: dict[str, Any], parent: ModelFolder) -> None:
    """Raise InputError if the given keys of `model` change one that fine-tuning must keep."""
    changeable = parent.backend.changeable_settings
    kept = parent.backend.recipe_settings()
    for key, value in given.items():
        # A key that the parent's backend does not have may only be given its default.
        parents_value = kept.get(key, getattr(type(recipe.model), key))
        if key in changeable or value == parents_value:
            continue
        has = parents_value if key in kept else "no such setting"
        raise InputError(
            f"model.{key} is {value}, but {recipe.finetune.model} has {has}. Fine-tuning "
            f"keeps the shape, so leave it out: only {' and '.join(changeable)} may change."
        )


def _check_exports(recipe: Recipe, parent: ModelFolder) -> None:
    """Raise InputError if an export that the recipe asks for could not express its model."""
    directions = tuple(recipe.directions) if recipe.data.is_multilingual else parent.directions
    child = replace(parent, task=recipe.as_task(), directions=directions)
    for export in recipe.export.each():
        export.check(recipe.decode)
        child.backend.check_export(child, export.format)


def _check_freeze(recipe: Recipe, parent: ModelFolder) -> None:
    """Raise InputError if `finetune.freeze` names a part that is not there, or all of them."""
    names = parent.backend.parameter_names(parent.weights)
    for part in recipe.finetune.freeze:
        if not frozen(names, [part]):
            examples = parent.backend.example_parts(names)
            raise InputError(
                f"finetune.freeze: the model has no part {part}. It has such parts as {examples}."
            )
    # A parent that was fitted to the task lists the new parts among its names.
    gains_parts = not (recipe.pretrain.steps or parent.backend.can_be_fitted)
    new_parts = recipe.as_task().added_parts if gains_parts else ()
    if len(frozen(names, recipe.finetune.freeze)) == len(names) and not new_parts:
        raise InputError("finetune.freeze leaves nothing to train.")


def frozen(names: Iterable[str], parts: Collection[str]) -> list[str]:
    """Return the names of the weights that belong to any of these parts of a network."""
    return [name for name in names if any(fnmatchcase(f"{name}.", f"{part}.*") for part in parts)]
