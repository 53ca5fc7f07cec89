"""Putting a prompt into a chat model's template, with the tokens of `apply_chat_template`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Self

from .... import InputError
from ....data.text.languages import english_name
from ...settings import TEXT

ANSWER = "{answer}"  # This stands for the assistant's answer in a conversation.
# These begin and end in many ways, and so show which of a prompt's tokens can merge with a text's.
TRIAL_TEXTS = ("a", "The end.", "1", "(a)", "<b>", '"a"', "'s", "é?", "/a/", "- a:", "中。")

Languages = tuple[str, str] | None  # The source and the target language, or None to summarize.


@dataclass(frozen=True, kw_only=True)
class ChatPrompt:
    """A whole conversation up to the assistant's answer, around the place of a text.

    A token can span the edge of a text, as Qwen's `.\\n` does. So a text is tokenized within the
    conversation, and all tokens between `before` and `after` count as its own.
    """

    prefix: str
    suffix: str
    before: list[int]  # The tokens that open the conversation, whatever the text is.
    after: list[int]
    lead: str  # The end of the prefix that `before` leaves to the text, such as a space.
    trail: str
    answer_opens_with_space: bool

    @classmethod
    def of(cls, tokenizer: Any, prompt: str, languages: Languages) -> Self:
        """Return the conversation in which the user's one message is this prompt."""
        messages, asked = _ask(tokenizer, prompt, languages)
        answered = _answered(tokenizer, messages)
        opening = ""
        if answered.startswith(asked):
            opening = answered.removeprefix(asked).partition(ANSWER)[0]
        if _holds_special_token(tokenizer, opening):  # So gpt-oss names the channel of its answer.
            asked += opening.rstrip(" ")

        prefix, _, suffix = asked.partition(TEXT)
        trials = [_encode(tokenizer, prefix + text + suffix) for text in TRIAL_TEXTS]
        before = _common_start([*trials, _encode(tokenizer, prefix.rstrip(" "))])
        after = _common_start([tokens[::-1] for tokens in trials])[::-1]
        between = trials[0][len(before) : len(trials[0]) - len(after)]
        lead, _, trail = tokenizer.decode(between).rpartition(TRIAL_TEXTS[0])
        return cls(
            prefix=prefix,
            suffix=suffix,
            before=before,
            after=after,
            lead=lead,
            trail=trail,
            answer_opens_with_space=opening.endswith(" "),
        )

    def text_among(self, tokens: list[int]) -> list[int] | None:
        """Return a text's tokens, given its conversation's, or None if it has altered others."""
        text = tokens[len(self.before) : len(tokens) - len(self.after)]
        return text if [*self.before, *text, *self.after] == tokens else None


def usual_message(tokenizer: Any, languages: Languages) -> str:
    """Return the message that asks a chat model to translate these languages, or to summarize."""
    if languages is None:
        return f"Summarize the following text. Answer with the summary alone.\n\n{TEXT}"
    if "target_lang_code" in tokenizer.get_chat_template():  # TranslateGemma words its own request.
        return TEXT
    source, target = map(english_name, languages)
    return (
        f"Translate the following text from {source} to {target}. "
        f"Answer with the translation alone.\n\n{TEXT}"
    )


def is_whole_conversation(tokenizer: Any, prompt: str, languages: Languages) -> bool:
    """Return whether a prompt has the marks of a conversation already, and so needs no template."""
    if _holds_special_token(tokenizer, prompt):
        return True
    _, asked = _ask(tokenizer, TEXT, languages)
    closing = asked.partition(TEXT)[2].strip()  # Llama 2's `[/INST]` is plain text.
    return bool(closing) and closing in prompt


def end_of_turn(tokenizer: Any, languages: Languages) -> int | None:
    """Return the special token with which the template closes an answer, if there is one."""
    try:
        messages, _ = _ask(tokenizer, TEXT, languages)
    except InputError:
        return None
    closing = _answered(tokenizer, messages).partition(ANSWER)[2]
    marks = tokenizer.added_tokens_decoder.keys() - {tokenizer.unk_token_id}
    return next((token for token in _encode(tokenizer, closing) if token in marks), None)


def _ask(tokenizer: Any, prompt: str, languages: Languages) -> tuple[list[dict[str, Any]], str]:
    """Return the messages that put a prompt to the model, and their text in the template."""
    cause = "it leaves out the user's message"
    for message in _forms_of("user", prompt, languages):
        try:
            asked = _render(tokenizer, [message], add_generation_prompt=True)
        except Exception as error:  # A template is a program, and can raise anything.
            cause = " ".join(str(error).split())[:200].rstrip(".")
            continue
        if asked.count(TEXT) == 1:
            return [message], asked
    raise InputError(
        f"its chat template cannot be used: {cause}. Write the whole conversation in "
        "finetune.prompt, with its special tokens"
    )


def _answered(tokenizer: Any, messages: list[dict[str, Any]]) -> str:
    """Return the text of a conversation with an answer, or nothing if the template refuses one."""
    for answer in _forms_of("assistant", ANSWER, None):
        with suppress(Exception):
            answered = _render(tokenizer, [*messages, answer], add_generation_prompt=False)
            if ANSWER in answered:
                return answered
    return ""


def _forms_of(role: str, text: str, languages: Languages) -> Iterator[dict[str, Any]]:
    """Yield a message as a string, and then as the list of parts that some templates insist on."""
    yield {"role": role, "content": text}
    part = {"type": "text", "text": text}
    if languages:
        part["source_lang_code"], part["target_lang_code"] = languages
    yield {"role": role, "content": [part]}


def _render(tokenizer: Any, messages: list[dict[str, Any]], add_generation_prompt: bool) -> str:
    """Return a conversation's text. A model that can reason first is asked to answer at once."""
    text: str = tokenizer.apply_chat_template(
        messages, add_generation_prompt=add_generation_prompt, enable_thinking=False, tokenize=False
    )
    return text


def _encode(tokenizer: Any, text: str) -> list[int]:
    """Return the tokens of a conversation's text, in which special tokens stand for themselves."""
    return list(tokenizer.encode(text, add_special_tokens=False, split_special_tokens=False))


def _holds_special_token(tokenizer: Any, text: str) -> bool:
    """Return whether a text spells out one of the tokenizer's special tokens."""
    added = tokenizer.added_tokens_decoder.values()
    return any(token.special and token.content in text for token in added)


def _common_start(rows: Sequence[list[int]]) -> list[int]:
    """Return the tokens with which all of these rows begin."""
    columns = zip(*rows, strict=False)
    return [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]
