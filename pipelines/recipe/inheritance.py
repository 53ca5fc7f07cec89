"""What a fine-tuning recipe takes from its parent model, and what it may not change."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from fnmatch import fnmatchcase

from safetensors import deserialize

from ... import InputError
from ...model.folder import ModelFolder
from ...model.tokenizer import is_paired
from .schema import Recipe

CHANGEABLE = ("dropout", "word_dropout")


def inherit(recipe: Recipe, code: bytes, parent: ModelFolder) -> Recipe:
    """The recipe with its parent's shape. Raises InputError if it cannot go with this parent."""
    if parent.task.stacks != (task := recipe.as_task()).stacks:
        raise InputError(
            f"finetune.model: {recipe.finetune.model} is {parent.task.noun}, which is "
            f"{parent.task.family}. The task {recipe.task} needs one that is {task.family}."
        )
    if code and code != parent.code:
        raise InputError(
            f"model: {recipe.model.code_file} is not the code that {recipe.finetune.model} was "
            "trained with. Fine-tuning keeps the model's own."
        )
    given = {key: getattr(recipe.model.portable(), key) for key in recipe.document()["model"]}
    for key, value in given.items():
        if key not in CHANGEABLE and value != (kept := getattr(parent.settings, key)):
            raise InputError(
                f"model.{key} is {value}, but {recipe.finetune.model} has {kept}. Fine-tuning "
                "keeps the shape, so leave it out: only the dropouts may change."
            )
    names = [name for name, _ in deserialize(parent.weights)]  # type: ignore[no-untyped-call]
    for part in recipe.finetune.freeze:
        if not frozen(names, [part]):
            raise InputError(
                f"finetune.freeze: the model has no part {part}. It has such parts as embedding, "
                "encoder, encoder.layers.0 and decoder.layers.*.cross_attention."
            )
    if recipe.learns_from_text_alone and is_paired(parent.vocabulary):
        raise InputError(f"{recipe.finetune.model} has Marian's vocabulary, which has no mask.")
    has_head = task.has_labels and not recipe.pretrain.steps
    if len(frozen(names, recipe.finetune.freeze)) == len(names) and not has_head:
        raise InputError("finetune.freeze leaves nothing to train.")
    settings = replace(parent.settings, **given)
    for export in recipe.export.each():
        export.check(settings, recipe.decode)
    return Recipe.model_validate(recipe.document() | {"model": vars(settings)})


def frozen(names: Iterable[str], parts: Collection[str]) -> list[str]:
    """The weights that belong to these parts."""
    return [name for name in names if any(fnmatchcase(f"{name}.", f"{p}.*") for p in parts)]
