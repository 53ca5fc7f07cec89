"""The metrics that a recipe can name, with the user's own functions read from their files."""

import inspect
import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, SupportsFloat

from ... import InputError
from ...data.cleaning.user_code import UserCode
from ...infra.storage.artifact import digest_of
from ...model.metrics import METRICS, Metric
from ...model.metrics.comet import Comet
from ...model.metrics.user_metric import UserMetric
from ...model.settings import EvaluateSettings
from .schema import dependencies

ARGUMENTS = ("sources", "translations", "references")
LONGEST_SHOWN = 80  # characters of a wrong result in a message
TRIAL_TEXTS = ["A first line.", "And a second line."]


class NoScore(InputError):
    """A user's metric has raised an error, or given NaN, on some text. It may suit other text."""


@dataclass(frozen=True)
class MetricFunction:
    """A user's function or class, which is loaded where it is first called, and checked."""

    code: UserCode

    def __call__(self, sources: list[str], translations: list[str], references: list[str]) -> float:
        """Return the function's score. Raises InputError if it gives no finite number."""
        function = self._function
        named = f"{self.code.key}: {self.code.name}"
        try:
            result = function(sources, translations, references)
        except (Exception, SystemExit) as error:
            raise NoScore(f"{named} raised {self.code.describe(error)}") from None
        is_number = isinstance(result, SupportsFloat) and not isinstance(result, bool)
        if not is_number or getattr(result, "ndim", None):
            shown = repr(result)[:LONGEST_SHOWN]
            raise InputError(f"{named} returned {shown}, and must return one number for the set.")
        if not math.isfinite(result):
            raise NoScore(f"{named} returned {float(result)}, and must return a finite number.")
        return float(result)

    def check(self) -> None:
        """Refuse a function that does not load, takes other arguments, or returns no number."""
        try:
            self(list(TRIAL_TEXTS), list(TRIAL_TEXTS), list(TRIAL_TEXTS))
        except NoScore:
            return  # These lines may lack what it counts. Training first tries the real sets.

    @cached_property
    def _function(self) -> Any:
        """The user's function, or an instance of the user's class, if it takes `ARGUMENTS`."""
        code = self.code
        function = code.load()
        if isinstance(function, type):
            try:
                function = function()
            except (Exception, SystemExit) as error:
                cause = code.describe(error)
                raise InputError(f"{code.key}: {code.name}() raised {cause}") from None
        try:
            inspect.signature(function).bind(*ARGUMENTS)
        except (TypeError, ValueError) as error:
            expected = f"{code.name}({', '.join(ARGUMENTS)})"
            raise InputError(f"{code.key}: {expected} cannot be called: {error}.") from None
        return function


@dataclass(frozen=True)
class RecipeMetrics:
    """A recipe's `evaluate` block, with the files on which its own metrics depend."""

    settings: EvaluateSettings = field(default_factory=EvaluateSettings)
    depends_on: tuple[str, ...] = ()

    def functions(self) -> dict[str, MetricFunction]:
        """Read the file of each of the user's metrics, without running it."""
        return {
            key: MetricFunction(UserCode.read(f"evaluate.metrics.{key}", setting))
            for key, setting in self.settings.metrics.items()
        }

    def user_metrics(self) -> dict[str, UserMetric]:
        """Return the user's metrics by key. A signature changes with any file that it rests on."""
        metrics = {}
        for key, function in self.functions().items():
            digest = digest_of([function.code.digest, dependencies(self.depends_on)])
            signature = f"nrefs:1|function:{function.code.name}|code:{digest[:16]}"
            metrics[key] = UserMetric(key, key, function=function, signature=signature)
        return metrics

    def metric(self, key: str) -> Metric:
        """Return the metric of a key as this recipe sets it up."""
        if key == Comet.key and self.settings.comet:
            return Comet(model=self.settings.comet)
        return METRICS.get(key) or self.user_metrics()[key]


NO_FURTHER_METRICS = RecipeMetrics()
