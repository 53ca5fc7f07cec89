"""What a client may ask of a served model: the limits on a request, and its parameters.

`attnflow serve` and a model in MLflow both read their requests here.
"""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Self, get_args, get_origin

from .. import InputError
from .predictor import Predictor
from .settings import DecodeSettings

# The most that one request may hold or ask for. Each is also a variable of the environment.
LIMITS = {
    "ATTNFLOW_MAX_TEXTS": 1000,
    "ATTNFLOW_MAX_TEXT_CHARACTERS": 10_000,
    "ATTNFLOW_MAX_REQUEST_CHARACTERS": 200_000,
    "ATTNFLOW_MAX_BEAM": 16,
    "ATTNFLOW_MAX_NEW_TOKENS": 20_000,
}
LANGUAGE_PARAMETERS = ("to", "source")
_DECODE_TYPES: dict[str, Any] = {field.name: field.type for field in fields(DecodeSettings)}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number"}
_LARGEST_NUMBER = 2**63 - 1


def limit_from_environment(name: str, default: int) -> int:
    """Return the value of the variable that changes a limit, or the default if it is not set."""
    value = os.environ.get(name, str(default)).strip()
    if not value.isdecimal() or int(value) < 1:
        raise InputError(f"{name} must be a whole number from 1, not {value!r}.")
    return int(value)


@dataclass(frozen=True)
class Limits:
    """The limits on a request, by the names of their variables."""

    values: Mapping[str, int]

    @classmethod
    def from_environment(cls, decode: DecodeSettings) -> Self:
        """Read the limits for a model with these settings. By default its own beam is allowed."""
        defaults = LIMITS | {"ATTNFLOW_MAX_BEAM": max(LIMITS["ATTNFLOW_MAX_BEAM"], decode.beam)}
        return cls({name: limit_from_environment(name, most) for name, most in defaults.items()})

    def check(self, subject: str, value: int, name: str) -> None:
        """Raise InputError if a value is above the limit of this name."""
        limit = self.values[name]
        if value > limit:
            raise InputError(f"{subject} is {value:,}, and the limit is {limit:,} ({name}).")

    def check_texts(self, texts: Sequence[object]) -> None:
        """Raise InputError unless these are strings of Unicode, and not too many or too long."""
        self.check("The number of texts", len(texts), "ATTNFLOW_MAX_TEXTS")
        total = 0
        for number, text in enumerate(texts, start=1):
            _check_string(f"Text {number}", text)
            length = len(str(text))
            self.check(f"The length of text {number}", length, "ATTNFLOW_MAX_TEXT_CHARACTERS")
            total += length
        self.check("The length of all texts", total, "ATTNFLOW_MAX_REQUEST_CHARACTERS")

    def check_work(self, model: Predictor, texts: Sequence[str]) -> None:
        """Raise InputError if the model would have to write too much for these texts."""
        tokens = model.open_ended_tokens(texts)
        self.check("The texts times max_tokens", tokens, "ATTNFLOW_MAX_NEW_TOKENS")
        if model.decode.glossary:
            # Twice the limit is allowed, since a term's translation may well be longer than it.
            half = math.ceil(model.length_with_terms(texts) / 2)
            subject = "Half the length of all texts with the glossary's translations"
            self.check(subject, half, "ATTNFLOW_MAX_REQUEST_CHARACTERS")


def read_parameters(given: Mapping[str, Any], limits: Limits) -> dict[str, Any]:
    """Return a request's parameters without those that are left empty, and its glossary as terms.

    Raises InputError for a parameter that is unknown, of the wrong type or past a limit.
    """
    parameters = {}
    for name, value in given.items():
        if name not in _DECODE_TYPES and name not in LANGUAGE_PARAMETERS:
            known = ", ".join([*LANGUAGE_PARAMETERS, *_DECODE_TYPES])
            raise InputError(f"{name[:50]!a} is not a parameter. The parameters are {known}.")
        takes_text = name == "glossary" or name in LANGUAGE_PARAMETERS
        if value is None or (takes_text and value in ("", {})):
            continue
        if name == "glossary":
            value = _read_glossary(value, limits)
        elif name in LANGUAGE_PARAMETERS:
            _check_string(name, value)
            limits.check(f"The length of {name}", len(value), "ATTNFLOW_MAX_TEXT_CHARACTERS")
        else:
            _check_setting(name, value)
        parameters[name] = value
    return parameters


def configured(model: Predictor, parameters: Mapping[str, Any], limits: Limits) -> Predictor:
    """Return a model with the languages, terms and settings that `read_parameters` has given."""
    settings = dict(parameters)
    source = settings.pop("source", None)
    target = settings.pop("to", None)
    terms = settings.pop("glossary", None)
    try:
        decode = replace(model.decode, **settings)
    except ValueError as error:
        raise InputError(f"{error}.") from None
    limits.check("The beam", decode.beam, "ATTNFLOW_MAX_BEAM")
    model = model.using(decode)
    if source or target:
        model = model.between(source, target)
    if terms:  # They count beside the model's own.
        own_terms = decode.glossary if isinstance(decode.glossary, dict) else {}
        model = model.with_glossary(own_terms | terms)
    return model


def _check_string(subject: str, value: object) -> None:
    """Raise InputError unless a value is a string that UTF-8 can hold."""
    if not isinstance(value, str):
        raise InputError(f"{subject} is not a string.")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise InputError(f"{subject} holds lone surrogates, which are no characters.") from None


def _check_setting(name: str, value: object) -> None:
    """Raise InputError unless a value has the type of the decoding setting of this name."""
    wanted = _DECODE_TYPES[name]
    if get_origin(wanted) is Literal:
        if value not in get_args(wanted):
            raise InputError(f"{name} must be one of {', '.join(get_args(wanted))}.")
        return
    allowed = (int, float) if wanted is float else (wanted,)
    if type(value) not in allowed:  # To `isinstance`, True would be a number.
        raise InputError(f"{name} must be {_KINDS[wanted]}.")
    if isinstance(value, int | float) and not abs(value) <= _LARGEST_NUMBER:
        raise InputError(f"{name} must be finite, and at most {_LARGEST_NUMBER:,}.")


def _read_glossary(glossary: object, limits: Limits) -> dict[str, str]:
    """Return the terms of a mapping, or of a text with a term and its translation on each line.

    A glossary is never a path, since a request may name no file.
    """
    if isinstance(glossary, str):
        rows = [tuple(line.split("\t")) for line in glossary.splitlines() if line.strip()]
        if any(len(row) != 2 for row in rows):
            raise InputError("Each line of glossary must be a term, a tab and its translation.")
    elif isinstance(glossary, dict):
        rows = list(glossary.items())
    else:
        raise InputError("glossary must map each term to its translation.")
    for term, translation in rows:
        _check_string("A term of the glossary", term)
        _check_string(f"The translation of {term[:30]!r}", translation)
    length = sum(len(term) + len(translation) + 1 for term, translation in rows)
    limits.check("The length of the glossary", length, "ATTNFLOW_MAX_REQUEST_CHARACTERS")
    return {row[0]: row[1] for row in rows}
