"""What changes in a checkpoint's config before it is trained, and afterwards."""

from collections.abc import Sequence
from dataclasses import replace

from ...settings import TEXT
from ...vocabulary.alphabet import Alphabet
from ...vocabulary.extension import extend
from ...vocabulary.tokenizer import Tokenizer, Vocabulary
from .chat import Languages
from .checkpoint import CAUSAL, SEQ2SEQ, CheckpointConfig
from .configs import vocab_size, with_dropout, with_vocab_size
from .language_codes import with_new_codes
from .library import with_settings
from .prompts import prompted
from .tokenizer import CHAT, END_TOKENS, TransformersVocabulary

# T5's weights are many times as large as those of other models, and so are its steps.
RATES = {"t5": 1e-3, "other": 5e-5}
LORA_RATES = {"t5": 3e-3, "other": 5e-4}


def learning_rate(model_type: str, has_lora: bool) -> float:
    """Return the peak learning rate for fine-tuning an architecture."""
    rates = LORA_RATES if has_lora else RATES
    return rates["t5" if "t5" in model_type else "other"]


def child_checkpoint(
    parent: CheckpointConfig,
    vocabulary: Vocabulary,
    alphabet: Alphabet,
    dropout: float | None,
    max_length: int,
    languages: Languages,
    directions: Sequence[tuple[str, str]],
) -> tuple[CheckpointConfig, TransformersVocabulary, list[str]]:
    """Return the config and the vocabulary to train with, and the characters that were added.

    The vocabulary spells the alphabet and the prompt, and has a code for each language if it has
    any. `dropout` is None to keep the parent's.
    """
    alphabet |= Alphabet(read=frozenset(parent.prompt.replace(TEXT, "")))
    parent_vocabulary = TransformersVocabulary(vocabulary.files)
    parent_size = parent_vocabulary.tokenizer().vocab_size
    files = parent_vocabulary.files
    new_codes: list[tuple[int, list[int]]] = []
    if parent.lacking_languages and languages:
        files, new_codes = with_new_codes(files, parent.lacking_languages, languages)
    extended, added = extend(TransformersVocabulary(files), alphabet)
    tokenizer = extended.tokenizer()
    tokenizer.inner.split_special_tokens = False  # A prompt may hold some.

    config = dict(parent.config)
    parent_rows = vocab_size(config)
    if tokenizer.vocab_size > parent_size:
        config = with_vocab_size(config, max(parent_rows, tokenizer.vocab_size))
    if dropout is not None:
        config = with_dropout(config, dropout)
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
        tuned=True,
        new_tokens=list(range(parent_size, tokenizer.vocab_size)),
        parent_rows=parent_rows,
        lacking_languages=[],
        new_codes=new_codes,
    )
    child = prompted(child, tokenizer.inner, languages, directions)
    settings = tokenizer.inner.init_kwargs
    # New characters may have changed the prompt's tokens, and an older parent has no end tokens.
    current = {key: settings[key] for key in (CHAT, END_TOKENS) if key in settings}
    if current:
        extended = replace(extended, files=with_settings(extended.files, current))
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
    rows = vocab_size(checkpoint.config) or tokenizer.vocab_size
    end_tokens = checkpoint.end_tokens or checkpoint.generation.get("eos_token_id")
    if not isinstance(end_tokens, list):
        end_tokens = [end_tokens]
    tokens = [*tokenizer.reserved(), *range(tokenizer.vocab_size, rows)]
    banned = [[token] for token in tokens if token < rows and token not in end_tokens]
    if not banned:
        return checkpoint
    return replace(checkpoint, generation=checkpoint.generation | {"bad_words_ids": banned})
