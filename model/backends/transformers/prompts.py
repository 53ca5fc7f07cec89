"""How a checkpoint is told what to do: by its task's prefix, its language codes, or a prompt."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .... import InputError
from ....data.text.languages import UNKNOWN, closest, english_name, serves
from ...settings import TEXT
from ...vocabulary.directions import LanguageRefused
from .definition import CAUSAL, SEQ2SEQ, Definition, Frame

CODE = re.compile(r"[a-z]{3}_[A-Z][a-z]{3}|[a-z]{2,3}(_[A-Z]{2})?")  # NLLB; mBART and M2M100
TARGET_TOKEN = re.compile(r"<2([a-z]{2,3}(?:[-_]\w+)*)>")
ORIGINAL_T5 = re.compile("google-t5/")  # as a checkpoint's origin on the hub


def own_directions(config: Mapping[str, Any]) -> dict[tuple[str, str], str]:
    """The directions that a checkpoint's config lists, as T5's does, each with its task's name."""
    names = (re.fullmatch(r"translation_(\w+)_to_(\w+)", name) for name in own_tasks(config))
    return {(found[1], found[2]): found[0] for found in names if found}


def own_direction(config: Mapping[str, Any]) -> tuple[str, str] | None:
    """The first direction that a checkpoint's config lists."""
    return next(iter(own_directions(config)), None)


def own_tasks(config: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    return config.get("task_specific_params") or {}


def usual_prompt(
    tokenizer: Any, config: Mapping[str, Any], head: str, languages: tuple[str, str] | None
) -> str:
    """A checkpoint's prompt for translating between these languages, or else for summarizing."""
    prefixes = {name: each.get("prefix") or "" for name, each in own_tasks(config).items()}
    if languages is None:
        return f"{TEXT}\nTL;DR:" if head == CAUSAL else prefixes.get("summarization", "") + TEXT
    if tokens := target_tokens(tokenizer):
        return f"<2{code_for(languages[1], tokens)}> {TEXT}"
    for direction, task in own_directions(config).items():
        if all(map(serves, direction, languages)) and prefixes[task]:
            return prefixes[task] + TEXT
    if head == SEQ2SEQ and not any(each.startswith("translate ") for each in prefixes.values()):
        return TEXT
    if UNKNOWN in languages:
        raise _no_languages()
    source, target = map(english_name, languages)
    if head == CAUSAL:
        return f"{source}: {TEXT}\n{target}:"
    return f"translate {source} to {target}: {TEXT}"


def _no_languages() -> InputError:
    return InputError("it must be told the languages. Give --source and --target")


def language_codes(tokenizer: Any) -> list[str]:
    """The codes by which NLLB, mBART and M2M100 are told both languages."""
    if not hasattr(tokenizer, "src_lang"):
        return []
    codes = getattr(tokenizer, "lang_code_to_id", None) or tokenizer.all_special_tokens
    return list(filter(CODE.fullmatch, codes))


def target_tokens(tokenizer: Any) -> list[str]:
    """The languages that a checkpoint such as MADLAD is asked for by a token such as `<2de>`."""
    found = map(TARGET_TOKEN.fullmatch, tokenizer.get_vocab())
    codes = sorted(match[1] for match in found if match)
    return codes if len(codes) > 1 else []


def must_be_told_languages(tokenizer: Any) -> bool:
    """Whether a checkpoint has no direction until it is given one."""
    return bool(language_codes(tokenizer) or target_tokens(tokenizer))


def code_for(language: str, codes: list[str]) -> str:
    """A checkpoint's code for a language and its script, such as `zho_Hant` for `zh-TW`."""
    if language == UNKNOWN:
        raise _no_languages()
    code = closest(language.replace("-", "_"), codes)
    if code is None:
        raise LanguageRefused(
            f"it has no code for the language {language}. A language may be given as one of its "
            f"codes, which are: {' '.join(codes)}"
        )
    return code


def require_learnt_direction(definition: Definition, languages: tuple[str, str], name: str) -> None:
    """Refuse a direction that the original T5 never learnt, since it would answer in German."""
    if not ORIGINAL_T5.match(definition.origin):
        return
    learnt = own_directions(definition.config)
    if not any(all(map(serves, direction, languages)) for direction in learnt):
        listed = ", ".join(" to ".join(direction) for direction in learnt)
        raise LanguageRefused(
            f"{name} translates {listed}, and not {' to '.join(languages)}. Fine-tune it for that."
        )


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
            tokenizer, config, head, usual_prompt(tokenizer, config, head, (source, target))
        )
    return frames


def spaces_for(head: str, prompt: str) -> list[bool]:
    """Whether a space stands before the text, and before the answer."""
    prefix, _, suffix = prompt.partition(TEXT)
    return [prefix.endswith(" "), head == CAUSAL and bool(prompt) and not suffix.endswith("\n")]
