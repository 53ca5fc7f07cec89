"""The directions of a multilingual model, and the token that asks it for one."""

from collections.abc import Sequence

from .. import InputError
from ..data.text.languages import base_language
from .tokenizer import Tokenizer

Direction = tuple[str, str]  # the source language and the target language


def name_of(direction: Direction) -> str:
    return "-".join(direction)


def language_token(tokenizer: Tokenizer, direction: Direction) -> int | None:
    """A vocabulary has one for each target. That of a public checkpoint tells the source too."""
    tokens, target = tokenizer.language_tokens, direction[1]
    near = (
        code for code in tokens if " " not in code and base_language(code) == base_language(target)
    )
    keys = " ".join(direction), target, *near
    return next((tokens[key] for key in keys if key in tokens), None)


def leads_for(tokenizer: Tokenizer, directions: Sequence[Direction]) -> dict[Direction, list[int]]:
    """The tokens that go before each direction's sources. Only one target needs none."""
    tokens = {direction: language_token(tokenizer, direction) for direction in directions}
    lacking = [target for (_, target), token in tokens.items() if token is None]
    if lacking and (tokenizer.language_tokens or len({target for _, target in directions}) > 1):
        raise InputError(
            f"The vocabulary has no token >>{lacking[0]}<<, which would ask the model for that "
            "language. Learn a new vocabulary, or start from a model that has the language."
        )
    return {direction: [] if token is None else [token] for direction, token in tokens.items()}


def choose_direction(
    tokenizer: Tokenizer,
    directions: Sequence[Direction],
    own: Direction,
    source: str | None,
    target: str | None,
) -> tuple[Direction, list[int]]:
    """The direction that is asked for, and the tokens that go before each source."""
    if not directions and target and (token := language_token(tokenizer, ("", target))) is not None:
        return (source or own[0], target), [token]  # an imported model with several targets
    fitting = list(directions or [own])
    for side, wanted in enumerate((source, target)):
        exact = [each for each in fitting if wanted in (None, each[side])]
        fitting = exact or [
            each for each in fitting if base_language(each[side]) in ("und", base_language(wanted))
        ]
    known = ", ".join(" to ".join(each) for each in directions or [own])
    if not fitting:
        asked = " ".join(f"{w} {code}" for w, code in (("from", source), ("to", target)) if code)
        raise InputError(f"This model translates {known}, and not {asked}.")
    tokens = {language_token(tokenizer, each) for each in fitting} if directions else set()
    if len(tokens) > 1:
        name = "source" if len({each[1] for each in fitting}) == 1 else "to"
        raise InputError(
            f"This model translates {known}. Choose with --{name}, "
            f"or `{name}` in Python or in a request."
        )
    return fitting[0], [token for token in tokens if token is not None]
