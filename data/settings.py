"""What a recipe says about its text, how that is cleaned, and the vocabulary."""

import re
from dataclasses import dataclass, field
from typing import Literal

from .source import Languages, Source, check_steps

Sources = tuple[Source, ...]
_CODE = re.compile(r"[A-Za-z0-9]+([-_][A-Za-z0-9]+)*")


def _as_tuple(codes: str | tuple[str, ...] | None) -> tuple[str, ...]:
    """Return one language code, or several, as a tuple. None becomes "und", for undetermined."""
    if codes is None:
        return ("und",)
    return (codes,) if isinstance(codes, str) else codes


@dataclass(frozen=True, kw_only=True)
class DataSettings:
    """The `data` section of a recipe: the languages, and where each set's text comes from."""

    source: str | tuple[str, ...] | None = None
    """The language to translate from, as a code such as `en`, or a list. Other tasks need none."""
    target: str | tuple[str, ...] | None = None
    """The language to translate into, or a list."""
    directions: tuple[str, ...] | None = None
    """Which of those one model learns, such as `[en-de, de-en]`. Left out: all."""
    sampling_temperature: float = 5.0
    """A direction is drawn by its size to the power of 1 over this. 1 keeps the proportions."""
    train: Sources
    """One source of training text, or a list."""
    valid: Sources | None = None
    """The validation text. Left out: split off from the training text."""
    test: dict[str, Sources] | None = None
    """The test text, or several sets by name. Left out: split off. `{}`: none."""
    split_size: int = 1000
    """Most sentences in a set that is split off. It takes about 5% of a small corpus."""
    mirror: str | None = None
    """A folder in which to look first, by file name, for anything to download."""
    checksums: dict[str, str] = field(default_factory=dict)
    """SHA-256 by address, path or file name. A pinned file is checked, and fetched only once."""

    def __post_init__(self) -> None:
        self._check_language_codes()
        self._check_sets()
        if self.split_size < 1:
            raise ValueError(f"split_size must be at least 1, not {self.split_size}")
        if self.sampling_temperature < 1:
            raise ValueError(
                f"sampling_temperature must be at least 1, not {self.sampling_temperature}"
            )
        self._check_directions()

    def _check_language_codes(self) -> None:
        """Raise ValueError if `source` or `target` holds something that is no language code."""
        for side, codes in (("source", self.source), ("target", self.target)):
            for code in _as_tuple(codes):
                if not _CODE.fullmatch(code):
                    raise ValueError(
                        f"{side} must be a language code such as en or pt-BR, not {code!r}"
                    )

    def _check_sets(self) -> None:
        """Raise ValueError if a set has a bad name, no source, or a source that does not suit."""
        for name in self.test or {}:
            if name in ("train", "valid") or not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name):
                raise ValueError(
                    f"a test set cannot be called {name!r}: use letters, digits, dots and dashes, "
                    "and neither train nor valid"
                )
        for name, sources in self.sets.items():
            if not sources:
                raise ValueError(f"the {name} set lists no source")
            if name == "train" and any(source.references for source in sources):
                raise ValueError("train cannot have `references`: only scores use them")
            if len({len(source.references) for source in sources}) > 1:
                raise ValueError(f"all sources of the {name} set need equally many `references`")
        for name, sources in self.sets.items():
            if name != "train" and any(source.model for source in sources):
                raise ValueError("only a training source can have `model`: scores need real text")
            if name != "train" and any(source.steps or not source.held_out for source in sources):
                raise ValueError(
                    f"only a training source can have `steps` or `held_out`: the {name} set is "
                    "scored as it is given"
                )
        if self.split_off and all(source.model for source in self.train):
            raise ValueError(
                f"{self.split_off[0]} must be given, as no set is split off from what a model made"
            )
        if self.split_off and not any(source.gives_held_out for source in self.train):
            raise ValueError(
                f"{self.split_off[0]} must be given, as `held_out: false` leaves no training "
                "source to split it off from"
            )

    def _check_directions(self) -> None:
        """Raise ValueError if the directions do not agree with the languages and the sources."""
        possible = self._possible_directions
        for name in self.directions or ():
            if name not in possible:
                allowed = ", ".join(possible)
                raise ValueError(
                    f"directions names {name}, but source and target allow only {allowed}"
                )
        if not self.all_directions:
            raise ValueError("directions, source and target leave no direction to translate in")
        for sources in self.sets.values():
            for source in sources:
                self._check_languages_of(source)

    def _check_languages_of(self, source: Source) -> None:
        """Raise ValueError if a source serves no direction, or leaves unclear which it serves."""
        pairs = self.pairs_of(source)
        if not pairs:
            given = " and ".join(source.languages or ())
            raise ValueError(f"a source has the languages {given}, which no direction has")
        if self.is_multilingual and (source.model or source.references):
            raise ValueError("a source's `model` and `references` need just one direction")
        two_files = isinstance(source.path, tuple) and "{lang}" not in "".join(source.path)
        if two_files and len(pairs) > 1:
            raise ValueError(f"the source {source.path[0]} needs `languages`, such as [en, de]")

    @property
    def _possible_directions(self) -> dict[str, Languages]:
        """Every direction from a source language to a target language, by a name such as en-de.

        A language is paired with itself only if that is the only pair.
        """
        pairs = [
            Languages(source, target)
            for source in _as_tuple(self.source)
            for target in _as_tuple(self.target)
        ]
        return {pair.name: pair for pair in pairs if pair.source != pair.target or len(pairs) == 1}

    @property
    def all_directions(self) -> list[Languages]:
        """The directions that the model learns: those in `directions`, or all possible ones."""
        possible = self._possible_directions
        names = possible if self.directions is None else dict.fromkeys(self.directions)
        return [possible[name] for name in names]

    @property
    def is_multilingual(self) -> bool:
        """Whether the model learns more than one translation direction."""
        return len(self.all_directions) > 1

    @property
    def languages(self) -> Languages:
        """The source and target languages of the first direction."""
        return self.all_directions[0]

    def pairs_of(self, source: Source) -> list[Languages]:
        """Return the language pairs to read from a source.

        A direction and its reverse are read as one pair.
        """
        directions = self.all_directions
        if source.languages:
            given = Languages(*source.languages)
            return [given] if given in directions or given.swapped in directions else []
        return [
            direction
            for index, direction in enumerate(directions)
            if direction.swapped not in directions[:index]
        ]

    @property
    def sets(self) -> dict[str, Sources]:
        """The sources of each set that the recipe gives (train, valid and tests), by name."""
        valid = {} if self.valid is None else {"valid": self.valid}
        return {"train": self.train, **valid, **(self.test or {})}

    def further_references(self, name: str) -> dict[str, Sources]:
        """Return the sources of a set's second and later reference translations.

        Each reference is read like a set, under a name that no set can have: "test (reference 2)".
        """
        sources = self.sets.get(name)
        if not sources:
            return {}
        references = {}
        for index in range(len(sources[0].references)):
            label = f"{name} (reference {index + 2})"
            references[label] = tuple(source.further_reference(index) for source in sources)
        return references

    @property
    def to_read(self) -> dict[str, Sources]:
        """The sources of everything that is read, by name: each set, and each further reference."""
        sources = self.sets
        for name in self.sets:
            sources |= self.further_references(name)
        return sources

    @property
    def split_off(self) -> list[str]:
        """The names of the sets that are not given, and so are split off the training text."""
        given = {"valid": self.valid, "test": self.test}
        return [name for name, sources in given.items() if sources is None]


@dataclass(frozen=True, kw_only=True)
class CleanSettings:
    """The `clean` section of a recipe: the rules by which training pairs are dropped."""

    max_characters: int = 2000
    """Drop a pair with a longer side. A Chinese, Japanese or Korean character counts as 2.5."""
    max_length_ratio: float = 3.0
    """Drop a pair if one side, plus 10 characters each, is over this many times the other."""
    drop_copies: bool = True
    """Drop a pair whose sides are the same, but for case and spacing."""
    drop_misaligned: bool = True
    """Drop a pair whose sides do not translate each other, and refuse a set whose lines slip."""
    drop_duplicates: bool = True
    """Keep only the first of equal pairs, across all sources."""
    drop_leaks: bool = True
    """Drop a pair that repeats a held-out sentence, whatever its case, spacing and punctuation."""
    language_id: bool = False
    """Drop a pair with a side that is clearly in another language."""
    filter: str | None = None
    """`file.py:function`. Keep a pair only if `function(source, target)` returns True."""
    steps: tuple[str, ...] = ()
    """Each a `file.py:name`. A function or class that rewrites or drops batches of pairs."""

    def __post_init__(self) -> None:
        if self.max_characters < 1 or self.max_length_ratio < 1:
            raise ValueError("max_characters and max_length_ratio must be at least 1")
        if self.filter is not None and not re.fullmatch(r".+\.py:\w+", self.filter):
            raise ValueError(f"filter must look like file.py:function, not {self.filter!r}")
        check_steps(self.steps)


@dataclass(frozen=True, kw_only=True)
class VocabSettings:
    """The `vocab` section of a recipe: how the SentencePiece vocabulary is learned or given."""

    size: int = 37_000
    """Pieces, for both sides. It shrinks, with a warning, if the text cannot fill it."""
    type: Literal["bpe", "unigram", "char"] = "bpe"
    """SentencePiece's algorithm. `char` makes a piece of each character."""
    sample_pairs: int = 1_000_000
    """Most training pairs to learn from."""
    model: str | None = None
    """A SentencePiece model of your own, to use instead of learning one."""

    def __post_init__(self) -> None:
        if self.size < 300:
            raise ValueError(f"size must be at least 300, as bytes take 256, not {self.size}")
        if self.sample_pairs < 1:
            raise ValueError(f"sample_pairs must be at least 1, not {self.sample_pairs}")
