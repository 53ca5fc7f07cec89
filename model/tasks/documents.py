"""What the tasks that learn from plain text, with no targets, have in common."""

from dataclasses import dataclass

from ...data.text.sides import DOCUMENTS, Roles
from .base import Sample, Task

CHARACTERS_IN_A_SENTENCE = 100  # so much of a document counts as one pair


@dataclass(frozen=True, kw_only=True)
class DocumentTask(Task):
    """A task in which each text is its own answer, and is scored by likelihood alone."""

    roles: Roles | None = DOCUMENTS
    answer_column: str = "source"

    def example_lengths(self, source: float, target: float) -> tuple[float, float]:
        """Return the text's length, both as what is given and as what is predicted."""
        return source, source

    def count_sentences(self, texts: int, characters: float) -> float:
        """Estimate the sentences in the documents from their characters."""
        return characters / CHARACTERS_IN_A_SENTENCE

    def count_truncated(self, full_sources: int) -> int:
        """Return 0, since a document is divided, and not cut."""
        return 0

    def item_references(self, references: list[list[str]], answers: list[str]) -> list[list[str]]:
        """Return the blank answers as the only references, since the items have none."""
        return [answers]

    def samples(self, scored: list[Sample], validated: list[Sample]) -> list[Sample]:
        """Return the samples of validation, since scoring asks the model for no answer."""
        return validated
