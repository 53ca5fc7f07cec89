"""A multilingual run scores each direction of a set as a set of its own, such as valid/en-de."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from statistics import fmean

from ...data.source import Languages
from ...model.metrics import Scores

DIRECTIONS = "directions"  # the key under which a set's mean scores hold those of its directions


def part_name(name: str, direction: Languages | None) -> str:
    """Return the name of one direction of a set, such as valid/en-de, or with none the set's."""
    return f"{name}/{direction.name}" if direction else name


def whole_name(part: str) -> str:
    """Return the name of a set without its direction: valid for valid/en-de."""
    return part.partition("/")[0]


def with_means(parts: Mapping[str, Scores]) -> dict[str, Scores]:
    """Group scores by set: a set with directions gets their mean, and theirs under `directions`.

    An interval is averaged too. Directions share their sentences, so their errors do not cancel.
    """
    sets: dict[str, dict[str, Scores]] = defaultdict(dict)
    for part, scores in parts.items():
        name, _, direction = part.partition("/")
        sets[name][direction] = scores
    return {
        name: directions.get("") or _mean(directions.values()) | {DIRECTIONS: directions}
        for name, directions in sets.items()
    }


def _mean(directions: Collection[Scores]) -> Scores:
    """Average the scores of a set's directions, and list each of their distinct signatures."""
    mean: Scores = {}
    for key in dict.fromkeys(key for scores in directions for key in scores):
        values = [scores[key] for scores in directions if scores.get(key) is not None]
        if not values:
            mean[key] = None
        elif isinstance(values[0], str):
            mean[key] = " ".join(dict.fromkeys(values))
        elif isinstance(values[0], dict):
            mean[key] = _mean(values)
        else:
            mean[key] = fmean(values)
    return mean


def by_direction(sets: Mapping[str, Scores], means: bool = False) -> dict[str, Scores]:
    """Flatten the scores of sets so that each direction has an entry, such as valid/en-de.

    This undoes `with_means`. With `means`, each set's mean stays, before its directions.
    """
    parts: dict[str, Scores] = {}
    for name, scores in sets.items():
        if means or DIRECTIONS not in scores:
            parts[name] = scores
        for direction, direction_scores in scores.get(DIRECTIONS, {}).items():
            parts[f"{name}/{direction}"] = direction_scores
    return parts
