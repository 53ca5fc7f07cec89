"""Fitting a checkpoint to a task, its languages and a prompt. Its weights stay as they are."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from .... import InputError
from ...description import Use
from ...settings import DecodeSettings
from ...tasks import Task
from ...vocabulary.tokenizer import Vocabulary
from ..prompt_template import PromptTemplate
from .chat import Languages
from .checkpoint import CAUSAL, CLASSIFIER, MASKED, SEQ2SEQ, CheckpointConfig
from .configs import text_configs
from .language_codes import lacking_languages
from .library import class_name, files_of, is_encoder, tokenizer_from
from .prompts import prompted, usual_prompt
from .tokenizer import TransformersVocabulary

FEWEST_TOKENS = 8  # A prompt must leave room for a text of this length.
POSITION_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len")
FAMILIES = {SEQ2SEQ: "encoder-decoder", MASKED: "encoder-only", CAUSAL: "decoder-only"}


def fit_checkpoint(
    checkpoint: CheckpointConfig, vocabulary: Vocabulary, task: Task, use: Use
) -> tuple[CheckpointConfig, TransformersVocabulary]:
    """Return a checkpoint's config and vocabulary for a task, and a use that names both sides."""
    config = checkpoint.config
    head = head_for(task, config)
    tokenizer = tokenizer_from(vocabulary.files)
    for token in task.special_tokens:
        if getattr(tokenizer, f"{token}_token_id") is None:
            raise InputError(f"its vocabulary has no {token}, which the task {task.name} needs")
    languages = languages_of(task, str(use.source), str(use.target))
    lacking = []
    if use.will_train:
        lacking = lacking_languages(tokenizer, chain(languages or (), *use.directions))
    fitted = replace(checkpoint, head=head, lacking_languages=lacking)
    usual = partial(usual_prompt, tokenizer, fitted, languages)
    fitted = replace(fitted, prompt=use.prompt or task.default_prompt(usual))
    fitted = prompted(fitted, tokenizer, languages, () if lacking else use.directions)

    is_shared = head == CAUSAL and bool(fitted.prompt)
    templates = [fitted.template, *fitted.templates.values()]
    fitted = replace(
        fitted,
        config=_config_with_head(config, head, tokenizer),
        longest=_room_for_text(tokenizer, config, templates, is_shared),
    )
    return fitted, TransformersVocabulary(files_of(tokenizer), fitted.direction_prefixes)


def languages_of(task: Task, source: str, target: str) -> Languages:
    """Return the source and the target language, or None in a task that has no languages."""
    return next(iter(task.language_pairs([(source, target)])), None)


def _room_for_text(
    tokenizer: Any, config: Mapping[str, Any], templates: Sequence[PromptTemplate], is_shared: bool
) -> int:
    """Return the most tokens that a text can have within any of the templates.

    `is_shared` says that the text and its answer share the model's positions.
    """
    stated = (part.get(key) or 0 for part in text_configs(config) for key in POSITION_KEYS)
    limits = [limit for limit in stated if limit > 0]
    positions: int = min(tokenizer.model_max_length, 2**20, *limits)
    room = positions - max(map(_positions_taken, templates))
    if is_shared:
        room = (room - 1) // 2
    if room < FEWEST_TOKENS:
        raise InputError(f"the prompt leaves no room in the {positions} tokens that it reads")
    return room


def _positions_taken(template: PromptTemplate) -> int:
    """Return how many positions a template takes, in the stack in which it takes the most."""
    around = len(template.before) + len(template.after)
    if template.after:  # One of these stands in the place of the text's own end token.
        around -= 1
    return max(around, len(template.start))


def _config_with_head(config: dict[str, Any], head: str, tokenizer: Any) -> dict[str, Any]:
    """Return the library's config for the same architecture with this head."""
    config = config | {"architectures": [class_name(head, config["model_type"])]}
    if head == CLASSIFIER:
        config["problem_type"] = "single_label_classification"
        if config.get("pad_token_id") is None:  # A decoder finds the end of a text by it.
            config["pad_token_id"] = tokenizer.eos_token_id
    return config


def head_for(task: Task, config: Mapping[str, Any]) -> str:
    """Return the head with which an architecture learns a task. Raises InputError if it cannot."""
    if config.get("is_encoder_decoder"):
        own_head = SEQ2SEQ
    else:
        own_head = MASKED if is_encoder(config) else CAUSAL

    model_type = config["model_type"]
    # Any architecture can be given a classifier's head, and no other head than its own.
    possible = [head for head in task.heads if head in (own_head, CLASSIFIER)]
    if not possible or not class_name(possible[0], model_type):
        raise InputError(
            f"this {model_type} model is {FAMILIES[own_head]}, "
            f"and cannot learn the task {task.name}"
        )
    return possible[0]


def decode_for(task: Task, checkpoint: CheckpointConfig) -> DecodeSettings:
    """Return the search that a checkpoint's generation settings ask for in a task."""
    generation = checkpoint.generation
    max_tokens = 0
    if checkpoint.head == SEQ2SEQ and generation.get("max_length"):
        max_tokens = max(1, generation["max_length"] - len(checkpoint.template.start) - 1)
    penalty = generation.get("length_penalty")
    stated = DecodeSettings(
        beam=generation.get("num_beams") or 1,
        length_penalty=1.0 if penalty is None else max(0.0, float(penalty)),
        penalty_form="fairseq",
        stop_early=generation.get("early_stopping") is True,
        max_tokens=max_tokens,
        max_extra_tokens=max(max_tokens, DecodeSettings.max_extra_tokens),
    )
    return task.checkpoint_decode(stated)
