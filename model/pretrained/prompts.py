"""How a checkpoint is told what to do: by its task's prefix, its language codes, or a prompt."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ... import InputError
from ...data.text.languages import base_language
from ..settings import TEXT
from .definition import CAUSAL, SEQ2SEQ, Frame

CODE = re.compile(r"[a-z]{3}_[A-Z][a-z]{3}|[a-z]{2,3}(_[A-Z]{2})?")  # NLLB; mBART and M2M100
UNKNOWN = "und"


def own_direction(config: Mapping[str, Any]) -> tuple[str, str] | None:
    """The first that its config lists, as T5's lists English to German."""
    names = (re.fullmatch(r"translation_(\w+)_to_(\w+)", name) for name in own_tasks(config))
    return next(((found[1], found[2]) for found in names if found), None)


def own_tasks(config: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    return config.get("task_specific_params") or {}


def usual_prompt(config: Mapping[str, Any], head: str, languages: tuple[str, str] | None) -> str:
    """For translating between these languages, or else for summarizing."""
    prefixes = {name: each.get("prefix") or "" for name, each in own_tasks(config).items()}
    if languages is None:
        return f"{TEXT}\nTL;DR:" if head == CAUSAL else prefixes.get("summarization", "") + TEXT
    if prefix := prefixes.get("translation_{}_to_{}".format(*map(base_language, languages))):
        return prefix + TEXT
    if head == SEQ2SEQ and not any(each.startswith("translate ") for each in prefixes.values()):
        return TEXT
    source, target = map(_in_english, languages)
    if head == CAUSAL:
        return f"{source}: {TEXT}\n{target}:"
    return f"translate {source} to {target}: {TEXT}"


def _in_english(language: str) -> str:
    from babel import Locale

    if language == UNKNOWN:
        raise _no_languages()
    return str(Locale("en").languages.get(base_language(language), language))


def _no_languages() -> InputError:
    return InputError("it must be told the languages. Give --source and --target")


def language_codes(tokenizer: Any) -> list[str]:
    if not hasattr(tokenizer, "src_lang"):
        return []
    codes = getattr(tokenizer, "lang_code_to_id", None) or tokenizer.all_special_tokens
    return list(filter(CODE.fullmatch, codes))


def code_for(language: str, codes: list[str]) -> str:
    """Such as deu_Latn or de_DE for de, and zho_Hant for zh-TW."""
    from babel.core import get_global

    if language == UNKNOWN:
        raise _no_languages()
    if (tag := language.replace("-", "_")) in codes:
        return tag
    if not (near := [code for code in codes if base_language(code) == base_language(language)]):
        raise InputError(
            f"it has no code for the language {language}. Its codes are such as "
            f"{', '.join(codes[:3])}, and data.source and data.target may be one of them"
        )
    likely = get_global("likely_subtags")
    usual = likely.get(tag) or likely.get(base_language(language), "")
    parts = [*tag.split("_")[1:], *usual.split("_")[1:]]  # a script, or a region
    return next((code for part in parts for code in near if code.endswith(f"_{part}")), near[0])


def frame_for(tokenizer: Any, config: Mapping[str, Any], head: str, prompt: str) -> Frame:
    """The tokenizer's languages, if it has any, are set already."""

    def encode(text: str) -> list[int]:
        return list(tokenizer.encode(text, add_special_tokens=False))

    def specials(whole: list[int]) -> tuple[list[int], list[int]]:
        at = whole.index(word[0])
        return whole[:at], whole[at + len(word) :]

    # A space that ends a part of the prompt belongs to the first token of what follows.
    word, (prefix, _, suffix) = encode("a"), (part.rstrip(" ") for part in prompt.partition(TEXT))
    joined = encode("a" + suffix)  # alone, some tokenizers would put a space before it
    ending = joined[len(word) :] if joined[: len(word)] == word else encode(suffix)
    opening, closing = specials(tokenizer("a").input_ids)
    before, after = opening + encode(prefix), ending + closing * (head != CAUSAL)
    if head != SEQ2SEQ:
        return Frame(before=before, after=after)

    opening, closing = specials(tokenizer(text_target="a").input_ids)
    code = [token for token in closing if token != tokenizer.eos_token_id]
    if code and config["model_type"] in ("mbart", "plbart"):  # the language is its start token
        return Frame(before=before, after=after, start=code)
    starts = (config.get(f"{name}_token_id") for name in ("decoder_start", "bos", "pad"))
    first = next(token for token in starts if token is not None)
    return Frame(before=before, after=after, start=[first, *opening, *code])


def set_languages(tokenizer: Any, languages: Sequence[str]) -> None:
    if codes := language_codes(tokenizer):
        tokenizer.tgt_lang, tokenizer.src_lang = (code_for(each, codes) for each in languages[::-1])
        tokenizer.init_kwargs |= {"src_lang": tokenizer.src_lang, "tgt_lang": tokenizer.tgt_lang}


def frames_for(
    tokenizer: Any, config: Mapping[str, Any], head: str, directions: Iterable[str]
) -> dict[str, Frame]:
    """For each direction, given as "en de". This changes the tokenizer's languages."""
    frames = {}
    for name in directions:
        source, target = name.split()
        set_languages(tokenizer, (source, target))
        frames[name] = frame_for(
            tokenizer, config, head, usual_prompt(config, head, (source, target))
        )
    return frames


def spaces_for(head: str, prompt: str) -> list[bool]:
    """Whether a space stands before the text, and before the answer."""
    prefix, _, suffix = prompt.partition(TEXT)
    return [prefix.endswith(" "), head == CAUSAL and bool(prompt) and not suffix.endswith("\n")]
