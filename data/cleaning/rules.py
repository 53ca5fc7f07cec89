"""The rules that judge one pair at a time."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Self

from ... import InputError
from ..settings import CleanSettings
from ..source import DOCUMENTS, Languages, Roles
from ..text.languages import base_language, closest
from .text import length

SLACK = 10  # characters, so that "Go." may stand beside "Gehen Sie bitte!"
SHORTEST_IDENTIFIABLE = 25  # characters; language identification guesses wildly on less

# The recipe key that loosens each rule.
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
    """The user's filter function, `clean.filter`, as a name and the source code of its file.

    The code is carried along, since workers may not see the file.
    """

    path: str
    name: str
    code: bytes

    @classmethod
    def read(cls, setting: str) -> Self:
        """Read the file that a `file.py:function` setting names, without running it."""
        path, _, name = setting.rpartition(":")
        try:
            return cls(path, name, Path(path).read_bytes())
        except OSError as error:
            raise InputError(f"clean.filter: {path}: {error.strerror}.") from None

    def load(self) -> Callable[[str, str], object]:
        """Run the user's code as a module, and return its filter function."""
        module = ModuleType("attnflow_filter")
        sys.modules["attnflow_filter"] = module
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
    """A check, by py3langid, that each side of a pair is in its expected language."""

    def __init__(self, languages: Languages) -> None:
        try:
            from py3langid.langid import MODEL_FILE, LanguageIdentifier
        except ImportError:
            raise InputError("clean.language_id needs py3langid: pip install py3langid") from None
        self.identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
        self.codes = [self._identifier_code(language) for language in languages]

    def _identifier_code(self, language: str) -> str:
        """Return py3langid's code for a language tag, or raise InputError if it has none."""
        code = closest(base_language(language), self.identifier.nb_classes)
        if code is None:
            raise InputError(f"clean.language_id: py3langid does not know the language {language}.")
        return code

    def __call__(self, *texts: str) -> bool:
        """Return whether each text could be in its language.

        Only a side that is hardly possible fails, since close languages get mixed up.
        """
        return all(
            length(text) < SHORTEST_IDENTIFIABLE or dict(self.identifier.rank(text))[code] > 1e-3
            for text, code in zip(texts, self.codes, strict=True)
        )


class Rules:
    """The cleaning rules that a recipe turns on, to be applied to one pair at a time."""

    def __init__(
        self, settings: CleanSettings, languages: Languages, user_filter: UserFilter | None
    ) -> None:
        self.settings = settings
        self.sides = languages
        self.language_check = LanguageCheck(languages) if settings.language_id else None
        self.user_filter = user_filter.load() if user_filter else None

    def broken_by(self, source: str, target: str, same: bool) -> str | None:
        """Return the name of the first rule that the pair breaks, or None if it may stay.

        `same` says whether the fingerprints of its two sides are equal.
        """
        if not source.strip() or (not target and self.sides != DOCUMENTS):
            return "empty"
        if not isinstance(self.sides, Roles):
            rule = self._broken_translation_rule(source, target, same)
            if rule:
                return rule
        try:
            if self.user_filter and not self.user_filter(source, target):
                return "filter"
        except (Exception, SystemExit) as error:
            raise InputError(f"clean.filter raised {type(error).__name__}: {error}") from None
        return None

    def _broken_translation_rule(self, source: str, target: str, same: bool) -> str | None:
        """Return the first rule on length, copying or language that a translation pair breaks."""
        shorter, longer = sorted((length(source), length(target)))
        if longer > self.settings.max_characters:
            return "too_long"
        if longer + SLACK > (shorter + SLACK) * self.settings.max_length_ratio:
            return "length_ratio"
        if same and self.settings.drop_copies:
            return "copy"
        if self.language_check and not self.language_check(source, target):
            return "language"
        return None
