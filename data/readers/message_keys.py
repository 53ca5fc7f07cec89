"""Refuse a catalogue whose source texts are keys, such as `menu.file.open`, and not text."""

import re

from ... import InputError

JUDGED_TEXTS = 1000  # from the start of a file
_LONGEST_KEY = 300
_KEY = re.compile(
    r"""
    [\w-]+(?:(?:\.|::?|/)[\w-]+)+           # menu.file.open
    | [^\W_]+(?:_+[^\W_]+)+                 # file_open, FILE_OPEN
    | [a-z\d]+(?:-[a-z\d]+){2,}             # menu-file-open
    | [A-Za-z][a-z]+(?:[A-Z][a-z]+)+\d*     # fileOpen
    | \d{3,}
    """,
    re.VERBOSE | re.ASCII,
)
_WORD_WITH_SHORTCUT = re.compile(r"[A-Z][a-z]*_[a-z]+")  # E_xit
_KEY_OR_WORD = re.compile(r"[a-z\d-]+|[A-Z\d]+")  # cancel, OK


class KeyCheck:
    """Counts the keys among a catalogue's first source texts, and refuses it if they prevail."""

    def __init__(self, file_name: str, field_name: str) -> None:
        self._file_name = file_name
        self._field_name = field_name
        self._keys: list[tuple[str, int]] = []
        self._texts = 0  # how many sources are surely no keys
        self._seen = 0

    def add(self, source: str, line: int) -> None:
        """Count one source text. The file is judged as soon as enough have been seen."""
        source = source.strip()
        if not source or self._seen == JUDGED_TEXTS:
            return
        self._seen += 1
        may_be_key = len(source) <= _LONGEST_KEY and not _WORD_WITH_SHORTCUT.fullmatch(source)
        if may_be_key and _KEY.fullmatch(source):
            self._keys.append((source, line))
        elif not _KEY_OR_WORD.fullmatch(source):
            self._texts += 1
        if self._seen == JUDGED_TEXTS:
            self.finish()

    def finish(self) -> None:
        """Raise InputError if several keys outnumber the texts, and are at least a third of all."""
        if len(self._keys) <= max(self._texts, 1) or len(self._keys) < self._seen / 3:
            return
        key, line = self._keys[0]
        raise InputError(
            f"{self._file_name}:{line}: its {self._field_name}s are keys, such as {key}, and not "
            "text. Export the catalogue with the source language's text in their place."
        )
