"""What changes in a checkpoint's config before it is trained, and afterwards."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ...settings import TEXT
from ...vocabulary.alphabet import Alphabet
from ...vocabulary.extension import extend
from ...vocabulary.tokenizer import Tokenizer, Vocabulary
from .checkpoint import CAUSAL, SEQ2SEQ, CheckpointConfig
from .prompts import template_for, templates_for
from .tokenizer import TransformersVocabulary

DROPOUT_WORDS = ("dropout", "pdrop")  # A config's keys for dropout have one of these in them.
# T5's weights are many times as large as those of other models, and so are its steps.
RATES = {"t5": 1e-3, "other": 5e-5}
LORA_RATES = {"t5": 3e-3, "other": 5e-4}


def learning_rate(model_type: str, has_lora: bool) -> float:
    """Return the peak learning rate for fine-tuning an architecture."""
    rates = LORA_RATES if has_lora else RATES
    return rates["t5" if "t5" in model_type else "other"]


def dropout_keys(config: Mapping[str, Any]) -> list[str]:
    """Return the keys of a config that set a rate of dropout, with the main one first."""
    keys = (key for key in config if any(word in key for word in DROPOUT_WORDS))
    return sorted((key for key in keys if isinstance(config[key], float)), key=len)


def child_checkpoint(
    parent: CheckpointConfig,
    vocabulary: Vocabulary,
    alphabet: Alphabet,
    dropout: float | None,
    max_length: int,
) -> tuple[CheckpointConfig, TransformersVocabulary, list[str]]:
    """Return the config and the vocabulary to train with, and the characters that were added.

    The vocabulary spells the alphabet and the prompt. `dropout` is None to keep the parent's.
    """
    alphabet |= Alphabet(read=frozenset(parent.prompt.replace(TEXT, "")))
    parent_vocabulary = TransformersVocabulary(vocabulary.files)
    parent_size = parent_vocabulary.tokenizer().vocab_size
    extended, added = extend(parent_vocabulary, alphabet)
    tokenizer = extended.tokenizer()
    tokenizer.inner.split_special_tokens = False  # A prompt may hold some.

    config = dict(parent.config)
    parent_rows = config.get("vocab_size", 0)
    if tokenizer.vocab_size > parent_size:
        config["vocab_size"] = max(parent_rows, tokenizer.vocab_size)
    if dropout is not None:
        config |= dict.fromkeys(dropout_keys(config), float(dropout))
    # Limits such as a summary's least length suited the parent's text, and not this one.
    generation = {
        key: value for key, value in parent.generation.items() if key.endswith("_token_id")
    }
    if generation:
        generation["max_length"] = max_length
    child = replace(
        parent,
        config=config,
        generation=generation,
        template=template_for(tokenizer.inner, config, parent.head, parent.prompt),
        templates=templates_for(tokenizer.inner, config, parent.head, parent.templates),
        tuned=True,
        new_tokens=list(range(parent_size, tokenizer.vocab_size)),
        parent_rows=parent_rows,
    )
    return child, replace(extended, direction_prefixes=child.direction_prefixes), added


def with_reserved_tokens_banned(
    checkpoint: CheckpointConfig, tokenizer: Tokenizer
) -> CheckpointConfig:
    """Return the config with `bad_words_ids` for reserved tokens, and for rows without a token.

    These keep `transformers` from writing a token that decoding deletes. The library forces a
    language's code after it has applied them, so that code still opens an answer. With
    `suppress_tokens` it would not.
    """
    if checkpoint.head not in (SEQ2SEQ, CAUSAL):
        return checkpoint
    rows = checkpoint.config.get("vocab_size", tokenizer.vocab_size)
    end_tokens = checkpoint.generation.get("eos_token_id")
    if not isinstance(end_tokens, list):
        end_tokens = [end_tokens]
    tokens = [*tokenizer.reserved(), *range(tokenizer.vocab_size, rows)]
    banned = [[token] for token in tokens if token < rows and token not in end_tokens]
    if not banned:
        return checkpoint
    return replace(checkpoint, generation=checkpoint.generation | {"bad_words_ids": banned})
