"""The generation settings that keep `transformers` from writing a token that decoding deletes."""

from dataclasses import replace

from ...folder import ModelFolder
from ...vocabulary.tokenizer import load_tokenizer
from .definition import CAUSAL, SEQ2SEQ, Definition


def with_reserved_tokens_banned(folder: ModelFolder) -> ModelFolder:
    """The checkpoint with `bad_words_ids` for its reserved tokens, and for rows without a token.

    The library forces a language's code after it has applied these, so that code still opens an
    answer. With `suppress_tokens` it would not.
    """
    definition = Definition.of(folder.code)
    if definition.head not in (SEQ2SEQ, CAUSAL):
        return folder
    tokenizer = load_tokenizer(folder.vocabulary)
    rows = definition.config.get("vocab_size", tokenizer.vocab_size)
    ends = definition.generation.get("eos_token_id")
    ends = ends if isinstance(ends, list) else [ends]
    tokens = [*tokenizer.reserved(), *range(tokenizer.vocab_size, rows)]
    banned = [[token] for token in tokens if token < rows and token not in ends]
    if not banned:
        return folder
    generation = definition.generation | {"bad_words_ids": banned}
    return replace(folder, code=replace(definition, generation=generation).code())
