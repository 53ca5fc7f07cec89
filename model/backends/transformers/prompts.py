"""How a checkpoint is told what to do: by its task's prefix, its language codes, or a prompt."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .... import InputError
from ....data.text.languages import UNKNOWN, closest, english_name, serves
from ...settings import TEXT
from ...vocabulary.directions import LanguageRefused
from ..prompt_template import PromptTemplate
from .checkpoint import CAUSAL, SEQ2SEQ, CheckpointConfig

# The first form of language code is NLLB's, and the second that of mBART and M2M100.
CODE = re.compile(r"[a-z]{3}_[A-Z][a-z]{3}|[a-z]{2,3}(_[A-Z]{2})?")
TARGET_TOKEN = re.compile(r"<2([a-z]{2,3}(?:[-_]\w+)*)>")
ORIGINAL_T5 = re.compile("google-t5/")  # Their names on the hub begin so.


def own_directions(config: Mapping[str, Any]) -> dict[tuple[str, str], str]:
    """Return the directions that a config lists, as T5's does, each with its task's name."""
    matches = (re.fullmatch(r"translation_(\w+)_to_(\w+)", name) for name in own_tasks(config))
    return {(match[1], match[2]): match[0] for match in matches if match}


def own_direction(config: Mapping[str, Any]) -> tuple[str, str] | None:
    """Return the first direction that a checkpoint's config lists, if it lists any."""
    return next(iter(own_directions(config)), None)


def own_tasks(config: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the settings that a checkpoint's config has for each of its tasks, by name."""
    return config.get("task_specific_params") or {}


def usual_prompt(
    tokenizer: Any, config: Mapping[str, Any], head: str, languages: tuple[str, str] | None
) -> str:
    """Return a checkpoint's prompt for translating these languages, or else for summarizing."""
    prefixes = {name: task.get("prefix") or "" for name, task in own_tasks(config).items()}
    if languages is None:
        return f"{TEXT}\nTL;DR:" if head == CAUSAL else prefixes.get("summarization", "") + TEXT
    if tokens := target_tokens(tokenizer):
        return f"<2{code_for(languages[1], tokens)}> {TEXT}"
    for direction, task in own_directions(config).items():
        if all(map(serves, direction, languages)) and prefixes[task]:
            return prefixes[task] + TEXT
    has_translation_prefix = any(prefix.startswith("translate ") for prefix in prefixes.values())
    if head == SEQ2SEQ and not has_translation_prefix:
        return TEXT
    if UNKNOWN in languages:
        raise _no_languages()
    source, target = map(english_name, languages)
    if head == CAUSAL:
        return f"{source}: {TEXT}\n{target}:"
    return f"translate {source} to {target}: {TEXT}"


def _no_languages() -> InputError:
    """Return the refusal of a checkpoint that has not been told its languages."""
    return InputError("it must be told the languages. Give --source and --target")


def language_codes(tokenizer: Any) -> list[str]:
    """Return the codes by which NLLB, mBART and M2M100 are told both languages."""
    if not hasattr(tokenizer, "src_lang"):
        return []
    codes = getattr(tokenizer, "lang_code_to_id", None) or tokenizer.all_special_tokens
    return list(filter(CODE.fullmatch, codes))


def target_tokens(tokenizer: Any) -> list[str]:
    """Return the languages that a checkpoint is asked for by a token, as MADLAD is by `<2de>`."""
    matches = map(TARGET_TOKEN.fullmatch, tokenizer.get_vocab())
    codes = sorted(match[1] for match in matches if match)
    return codes if len(codes) > 1 else []


def must_be_told_languages(tokenizer: Any) -> bool:
    """Return whether a checkpoint has no direction until it is given one."""
    return bool(language_codes(tokenizer) or target_tokens(tokenizer))


def code_for(language: str, codes: list[str]) -> str:
    """Return a checkpoint's code for a language and its script, such as `zho_Hant` for `zh-TW`."""
    if language == UNKNOWN:
        raise _no_languages()
    code = closest(language.replace("-", "_"), codes)
    if code is None:
        raise LanguageRefused(
            f"it has no code for the language {language}. A language may be given as one of its "
            f"codes, which are: {' '.join(codes)}"
        )
    return code


def require_learnt_direction(
    checkpoint: CheckpointConfig, languages: tuple[str, str], name: str
) -> None:
    """Refuse a direction that the original T5 never learnt, since it would answer in German."""
    if not ORIGINAL_T5.match(checkpoint.origin):
        return
    learnt = own_directions(checkpoint.config)
    if not any(all(map(serves, direction, languages)) for direction in learnt):
        listed = ", ".join(" to ".join(direction) for direction in learnt)
        raise LanguageRefused(
            f"{name} translates {listed}, and not {' to '.join(languages)}. Fine-tune it for that."
        )


def template_for(
    tokenizer: Any, config: Mapping[str, Any], head: str, prompt: str
) -> PromptTemplate:
    """Return the tokens around a text for a prompt. The tokenizer's languages must be set."""

    def encode(text: str) -> list[int]:
        return list(tokenizer.encode(text, add_special_tokens=False))

    def special_tokens_around_word(whole: list[int]) -> tuple[list[int], list[int]]:
        at = whole.index(word[0])
        return whole[:at], whole[at + len(word) :]

    # A space that ends a part of the prompt belongs to the first token of what follows.
    prefix, _, suffix = (part.rstrip(" ") for part in prompt.partition(TEXT))
    word = encode("a")
    joined = encode("a" + suffix)  # Some tokenizers would put a space before the suffix alone.
    ending = joined[len(word) :] if joined[: len(word)] == word else encode(suffix)
    opening, closing = special_tokens_around_word(tokenizer("a").input_ids)
    before = opening + encode(prefix)
    after = ending if head == CAUSAL else ending + closing
    if head != SEQ2SEQ:
        return PromptTemplate(before=before, after=after)

    opening, closing = special_tokens_around_word(tokenizer(text_target="a").input_ids)
    code = [token for token in closing if token != tokenizer.eos_token_id]
    if code and config["model_type"] in ("mbart", "plbart"):  # The language is its start token.
        return PromptTemplate(before=before, after=after, start=code)
    starts = (config.get(f"{name}_token_id") for name in ("decoder_start", "bos", "pad"))
    first = next(token for token in starts if token is not None)
    return PromptTemplate(before=before, after=after, start=[first, *opening, *code])


def set_languages(tokenizer: Any, languages: Sequence[str]) -> None:
    """Tell the library's tokenizer the source and the target language, if it has codes for them."""
    if codes := language_codes(tokenizer):
        source, target = languages
        tokenizer.tgt_lang = code_for(target, codes)
        tokenizer.src_lang = code_for(source, codes)
        tokenizer.init_kwargs |= {"src_lang": tokenizer.src_lang, "tgt_lang": tokenizer.tgt_lang}


def templates_for(
    tokenizer: Any, config: Mapping[str, Any], head: str, directions: Iterable[str]
) -> dict[str, PromptTemplate]:
    """Return the prompt template of each direction, which is named as "en de".

    `head` is the kind of model, such as `Seq2SeqLM` or `CausalLM`. The tokenizer is left set to the
    languages of the last direction.
    """
    templates = {}
    for name in directions:
        source, target = name.split()
        set_languages(tokenizer, (source, target))
        prompt = usual_prompt(tokenizer, config, head, (source, target))
        templates[name] = template_for(tokenizer, config, head, prompt)
    return templates


def opening_spaces(head: str, prompt: str) -> list[bool]:
    """Return whether a space stands before the text, and whether one stands before the answer."""
    prefix, _, suffix = prompt.partition(TEXT)
    return [prefix.endswith(" "), head == CAUSAL and bool(prompt) and not suffix.endswith("\n")]
