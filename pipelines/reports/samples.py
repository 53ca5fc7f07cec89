"""A few validation texts, answered at each validation, which show the model learning."""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

from ...infra.tracking.tracker import Tracker

MOST_STEPS = 12  # in the report


class Samples(TypedDict):
    step: int
    sentences: list[list[str]]  # source, reference, translation


class History(NamedTuple):
    source: str
    reference: str
    translations: dict[int, str]  # by step


def histories(samples: Sequence[Samples], most: int | None = MOST_STEPS) -> list[History]:
    """By sentence. Of too many steps, the early ones are kept closer, as more changes there."""
    if most and len(samples) > most:
        places = {round(len(samples) ** (n / (most - 1))) - 1 for n in range(most)}
        samples = [samples[place] for place in sorted(places)]
    found: dict[tuple[str, str], dict[int, str]] = {}
    for each in samples:
        for source, reference, translation in each["sentences"]:
            found.setdefault((source, reference), {})[each["step"]] = translation
    return [History(*pair, translations) for pair, translations in found.items()]


def log_samples(tracker: Tracker, samples: Sequence[Samples], file: str = "samples.txt") -> None:
    lines = []
    for source, reference, translations in histories(samples, None):
        steps = {f"step {step:,}": text for step, text in translations.items()}
        rows = {"source": source, **steps, "reference": reference}
        lines += [*(f"{label:<14}{text}" for label, text in rows.items()), ""]
    if lines:
        tracker.text(file, "\n".join(lines))
