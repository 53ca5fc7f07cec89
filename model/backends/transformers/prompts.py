"""How a checkpoint is told what to do: by its task's prefix, its language codes, or a prompt."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from typing import Any

from ....data.text.languages import UNKNOWN, english_name, serves
from ...settings import TEXT
from ...vocabulary.directions import LanguageRefused
from ..prompt_template import PromptTemplate
from .chat import ChatPrompt, Languages, end_of_turn, is_whole_conversation, usual_message
from .checkpoint import CAUSAL, SEQ2SEQ, CheckpointConfig
from .configs import text_setting
from .language_codes import code_for, language_codes, no_languages, set_languages
from .tokenizer import CHAT, END_TOKENS, SPACES, own_end_token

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


def usual_prompt(tokenizer: Any, checkpoint: CheckpointConfig, languages: Languages) -> str:
    """Return a checkpoint's prompt for translating these languages, or else for summarizing."""
    if checkpoint.is_chat:
        if UNKNOWN in (languages or ()):
            raise no_languages()
        return usual_message(tokenizer, languages)
    config = checkpoint.config
    head = checkpoint.head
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
        raise no_languages()
    source, target = map(english_name, languages)
    if head == CAUSAL:
        return f"{source}: {TEXT}\n{target}:"
    return f"translate {source} to {target}: {TEXT}"


def target_tokens(tokenizer: Any) -> list[str]:
    """Return the languages that a checkpoint is asked for by a token, as MADLAD is by `<2de>`."""
    matches = map(TARGET_TOKEN.fullmatch, tokenizer.get_vocab())
    codes = sorted(match[1] for match in matches if match)
    return codes if len(codes) > 1 else []


def must_be_told_languages(tokenizer: Any, checkpoint: CheckpointConfig) -> bool:
    """Return whether a checkpoint has no direction until it is given one."""
    return checkpoint.is_chat or bool(language_codes(tokenizer) or target_tokens(tokenizer))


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


def prompted(
    checkpoint: CheckpointConfig,
    tokenizer: Any,
    languages: Languages,
    directions: Iterable[tuple[str, str]],
) -> CheckpointConfig:
    """Return the config with the templates for its prompt, and the tokens that end an answer.

    Each of a multilingual model's `directions` gets a template too. The library's tokenizer is left
    set to `languages`, and its config says how the prompt bears on a text's own tokens.
    """
    templates = {}
    for direction in sorted(directions):
        set_languages(tokenizer, direction)
        usual = usual_prompt(tokenizer, checkpoint, direction)
        chat = _chat_for(tokenizer, checkpoint, usual, direction)
        templates[" ".join(direction)] = _template_for(tokenizer, checkpoint, usual, chat)

    own_language = getattr(tokenizer, "src_lang", "")
    set_languages(tokenizer, _with_codes(checkpoint, languages) or (own_language, own_language))
    chat = _chat_for(tokenizer, checkpoint, checkpoint.prompt, languages)
    template = _template_for(tokenizer, checkpoint, checkpoint.prompt, chat)
    end_tokens = _end_tokens(tokenizer, checkpoint, languages)

    settings = tokenizer.init_kwargs
    settings[SPACES] = _opening_spaces(checkpoint, chat)
    for key, value in {CHAT: chat and asdict(chat), END_TOKENS: end_tokens}.items():
        settings.pop(key, None)
        if value:
            settings[key] = value
    return replace(checkpoint, template=template, templates=templates, end_tokens=end_tokens)


def _with_codes(checkpoint: CheckpointConfig, languages: Languages) -> Languages:
    """Return the languages, or None if the checkpoint has yet to get a code for some language."""
    return None if checkpoint.lacking_languages else languages


def _answers_in_chat(checkpoint: CheckpointConfig) -> bool:
    """Return whether a chat model writes answers, rather than labels or more of a document."""
    return checkpoint.is_chat and bool(checkpoint.prompt) and checkpoint.head in (CAUSAL, SEQ2SEQ)


def _chat_for(
    tokenizer: Any, checkpoint: CheckpointConfig, prompt: str, languages: Languages
) -> ChatPrompt | None:
    """Return the conversation that a prompt is put into, or None if it is read as it stands."""
    if not _answers_in_chat(checkpoint) or is_whole_conversation(tokenizer, prompt, languages):
        return None
    return ChatPrompt.of(tokenizer, prompt, languages)


def _template_for(
    tokenizer: Any, checkpoint: CheckpointConfig, prompt: str, chat: ChatPrompt | None
) -> PromptTemplate:
    """Return the tokens around a text for a prompt. The tokenizer's languages must be set."""
    start = _decoder_start(tokenizer, checkpoint) if checkpoint.head == SEQ2SEQ else []
    if chat:
        return PromptTemplate(before=chat.before, after=chat.after, start=start)

    # A space that ends a part of the prompt belongs to the first token of what follows.
    prefix, _, suffix = (part.rstrip(" ") for part in prompt.partition(TEXT))
    word = _encode(tokenizer, "a")
    joined = _encode(tokenizer, "a" + suffix)  # Some would put a space before the suffix alone.
    ending = joined[len(word) :] if joined[: len(word)] == word else _encode(tokenizer, suffix)
    opening, closing = _special_tokens_around_word(tokenizer, tokenizer("a").input_ids)
    after = ending if checkpoint.head == CAUSAL else ending + closing
    return PromptTemplate(before=opening + _encode(tokenizer, prefix), after=after, start=start)


def _decoder_start(tokenizer: Any, checkpoint: CheckpointConfig) -> list[int]:
    """Return the tokens that the decoder of an encoder-decoder reads before it writes any."""
    opening, closing = _special_tokens_around_word(tokenizer, tokenizer(text_target="a").input_ids)
    code = [token for token in closing if token != own_end_token(tokenizer)]
    if code and checkpoint.model_type in ("mbart", "plbart"):  # The language is its start token.
        return code
    keys = (f"{name}_token_id" for name in ("decoder_start", "bos", "pad"))
    first = text_setting(checkpoint.config, *keys)
    if opening == [first] and not closing:  # T5Gemma's tokenizer puts the start token there itself.
        return opening
    return [first, *opening, *code]


def _encode(tokenizer: Any, text: str) -> list[int]:
    """Return the tokens of a part of a prompt, with no special ones around them."""
    return list(tokenizer.encode(text, add_special_tokens=False))


def _special_tokens_around_word(tokenizer: Any, tokens: list[int]) -> tuple[list[int], list[int]]:
    """Return the tokens before and after those of the word "a", in its tokenized form."""
    word = _encode(tokenizer, "a")
    at = tokens.index(word[0])
    return tokens[:at], tokens[at + len(word) :]


def _end_tokens(tokenizer: Any, checkpoint: CheckpointConfig, languages: Languages) -> list[int]:
    """Return `CheckpointConfig.end_tokens`: the generation settings', and that of a chat's turn.

    A base model may have a template whose end of a turn it never learnt. Its generation settings
    do not list that token, and it goes on writing its usual one.
    """
    if checkpoint.head not in (CAUSAL, SEQ2SEQ):
        return []
    own = own_end_token(tokenizer)
    stated = checkpoint.generation.get("eos_token_id")
    tokens = [own, *stated] if isinstance(stated, list) else [own, stated]
    if _answers_in_chat(checkpoint):
        closing = end_of_turn(tokenizer, languages)
        tokens = [closing, *tokens] if closing in tokens else [*tokens, closing]
    existing = (token for token in tokens if token is not None and 0 <= token < len(tokenizer))
    end_tokens = list(dict.fromkeys(existing))
    return [] if end_tokens == [own] else end_tokens


def _opening_spaces(checkpoint: CheckpointConfig, chat: ChatPrompt | None) -> list[bool]:
    """Return whether a space stands before the text, and whether one stands before the answer."""
    is_completed = checkpoint.head == CAUSAL and bool(checkpoint.prompt)
    if chat:
        return [False, is_completed and chat.answer_opens_with_space]
    prefix, _, suffix = checkpoint.prompt.partition(TEXT)
    return [prefix.endswith(" "), is_completed and not suffix.endswith("\n")]
