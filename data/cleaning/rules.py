"""The rules that judge one pair at a time."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Self

from ... import InputError
from ..settings import CleanSettings
from ..source import DOCUMENTS, Languages, Roles
from ..text.languages import base_language
from .text import length

SLACK = 10  # characters, so that "Go." may stand beside "Gehen Sie bitte!"
SHORTEST_IDENTIFIABLE = 25  # characters; language identification guesses wildly on less

# The key that loosens each rule.
SETTINGS = {
    "too_long": "clean.max_characters",
    "length_ratio": "clean.max_length_ratio",
    "copy": "clean.drop_copies",
    "language": "clean.language_id",
    "filter": "clean.filter",
    "duplicate": "clean.drop_duplicates",
    "leak": "clean.drop_leaks",
    "too_many_tokens": "model.max_length",
}


@dataclass(frozen=True)
class UserFilter:
    """The user's function. Its code travels with it, since workers may not see the file."""

    path: str
    name: str
    code: bytes

    @classmethod
    def read(cls, setting: str) -> Self:
        path, _, name = setting.rpartition(":")
        try:
            return cls(path, name, Path(path).read_bytes())
        except OSError as error:
            raise InputError(f"clean.filter: {path}: {error.strerror}.") from None

    def load(self) -> Callable[[str, str], object]:
        module = sys.modules["attnflow_filter"] = ModuleType("attnflow_filter")
        module.__file__ = self.path
        try:
            exec(compile(self.code, self.path, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            raise InputError(f"clean.filter: {self.path} does not load: {error!r}") from None
        function: Callable[[str, str], object] | None = getattr(module, self.name, None)
        if not callable(function):
            raise InputError(f"clean.filter: {self.path} has no function {self.name}.")
        return function


class LanguageCheck:
    def __init__(self, languages: Languages) -> None:
        try:
            from py3langid.langid import MODEL_FILE, LanguageIdentifier
        except ImportError:
            raise InputError("clean.language_id needs py3langid: pip install py3langid") from None
        self.identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
        given = (re.split("[-_]", code.lower())[0] for code in languages)
        self.codes = [c if c in self.identifier.nb_classes else base_language(c) for c in given]
        for code in self.codes:
            if code not in self.identifier.nb_classes:
                raise InputError(f"clean.language_id: py3langid does not know the language {code}.")

    def __call__(self, *texts: str) -> bool:
        """False only if a side is hardly possible in its language: close ones get mixed up."""
        return all(
            length(text) < SHORTEST_IDENTIFIABLE or dict(self.identifier.rank(text))[code] > 1e-3
            for text, code in zip(texts, self.codes, strict=True)
        )


class Rules:
    def __init__(
        self, settings: CleanSettings, languages: Languages, user_filter: UserFilter | None
    ) -> None:
        self.settings, self.sides = settings, languages
        self.right_languages = LanguageCheck(languages) if settings.language_id else None
        self.wanted = user_filter.load() if user_filter else None

    def broken_by(self, source: str, target: str, same: bool) -> str | None:
        """The first rule that the pair breaks. `same` says whether its fingerprints are equal."""
        if not source.strip() or not (target or self.sides == DOCUMENTS):
            return "empty"
        if not isinstance(self.sides, Roles) and (
            rule := self._as_translation(source, target, same)
        ):
            return rule
        try:
            return "filter" if self.wanted and not self.wanted(source, target) else None
        except (Exception, SystemExit) as error:
            raise InputError(f"clean.filter raised {type(error).__name__}: {error}") from None

    def _as_translation(self, source: str, target: str, same: bool) -> str | None:
        shorter, longer = sorted((length(source), length(target)))
        if longer > self.settings.max_characters:
            return "too_long"
        if longer + SLACK > (shorter + SLACK) * self.settings.max_length_ratio:
            return "length_ratio"
        if same and self.settings.drop_copies:
            return "copy"
        if self.right_languages and not self.right_languages(source, target):
            return "language"
        return None
