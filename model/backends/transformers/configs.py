"""Reading and changing a checkpoint's config, which may nest one config for each of its parts."""

from collections.abc import Mapping
from typing import Any

DROPOUT_WORDS = ("dropout", "pdrop")  # A config's keys for dropout have one of these in them.
# A composite config has the parts that write and read text under these keys, the main one first.
TEXT_PARTS = ("decoder", "text_config", "encoder")
# FSMT states the size of each side's embedding. The one of the tokens that it writes is first.
VOCABULARY_KEYS = ("vocab_size", "tgt_vocab_size", "src_vocab_size")


def text_configs(config: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return a config, and then those within it that are for text and not for images or sound."""
    configs = [config]
    for part in _text_parts(config).values():
        configs += text_configs(part)
    return configs


def text_setting(config: Mapping[str, Any], *keys: str) -> Any:
    """Return the value of the first of these keys that a config or a text part of it sets."""
    values = (part.get(key) for key in keys for part in text_configs(config))
    return next((value for value in values if value is not None), None)


def vocab_size(config: Mapping[str, Any]) -> int:
    """Return the number of rows in the embedding of the tokens that a model writes."""
    main_part = next(iter(_text_parts(config).values()), None)
    if main_part:
        return vocab_size(main_part)
    return next(filter(None, map(config.get, VOCABULARY_KEYS)), 0)


def with_vocab_size(config: Mapping[str, Any], size: int) -> dict[str, Any]:
    """Return a config whose embeddings of tokens have this many rows."""
    parts = {key: with_vocab_size(part, size) for key, part in _text_parts(config).items()}
    stated = {key: size for key in VOCABULARY_KEYS if config.get(key)}
    return {**config, **parts, **stated}


def dropout_rates(config: Mapping[str, Any]) -> list[float]:
    """Return the rates of dropout in a config and its text parts, with the main one first."""
    return [part[key] for part in text_configs(config) for key in _dropout_keys(part)]


def with_dropout(config: Mapping[str, Any], rate: float) -> dict[str, Any]:
    """Return a config in which every dropout on text has this rate."""
    parts = {key: with_dropout(part, rate) for key, part in _text_parts(config).items()}
    return {**config, **parts, **dict.fromkeys(_dropout_keys(config), float(rate))}


def _text_parts(config: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """Return the configs for text that lie directly within a config, by their keys."""
    return {key: config[key] for key in TEXT_PARTS if isinstance(config.get(key), Mapping)}


def _dropout_keys(config: Mapping[str, Any]) -> list[str]:
    """Return the keys of one config that set a rate of dropout, with the main one first."""
    keys = (key for key in config if any(word in key for word in DROPOUT_WORDS))
    return sorted((key for key in keys if isinstance(config[key], float)), key=len)
