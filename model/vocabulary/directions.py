"""The directions of a multilingual model, and the token that asks it for one."""

from collections.abc import Sequence

from ... import InputError
from ...data.text.languages import UNKNOWN, closest
from .tokenizer import Tokenizer

Direction = tuple[str, str]  # the source language and the target language


class LanguageRefused(InputError):
    """A model was asked for a language, or a script, that it does not have."""


def name_of(direction: Direction) -> str:
    return "-".join(direction)


def target_codes(tokenizer: Tokenizer) -> list[str]:
    """The languages that have a token such as `>>fra<<` in a vocabulary."""
    return [code for code in tokenizer.language_tokens if " " not in code]


def listed_tokens(tokenizer: Tokenizer) -> str:
    """A vocabulary's language tokens, for a message."""
    return " ".join(f">>{code}<<" for code in target_codes(tokenizer))


def language_token(tokenizer: Tokenizer, direction: Direction) -> int | None:
    """The token that asks for a direction, or None if the vocabulary has none for it.

    A vocabulary has one token for each target. That of a public checkpoint tells the source too.
    """
    tokens = tokenizer.language_tokens
    whole_direction = " ".join(direction)
    if whole_direction in tokens:
        return tokens[whole_direction]
    code = closest(direction[1], target_codes(tokenizer))
    return None if code is None else tokens[code]


def leads_for(tokenizer: Tokenizer, directions: Sequence[Direction]) -> dict[Direction, list[int]]:
    """The tokens that go before each direction's sources. A model with one target needs none."""
    targets = {target for _, target in directions}
    if len(targets) == 1 and not tokenizer.language_tokens:
        return {direction: [] for direction in directions}

    leads = {}
    target_by_token: dict[int, str] = {}
    for direction in directions:
        target = direction[1]
        token = language_token(tokenizer, direction)
        if token is None or target_by_token.setdefault(token, target) != target:
            raise InputError(
                f"The vocabulary has no token >>{target}<<, which would ask the model for that "
                f"language alone. Its language tokens are: {listed_tokens(tokenizer) or 'none'}. "
                "Learn a new vocabulary, or start from a model that has the language."
            )
        leads[direction] = [token]
    return leads


def with_lead(tokenizer: Tokenizer, lead: Sequence[int], source: Sequence[int]) -> list[int]:
    """A source's tokens after its direction's language token, unless it has one of its own."""
    has_own = source[0] in tokenizer.language_tokens.values()
    return [*source] if has_own else [*lead, *source]


def needs_a_target(tokenizer: Tokenizer, target: str) -> bool:
    """Whether this is an imported model with several targets, of which none has been chosen."""
    return target == UNKNOWN and len(target_codes(tokenizer)) > 1


def choose_direction(
    tokenizer: Tokenizer,
    directions: Sequence[Direction],
    own: Direction,
    source: str | None,
    target: str | None,
) -> tuple[Direction, list[int]]:
    """The model's direction that serves the languages asked for, and its language token, if any.

    `own` is the direction of a model that has no list of `directions`.
    """
    if target and not directions and target_codes(tokenizer):
        return _choose_by_token(tokenizer, own, source, target)

    known = list(directions or [own])
    listed = ", ".join(" to ".join(direction) for direction in known)
    fitting = _serving(_serving(known, 0, source), 1, target)
    if not fitting:
        asked = [f"{word} {code}" for word, code in (("from", source), ("to", target)) if code]
        raise LanguageRefused(f"This model translates {listed}, and not {' '.join(asked)}.")
    if not directions:
        return own, []

    tokens = {language_token(tokenizer, direction) for direction in fitting}
    if len(tokens) > 1:
        share_a_target = len({direction[1] for direction in fitting}) == 1
        option = "source" if share_a_target else "to"
        raise InputError(
            f"This model translates {listed}. Choose with --{option}, "
            f"or `{option}` in Python or in a request."
        )
    return fitting[0], [token for token in tokens if token is not None]


def _serving(directions: list[Direction], side: int, wanted: str | None) -> list[Direction]:
    """The directions whose source (side 0) or target (side 1) best serves a language."""
    if not wanted:
        return directions
    best = closest(wanted, (direction[side] for direction in directions)) or UNKNOWN
    return [direction for direction in directions if direction[side] == best]


def _choose_by_token(
    tokenizer: Tokenizer, own: Direction, source: str | None, target: str
) -> tuple[Direction, list[int]]:
    """The direction of an imported model, whose targets are those that it has a token for."""
    token = language_token(tokenizer, (own[0], target))
    if token is None:
        raise LanguageRefused(
            f"This model has no token for the language {target}. "
            f"Its language tokens are: {listed_tokens(tokenizer)}."
        )
    if not _serving([own], 0, source):
        raise LanguageRefused(f"This model translates from {own[0]}, and not from {source}.")
    return (source or own[0], target), [token]


def written_token(tokenizer: Tokenizer, written: str, target: str, is_chosen: bool) -> str:
    """The language token to put before a text, given the one that the user wrote there, if any.

    `is_chosen` says whether the token for `target` is added anyway. A text gets just one token.
    """
    codes = target_codes(tokenizer)
    if not written:
        if needs_a_target(tokenizer, target):
            raise InputError(
                "This model has several targets. Choose with --to, or `to` in Python or in a "
                f"request. Its language tokens are: {listed_tokens(tokenizer)}."
            )
        return ""
    if not codes:
        return written
    code = closest(written.strip("<>"), codes)
    if code is None:
        raise InputError(
            f"This model has no token {written}. "
            f"Its language tokens are: {listed_tokens(tokenizer)}."
        )
    if not is_chosen:
        return f">>{code}<<"
    if code != closest(target, codes):
        raise InputError(f"A text opens with {written}, but the target language is {target}.")
    return ""
