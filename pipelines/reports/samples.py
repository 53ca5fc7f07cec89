"""A few validation texts, answered at each validation, which show the model learning."""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

from .bidi import isolated

MOST_STEPS = 12  # in the report


class Samples(TypedDict):
    """The model's outputs for the sample texts at one training step."""

    step: int
    sentences: list[list[str]]  # source, reference, translation


class History(NamedTuple):
    """One sample text, with its reference and the model's output at each step."""

    source: str
    reference: str
    translations: dict[int, str]  # by step


def histories(samples: Sequence[Samples], most: int | None = MOST_STEPS) -> list[History]:
    """Regroup the samples of each step into a history for each sentence, of up to `most` steps.

    If there are more steps, the early ones are kept closer together, as more changes there.
    """
    if most and len(samples) > most:
        indices = {round(len(samples) ** (n / (most - 1))) - 1 for n in range(most)}
        samples = [samples[index] for index in sorted(indices)]
    by_sentence: dict[tuple[str, str], dict[int, str]] = {}
    for validation in samples:
        for source, reference, translation in validation["sentences"]:
            translations = by_sentence.setdefault((source, reference), {})
            translations[validation["step"]] = translation
    return [History(*pair, translations) for pair, translations in by_sentence.items()]


def samples_as_text(samples: Sequence[Samples]) -> str:
    """Return a plain text with each sample's output at every step, which is empty without any."""
    lines = []
    for source, reference, translations in histories(samples, None):
        steps = {f"step {step:,}": text for step, text in translations.items()}
        rows = {"source": source, **steps, "reference": reference}
        lines += [f"{label:<14}{isolated(text)}" for label, text in rows.items()]
        lines.append("")
    return "\n".join(lines)
