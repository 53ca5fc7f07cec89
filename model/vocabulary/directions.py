"""The directions of a multilingual model, and the tokens that ask it for one."""

from collections.abc import Sequence

from ... import InputError
from ...data.text.languages import UNKNOWN, closest
from .tokenizer import Tokenizer

Direction = tuple[str, str]  # The source language and the target language.


class LanguageRefused(InputError):
    """A model was asked for a language, or a script, that it does not have."""


def name_of(direction: Direction) -> str:
    """Return a direction's name, such as `en-de`."""
    return "-".join(direction)


def target_codes(tokenizer: Tokenizer) -> list[str]:
    """Return the languages that have a token such as `>>fra<<` in a vocabulary."""
    return list(tokenizer.language_tokens)


def listed_tokens(tokenizer: Tokenizer) -> str:
    """Return a vocabulary's language tokens as one string, for a message."""
    return " ".join(f">>{code}<<" for code in target_codes(tokenizer))


def language_prefix(tokenizer: Tokenizer, direction: Direction) -> tuple[int, ...]:
    """Return the tokens that ask for a direction, or none if the vocabulary has none for it.

    Our vocabularies and Marian's have one token for each target. A public checkpoint is asked by
    the tokens of its own prompt or language codes, which tell the source language too.
    """
    source, target = direction
    if (source, target) in tokenizer.direction_prefixes:
        return tuple(tokenizer.direction_prefixes[source, target])
    code = closest(target, target_codes(tokenizer))
    return () if code is None else (tokenizer.language_tokens[code],)


def prefix_length(tokenizer: Tokenizer, source: Sequence[int]) -> int:
    """Return how many of a source's first tokens ask for its direction, and are not its text."""
    if source[0] in tokenizer.language_tokens.values():
        return 1
    prefixes = tokenizer.direction_prefixes.values()
    matching = [prefix for prefix in prefixes if list(source[: len(prefix)]) == list(prefix)]
    return max(map(len, matching), default=0)


def leads_for(tokenizer: Tokenizer, directions: Sequence[Direction]) -> dict[Direction, list[int]]:
    """Return the tokens that go before each direction's sources. A single target needs none."""
    targets = {target for _, target in directions}
    if len(targets) == 1 and not (tokenizer.language_tokens or tokenizer.direction_prefixes):
        return {direction: [] for direction in directions}

    prefixes = {}
    target_by_prefix: dict[tuple[int, ...], str] = {}
    for direction in directions:
        target = direction[1]
        prefix = language_prefix(tokenizer, direction)
        if not prefix or target_by_prefix.get(prefix, target) != target:
            raise InputError(
                f"The vocabulary has no token >>{target}<<, which would ask the model for that "
                f"language alone. Its language tokens are: {listed_tokens(tokenizer) or 'none'}. "
                "Learn a new vocabulary, or start from a model that has the language."
            )
        target_by_prefix[prefix] = target
        prefixes[direction] = list(prefix)
    return prefixes


def with_lead(tokenizer: Tokenizer, lead: Sequence[int], source: Sequence[int]) -> list[int]:
    """Return a source's tokens after its direction's prefix, unless it has a language token."""
    has_language_token = source[0] in tokenizer.language_tokens.values()
    return [*source] if has_language_token else [*lead, *source]


def needs_a_target(tokenizer: Tokenizer, target: str) -> bool:
    """Return whether this is an imported model with several targets, and none is chosen."""
    return target == UNKNOWN and len(target_codes(tokenizer)) > 1


def choose_direction(
    tokenizer: Tokenizer,
    directions: Sequence[Direction],
    own: Direction,
    source: str | None,
    target: str | None,
) -> tuple[Direction, list[int]]:
    """Return the model's direction that serves the languages asked for, and its prefix.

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

    prefixes = {language_prefix(tokenizer, direction) for direction in fitting}
    if len(prefixes) > 1:
        share_a_target = len({direction[1] for direction in fitting}) == 1
        option = "source" if share_a_target else "to"
        raise InputError(
            f"This model translates {listed}. Choose with --{option}, "
            f"or `{option}` in Python or in a request."
        )
    return fitting[0], list(prefixes.pop())


def _serving(directions: list[Direction], side: int, wanted: str | None) -> list[Direction]:
    """Return the directions whose source (side 0) or target (side 1) best serves a language."""
    if not wanted:
        return directions
    best = closest(wanted, (direction[side] for direction in directions)) or UNKNOWN
    return [direction for direction in directions if direction[side] == best]


def _choose_by_token(
    tokenizer: Tokenizer, own: Direction, source: str | None, target: str
) -> tuple[Direction, list[int]]:
    """Return the direction and the language token that ask an imported model for a target."""
    prefix = language_prefix(tokenizer, (own[0], target))
    if not prefix:
        raise LanguageRefused(
            f"This model has no token for the language {target}. "
            f"Its language tokens are: {listed_tokens(tokenizer)}."
        )
    if not _serving([own], 0, source):
        raise LanguageRefused(f"This model translates from {own[0]}, and not from {source}.")
    return (source or own[0], target), list(prefix)


def written_token(tokenizer: Tokenizer, written: str, target: str, is_chosen: bool) -> str:
    """Return the language token to put before a text, given any that the user wrote there.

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
