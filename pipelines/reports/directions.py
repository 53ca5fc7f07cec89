"""A multilingual run scores each direction of a set as a set of its own, such as valid/en-de."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean

from ...data.source import Languages
from ...model.metrics import Scores

DIRECTIONS = "directions"


def part_name(name: str, direction: Languages | None) -> str:
    return f"{name}/{direction.name}" if direction else name


def whole_name(part: str) -> str:
    return part.partition("/")[0]


def with_means(parts: Mapping[str, Scores]) -> dict[str, Scores]:
    """For each set the mean of its directions, and under `directions` their own scores.

    An interval is averaged too. Directions share their sentences, so their errors do not cancel.
    """
    sets: dict[str, dict[str, Scores]] = defaultdict(dict)
    for part, scores in parts.items():
        sets[whole_name(part)][part.partition("/")[2]] = scores
    return {name: each.get("") or _mean(each) for name, each in sets.items()}


def _mean(directions: dict[str, Scores]) -> Scores:
    mean: Scores = {}
    for key in dict.fromkeys(key for scores in directions.values() for key in scores):
        values = [scores[key] for scores in directions.values() if key in scores]
        mean[key] = " ".join(dict.fromkeys(values)) if isinstance(values[0], str) else fmean(values)
    return mean | {DIRECTIONS: directions}


def by_direction(sets: Mapping[str, Scores], means: bool = False) -> dict[str, Scores]:
    """The reverse. With `means`, each set's mean comes before its directions."""
    parts: dict[str, Scores] = {}
    for name, scores in sets.items():
        parts |= {name: scores} if means or DIRECTIONS not in scores else {}
        parts |= {f"{name}/{key}": each for key, each in scores.get(DIRECTIONS, {}).items()}
    return parts
