"""The training that a recipe describes, as far as it is known before any stage has run."""

import math
from dataclasses import dataclass
from functools import partial

from ... import InputError
from ...infra.home import Home
from ...model.backends.finetuning import Tuning
from ...model.backends.previews import Preview
from ...model.planning.advice import Adapt
from ...model.planning.outline import Lengths, outline_of
from ...model.planning.workload import Workload
from ...model.settings import TrainSettings
from ..recipe.inheritance import frozen
from ..recipe.schema import Recipe
from .models import preview_model
from .text import ASSUMED_EXAMPLES, ASSUMED_TOKENS, TextSize, mean_lengths, measure_text
from .workloads import workload_of


@dataclass(frozen=True)
class Training:
    """A recipe's network and workload, with the size of its text."""

    model: Preview
    workload: Workload
    adapt: Adapt | None  # counts the network with other adapters, if it has a parent
    examples: int  # in the training text
    assumptions: list[str]  # sentences on what could not be known


def training_of(recipe: Recipe, home: Home, text: TextSize | None = None) -> Training:
    """Return a recipe's training. Its training text is measured, unless that is given."""
    model = preview_model(recipe, home)
    task = recipe.as_task()
    freeze = partial(frozen, parts=recipe.finetune.freeze)
    count = partial(outline_of, model.backend, model.vocab_size, task.fewest_labels, freeze)
    try:
        outline = count(recipe.finetune.lora)
    except InputError:
        raise
    except Exception as error:  # A user's code, or a config, may cause any kind.
        culprit = recipe.finetune.model or recipe.model.code_file or "model"
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"{culprit}: the network cannot be built: {cause}") from None

    if outline.lora and outline.lora.base and not outline.can_quantize:
        raise InputError(
            f"finetune.lora.base cannot go with {recipe.finetune.model}. Leave it out."
        )

    if text is None:
        text = measure_text(recipe, recipe.data.train)
    examples = text.examples + ASSUMED_EXAMPLES * text.absent_sources
    lengths = mean_lengths(text.survey, task, model.tokenizer)
    is_inherited = "model.max_length" in recipe.left_to_parent
    longest = model.backend.max_length if is_inherited else recipe.model.max_length
    if task.examples.packs_rows:  # Its texts are joined, and cut into windows.
        examples = math.ceil(examples * lengths.longer_side / longest)
        lengths = Lengths(*task.example_lengths(longest, longest))
    lengths = Lengths(min(lengths.given, longest), min(lengths.predicted, longest))

    settings = _settings(recipe, model, tokens=round(examples * lengths.longer_side))
    workload = workload_of(outline, lengths, settings, recipe.compute)
    adapt = count if recipe.finetune.model else None
    return Training(model, workload, adapt, examples, _assumptions(recipe, model, text))


def _settings(recipe: Recipe, model: Preview, tokens: int) -> TrainSettings:
    """Return the settings that `train` would come to for a text of so many tokens a side."""

    def epoch_steps(batch_tokens: int) -> int:
        return max(1, math.ceil(tokens / batch_tokens))

    if not recipe.finetune.model:
        return recipe.train.in_steps(epoch_steps)
    lora = recipe.finetune.lora
    tuning = Tuning(model.backend.finetuning_defaults(bool(lora)), recipe.left_to_parent, lora)
    return tuning.training(recipe.train, tokens, epoch_steps)


def _assumptions(recipe: Recipe, model: Preview, text: TextSize) -> list[str]:
    """Return a sentence on each thing about a recipe's text and model that had to be assumed."""
    sentences = []
    if text.absent_sources:
        length = "" if text.survey.drawn else f" of {ASSUMED_TOKENS} tokens a side"
        sentences.append(
            "A training source that is not on this machine is taken to hold "
            f"{ASSUMED_EXAMPLES:,} examples{length}."
        )
    if text.is_extrapolated:
        sentences.append("The number of examples is estimated from the size of their files.")
    if recipe.finetune.model and model.tokenizer is None and model.backend.can_be_fitted:
        sentences.append("The checkpoint has no tokenizer here, so no prompt is counted.")
    if recipe.synthesizes:
        sentences.append("The time leaves out the making of synthetic text.")
    if recipe.sweep:
        sentences.append("The plan is for one run of the recipe, without its sweep.")
    return sentences
