"""The user's own cleaning code: `clean.filter`, and the steps that work on batches of pairs."""

import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import numpy as np

from ... import InputError

TextPair = tuple[str, str]
LONGEST_SHOWN = 80  # characters of a wrong answer in a message


@dataclass(frozen=True)
class UserCode:
    """A function or class of the user's, as its name and the source code of its file.

    The code is carried along, since workers may not see the file.
    """

    key: str  # of the recipe, for messages
    path: str
    name: str
    code: bytes

    @classmethod
    def read(cls, key: str, setting: str) -> Self:
        """Read the file that a `file.py:name` setting names, without running it."""
        path, _, name = setting.rpartition(":")
        try:
            return cls(key, path, name, Path(path).read_bytes())
        except OSError as error:
            raise InputError(f"{key}: {path}: {error.strerror}.") from None

    @property
    def digest(self) -> str:
        """A hash of the name and the code, for cache keys."""
        return sha256(f"{self.name}\n".encode() + self.code).hexdigest()[:32]

    def load(self, modules: dict[str, ModuleType] | None = None) -> Callable[..., Any]:
        """Return the function or class. Its file is run unless `modules` has it, by its path."""
        modules = {} if modules is None else modules
        if self.path not in modules:
            modules[self.path] = self._run_file()
        function: Callable[..., Any] | None = getattr(modules[self.path], self.name, None)
        if not callable(function):
            raise InputError(f"{self.key}: {self.path} has no function or class {self.name}.")
        return function

    def describe(self, error: BaseException) -> str:
        """Return an error of this code in words, with the line of its file that raised it."""
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == self.path]
        place = f" ({Path(self.path).name}, line {lines[-1]})" if lines else ""
        return f"{type(error).__name__}: {error}{place}"

    def _run_file(self) -> ModuleType:
        """Run the code as a new module, and return that."""
        module = ModuleType(f"attnflow_user_{sha256(self.path.encode()).hexdigest()[:8]}")
        sys.modules[module.__name__] = module  # Dataclasses look for their module there.
        module.__file__ = self.path
        try:
            exec(compile(self.code, self.path, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            raise InputError(f"{self.key}: {self.path} does not load: {error!r}") from None
        return module


class PairFilter:
    """The function of `clean.filter`, held to answering with a truth value."""

    def __init__(self, code: UserCode) -> None:
        self.code = code
        self.function = code.load()

    def keeps(self, source: str, target: str, place: str) -> bool:
        """Return whether the function keeps the pair that was read at `place`."""
        try:
            answer = self.function(source, target)
        except (Exception, SystemExit) as error:
            raise InputError(f"{place}: clean.filter raised {self.code.describe(error)}") from None
        if not isinstance(answer, bool | np.bool_):
            raise InputError(
                f"{place}: clean.filter returned {_shown(answer)}, and must return True or False. "
                "To change text, use clean.steps."
            )
        return bool(answer)


def read_steps(common: Iterable[str], of_source: Iterable[str]) -> tuple[UserCode, ...]:
    """Read the steps for one training source: those of `clean.steps`, and then its own.

    In that order, what a step for all text masks is masked in whatever a source's step drops.
    """
    first = [UserCode.read("clean.steps", step) for step in common]
    return (*first, *(UserCode.read("a source's steps", step) for step in of_source))


def step_rule(name: str) -> str:
    """Return the rule under which the pairs that the step of this name drops are counted."""
    return f"step/{name}"


def asks_for_gpu(code: UserCode) -> bool:
    """Return whether a step has the attribute `gpu = True`. A class is not instantiated."""
    return bool(getattr(code.load(), "gpu", False))


class Step:
    """One of the user's steps, ready to be called. A class has been instantiated."""

    def __init__(self, code: UserCode, modules: dict[str, ModuleType]) -> None:
        self.code = code
        self.function = code.load(modules)
        if isinstance(self.function, type):
            try:
                self.function = self.function()
            except (Exception, SystemExit) as error:
                raise InputError(
                    f"{code.key}: {code.name}() raised {code.describe(error)}"
                ) from None

    def answers(
        self, pairs: Sequence[TextPair], file: str, lines: Sequence[int]
    ) -> list[TextPair | None]:
        """Return the step's answer for each pair of a batch from these lines of a file.

        Raises InputError if the step fails, or gives anything but one pair or None for each.
        """
        step = f"the step {self.code.name}"
        batch = f"{file}:{lines[0]}" if len(lines) == 1 else f"{file}:{lines[0]}-{lines[-1]}"
        try:
            answers = self._call(pairs)
        except (Exception, SystemExit) as error:
            culprit = self._first_to_raise(pairs, type(error))
            place = batch if culprit is None else f"{file}:{lines[culprit]}"
            raise InputError(f"{place}: {step} raised {self.code.describe(error)}") from None
        if not isinstance(answers, list) or len(answers) != len(pairs):
            given = f"{len(answers)} answers" if isinstance(answers, list) else _shown(answers)
            raise InputError(
                f"{batch}: {step} returned {given} for a batch of {len(pairs)}. It must return a "
                "list with one answer for each pair: the pair, or None to drop it."
            )
        for answer, line in zip(answers, lines, strict=True):
            if answer is not None and not _is_pair(answer):
                raise InputError(
                    f"{file}:{line}: {step} answered {_shown(answer)}. An answer is a pair of two "
                    "valid strings, or None to drop it."
                )
        return answers

    def _call(self, pairs: Sequence[TextPair]) -> object:
        """Call the step on a list that it may change, and return any series it gives as a list."""
        answers = self.function(list(pairs))
        is_series = isinstance(answers, Iterable) and not isinstance(answers, str | dict | set)
        return list(answers) if is_series else answers

    def _first_to_raise(self, pairs: Sequence[TextPair], kind: type[BaseException]) -> int | None:
        """Return the index of the first pair that raises this kind of error alone, if one does."""
        for index, pair in enumerate(pairs):
            try:
                self._call([pair])
            except (Exception, SystemExit) as error:
                if isinstance(error, kind):
                    return index
        return None


def _is_pair(answer: object) -> bool:
    """Return whether an answer is two strings that UTF-8 can hold."""
    if not isinstance(answer, tuple | list) or len(answer) != 2:
        return False
    try:
        for text in answer:
            str.encode(text)
    except (TypeError, UnicodeEncodeError):
        return False
    return True


def _shown(answer: object) -> str:
    """Return the start of an answer's representation, for a message."""
    text = repr(answer)
    return text if len(text) <= LONGEST_SHOWN else f"{text[:LONGEST_SHOWN]}…"
