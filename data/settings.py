"""What a recipe says about its text, how that is cleaned, and the vocabulary."""

import re
from dataclasses import dataclass, field
from itertools import filterfalse
from typing import Literal

from .source import Languages, Source

Sources = tuple[Source, ...]
_CODE = re.compile(r"[A-Za-z0-9]+([-_][A-Za-z0-9]+)*")


def _listed(codes: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return ("und",) if codes is None else (codes,) if isinstance(codes, str) else codes


@dataclass(frozen=True, kw_only=True)
class DataSettings:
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
    """SHA-256 by address, or by file name. A pinned file is checked, and fetched only once."""

    def __post_init__(self) -> None:
        for side, codes in (("source", self.source), ("target", self.target)):
            for code in filterfalse(_CODE.fullmatch, _listed(codes)):
                raise ValueError(
                    f"{side} must be a language code such as en or pt-BR, not {code!r}"
                )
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
        if any(s.model for name, sources in self.sets.items() if name != "train" for s in sources):
            raise ValueError("only a training source can have `model`: scores need real text")
        if self.split_off and all(source.model for source in self.train):
            raise ValueError(
                f"{self.split_off[0]} must be given, as no set is split off from what a model made"
            )
        if self.split_size < 1:
            raise ValueError(f"split_size must be at least 1, not {self.split_size}")
        if self.sampling_temperature < 1:
            raise ValueError(
                f"sampling_temperature must be at least 1, not {self.sampling_temperature}"
            )
        self._check_directions()

    def _check_directions(self) -> None:
        if unknown := [name for name in self.directions or () if name not in self._possible]:
            raise ValueError(
                f"directions names {unknown[0]}, but source and target allow only "
                + ", ".join(self._possible)
            )
        if not self.all_directions:
            raise ValueError("directions, source and target leave no direction to translate in")
        for source in (source for sources in self.sets.values() for source in sources):
            if not (pairs := self.pairs_of(source)):
                given = " and ".join(source.languages or ())
                raise ValueError(f"a source has the languages {given}, which no direction has")
            if self.is_multilingual and (source.model or source.references):
                raise ValueError("a source's `model` and `references` need just one direction")
            two_files = isinstance(source.path, tuple) and "{lang}" not in "".join(source.path)
            if two_files and len(pairs) > 1:
                raise ValueError(f"the source {source.path[0]} needs `languages`, such as [en, de]")

    @property
    def _possible(self) -> dict[str, Languages]:
        every = [Languages(a, b) for a in _listed(self.source) for b in _listed(self.target)]
        return {each.name: each for each in every if each.source != each.target or len(every) == 1}

    @property
    def all_directions(self) -> list[Languages]:
        names = self._possible if self.directions is None else dict.fromkeys(self.directions)
        return [self._possible[name] for name in names]

    @property
    def is_multilingual(self) -> bool:
        return len(self.all_directions) > 1

    @property
    def languages(self) -> Languages:
        """Of the first direction."""
        return self.all_directions[0]

    def pairs_of(self, source: Source) -> list[Languages]:
        """The languages to read from a source. A direction and its reverse are read as one."""
        every = self.all_directions
        if source.languages:
            given = Languages(*source.languages)
            return [given] * (given in every or given.swapped in every)
        return [each for n, each in enumerate(every) if each.swapped not in every[:n]]

    @property
    def sets(self) -> dict[str, Sources]:
        """The sets that the recipe gives, by name."""
        valid = {} if self.valid is None else {"valid": self.valid}
        return {"train": self.train, **valid, **(self.test or {})}

    def further_references(self, name: str) -> dict[str, Sources]:
        """Each is read like a set, under a name that no set can have."""
        sources = self.sets.get(name, ())
        return {
            f"{name} (reference {index + 2})": tuple(s.further_reference(index) for s in sources)
            for index in range(len(sources[0].references) if sources else 0)
        }

    @property
    def to_read(self) -> dict[str, Sources]:
        further = (self.further_references(name).items() for name in self.sets)
        return self.sets | {name: sources for each in further for name, sources in each}

    @property
    def split_off(self) -> list[str]:
        """The sets that it leaves to be split off."""
        given = {"valid": self.valid, "test": self.test}
        return [name for name, sources in given.items() if sources is None]


@dataclass(frozen=True, kw_only=True)
class CleanSettings:
    max_characters: int = 2000
    """Drop a pair with a longer side. A Chinese, Japanese or Korean character counts as 2.5."""
    max_length_ratio: float = 3.0
    """Drop a pair if one side, plus 10 characters each, is over this many times the other."""
    drop_copies: bool = True
    """Drop a pair whose sides are the same, but for case and spacing."""
    drop_duplicates: bool = True
    """Keep only the first of equal pairs, across all sources."""
    drop_leaks: bool = True
    """Drop a pair that repeats a validation or test sentence, whatever its case and spacing."""
    language_id: bool = False
    """Drop a pair with a side that is clearly in another language. Needs the `langid` extra."""
    filter: str | None = None
    """`file.py:function`. Keep a pair only if `function(source, target)` is true."""

    def __post_init__(self) -> None:
        if self.max_characters < 1 or self.max_length_ratio < 1:
            raise ValueError("max_characters and max_length_ratio must be at least 1")
        if self.filter is not None and not re.fullmatch(r".+\.py:\w+", self.filter):
            raise ValueError(f"filter must look like file.py:function, not {self.filter!r}")


@dataclass(frozen=True, kw_only=True)
class VocabSettings:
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
