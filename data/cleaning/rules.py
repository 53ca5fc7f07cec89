"""The rules that judge each pair by itself, and the list of all rules."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ... import InputError
from ..settings import CleanSettings
from ..shards import sides
from ..source import DOCUMENTS, Languages, Roles
from ..text.languages import base_language, closest
from .swapped import language_identifier
from .text import Mask, length, lengths, matches, without_case_and_spacing
from .unusable import SUSPECT, unusable_as
from .user_code import PairFilter, UserCode

SLACK = 10  # characters, so that "Go." may stand beside "Gehen Sie bitte!"
SHORTEST_IDENTIFIABLE = 25  # characters; language identification guesses wildly on less
MISALIGNED = "misaligned"

# The rules of the stage `clean`, in their order, each with the recipe key that loosens it.
RULES = {
    "empty": None,
    "filler": None,
    "garbled": None,
    "too_long": "clean.max_characters",
    "length_ratio": "clean.max_length_ratio",
    "copy": "clean.drop_copies",
    "language": "clean.language_id",
    "filter": "clean.filter",
    MISALIGNED: "clean.drop_misaligned",
    "duplicate": "clean.drop_duplicates",
    "leak": "clean.drop_leaks",
}
SETTINGS = {rule: key for rule, key in RULES.items() if key} | {
    "too_many_tokens": "model.max_length"
}


def is_unmarked(rows: pa.Table) -> Mask:
    """Return a mask of the rows that no rule has dropped."""
    return np.asarray(rows["rule"].is_null().to_numpy(), dtype=bool)


def mark(rows: pa.Table, mask: Mask, rule: str) -> pa.Table:
    """Return the rows with `rule` on each of those in the mask that has none yet."""
    newly_marked = mask & is_unmarked(rows)
    if not newly_marked.any():
        return rows
    rules = pc.if_else(newly_marked, rule, rows["rule"])
    return rows.set_column(rows.column_names.index("rule"), "rule", rules)


class LanguageCheck:
    """A check, by py3langid, that each side of a pair is in its expected language."""

    def __init__(self, languages: Languages) -> None:
        self.identifier = language_identifier()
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
    """The cleaning rules that a recipe turns on, to be applied to a shard at a time."""

    def __init__(
        self, settings: CleanSettings, languages: Languages, user_filter: UserCode | None
    ) -> None:
        self.settings = settings
        self.sides = languages
        self.language_check = LanguageCheck(languages) if settings.language_id else None
        self.user_filter = PairFilter(user_filter) if user_filter else None

    def apply(self, rows: pa.Table, file: str) -> pa.Table:
        """Mark each normalised pair of `file` with the first rule that it breaks, if any."""
        is_empty = pc.binary_length(pc.utf8_trim_whitespace(rows["source"])).to_numpy() == 0
        if self.sides != DOCUMENTS:
            is_empty |= pc.binary_length(rows["target"]).to_numpy() == 0
        rows = mark(rows, is_empty, "empty")
        if not isinstance(self.sides, Roles):
            rows = self._apply_translation_rules(rows)
        if self.user_filter:
            unmarked = is_unmarked(rows)
            left = rows.filter(unmarked)
            places = (f"{file}:{line}" for line in left["line"].to_pylist())
            verdicts = map(self.user_filter.keeps, *sides(left), places)
            is_rejected = np.zeros(len(rows), dtype=bool)
            is_rejected[unmarked] = [not is_kept for is_kept in verdicts]
            rows = mark(rows, is_rejected, "filter")
        return rows

    def _apply_translation_rules(self, rows: pa.Table) -> pa.Table:
        """Mark the pairs that break a rule on fillers, lengths, copying or language."""
        rows = _mark_unusable(rows)
        side_lengths = lengths(rows["source"]), lengths(rows["target"])
        shorter = np.minimum(*side_lengths)
        longer = np.maximum(*side_lengths)
        rows = mark(rows, longer > self.settings.max_characters, "too_long")
        is_lopsided = longer + SLACK > (shorter + SLACK) * self.settings.max_length_ratio
        rows = mark(rows, is_lopsided, "length_ratio")
        if self.settings.drop_copies:
            rows = mark(rows, _copies(rows), "copy")
        if self.language_check:
            unmarked = is_unmarked(rows)
            verdicts = map(self.language_check, *sides(rows.filter(unmarked)))
            is_foreign = np.zeros(len(rows), dtype=bool)
            is_foreign[unmarked] = [not is_possible for is_possible in verdicts]
            rows = mark(rows, is_foreign, "language")
        return rows


def _mark_unusable(rows: pa.Table) -> pa.Table:
    """Mark the pairs with a side that is a filler, or that has lost letters."""
    is_suspect = matches(rows["source"], SUSPECT) | matches(rows["target"], SUSPECT)
    verdicts = np.full(len(rows), None)
    verdicts[is_suspect] = list(map(unusable_as, *sides(rows.filter(is_suspect))))
    for rule in ("filler", "garbled"):
        rows = mark(rows, verdicts == rule, rule)
    return rows


def _copies(rows: pa.Table) -> Mask:
    """Return a mask of the pairs whose sides are equal but for case and spacing."""
    same_wording: Mask = rows["source_key"].to_numpy() == rows["target_key"].to_numpy()
    sources, targets = sides(rows.filter(same_wording))
    is_copy = np.zeros(len(rows), dtype=bool)
    is_copy[same_wording] = [
        without_case_and_spacing(source) == without_case_and_spacing(target)
        for source, target in zip(sources, targets, strict=True)
    ]
    return is_copy
