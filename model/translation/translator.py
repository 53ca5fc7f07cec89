"""The one way from a text to its translation. It needs no PyTorch.

text -> prepare -> tokens -> search -> restore -> check -> Prediction
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ... import InputError
from ...data.text.glossary import Glossary, terms_for
from ..attention_maps import END, AttentionMaps
from ..prediction import Answer, Prediction
from ..predictor import GivenGlossary, GlossaryReader, Predictor, as_list
from ..search.searcher import Searcher
from ..settings import DecodeSettings
from ..tokens import Tokens
from ..vocabulary.directions import Direction, choose_direction, name_of, needs_a_target
from ..vocabulary.tokenizer import Tokenizer
from .fallback import SentenceSearch
from .preparation import Preparer

VERSION = 5  # part of cache keys: raise it when the same model and settings give other translations
# The last glossary that was indexed for each list of directions, after the terms it was made of.
_last_glossaries: dict[tuple[str, ...], tuple[object, Glossary]] = {}


def _refuse_glossary_file(path: str, directions: Sequence[Direction]) -> Mapping[str, Any]:
    """Raise InputError, as a model reads files only if `attnflow.load` gave it a reader."""
    raise InputError("This model cannot read a glossary's file. Give its terms as a mapping.")


class Translator(Predictor):
    """A translation model: all the handling of text, around a searcher that sees only tokens."""

    def __init__(
        self, task: Any, searcher: Searcher, tokenizer: Tokenizer, decode: DecodeSettings
    ) -> None:
        super().__init__(task, tokenizer, decode, searcher.max_length)
        self.searcher = searcher
        self._read_glossary: GlossaryReader = _refuse_glossary_file
        self._has_direction = False  # whether one of its directions has been chosen
        self._given_source: str | None = None  # the source language, if a user has named it
        self._language_prefix: Sequence[int] = ()  # the token that asks for the target language

    @classmethod
    def of_network(
        cls, task: Any, network: Any, tokenizer: Tokenizer, decode: DecodeSettings
    ) -> Self:
        """Make a translator that searches with a PyTorch network."""
        from ..search.fast.searcher import FastSearcher

        reserved = tokenizer.reserved()
        searcher = FastSearcher(network, tokenizer.eos_id, reserved, tokenizer.blank())
        return cls(task, searcher, tokenizer, decode)

    @property
    def model(self) -> Any:
        """The PyTorch network, or the first of an ensemble. An export has none."""
        return next(iter(self.searcher.networks), None)

    def translate(
        self,
        texts: Iterable[str],
        *,
        beam: int | None = None,
        glossary: GivenGlossary = None,
        to: str | None = None,
        source: str | None = None,
        details: bool = False,
    ) -> list[str] | list[Prediction]:
        """Return one translation for each text, in order. A blank text gives an empty one.

        `glossary` is a file, or a mapping from terms to their translations. `to` and `source`
        choose among the languages of a multilingual model. With `details`, each translation is an
        object with `text`, `confidence` and `problems`, and no warning is issued.
        """
        translator = self.between(source, to) if to or source else self
        if glossary is not None:
            translator = translator.with_glossary(glossary)
        return translator._with_beam(beam).predict(texts, details=details)

    def n_best(
        self, texts: Iterable[str], n: int, *, beam: int | None = None
    ) -> list[list[Answer]]:
        """Return up to n translations of each text with their scores, best first."""
        return Predictor.n_best(self._with_beam(beam), texts, n)

    def predict_with_details(self, texts: Iterable[str], n: int = 1) -> list[Prediction]:
        """Return each text's n best translations, with the problems of the best."""
        if self._must_choose_direction:
            return self.between(None, None).predict_with_details(texts, n)
        preparer = self._preparer()
        numbered = enumerate(as_list(texts, n), start=1)
        prepared = [preparer.prepare(text, number) for number, text in numbered]
        search = SentenceSearch(
            self.searcher,
            self.tokenizer,
            replace(self.decode, beam=max(n, self.decode.beam)),
            n,
            self.max_length,
            self.target,
            self._language_prefix,
        )
        search.translate([sentence for text in prepared for sentence in text.sentences])
        return [text.restore(self.target, self.confidence_fit) for text in prepared]

    def between(self, source: str | None, target: str | None) -> Self:
        """Return the same model, set to the one of its directions that serves these languages."""
        if not source and (self.source, target or self.target) in self.directions:
            source = self._given_source
        direction, prefix = choose_direction(
            self.tokenizer, self.directions, (self.source, self.target), source, target
        )
        other = copy(self)
        other.source, other.target = direction
        other._language_prefix = prefix
        other._given_source = source
        other._has_direction = True
        return other

    def in_direction(self, direction: Direction) -> Self:
        """Return the model set to this direction, or as it is if it has no choice."""
        has_choice = self.directions or needs_a_target(self.tokenizer, self.target)
        return self.between(*direction) if has_choice else self

    def with_glossary(self, glossary: GivenGlossary) -> Self:
        """Return the same model with a file's or a mapping's terms in place of its own."""
        if isinstance(glossary, str | os.PathLike):
            direction = (self.source, self.target)
            path = os.fspath(glossary)
            if self.directions and self._has_direction:  # The terms hold for no other direction.
                glossary = {name_of(direction): self._read_glossary(path, [direction])}
            else:
                glossary = self._read_glossary(path, self.directions or [direction])
        elif not isinstance(glossary, Mapping | None):
            raise InputError("A glossary is a file, or a mapping from terms to their translations.")
        return self.using(replace(self.decode, glossary=dict(glossary) if glossary else None))

    def with_options(
        self,
        source: str | None,
        target: str | None,
        glossary: GivenGlossary,
        read_glossary: GlossaryReader,
    ) -> Self:
        """Return the model set to these languages and this glossary, and able to read others."""
        translator = copy(self)
        translator._read_glossary = read_glossary
        translator = translator.with_glossary(self.decode.glossary if glossary is None else None)
        if source or target:  # Languages that the model does not have are refused.
            translator = translator.between(source, target)
        return translator if glossary is None else translator.with_glossary(glossary)

    def on(self, device: str) -> Self:
        """Return the same model on another device."""
        moved = copy(self)
        moved.searcher = self.searcher.on(device)
        return moved

    def ensemble(self, other: "Translator") -> Self:
        """Return both models as one, which takes the mean of their probabilities."""
        both = copy(self)
        both.searcher = self.searcher.ensemble(other.searcher)
        both.confidence_fit = None  # It was fitted to the probabilities of one model.
        both.max_length = both.searcher.max_length
        if self.tokenizer.vocabulary() != other.tokenizer.vocabulary():
            raise InputError("The models of an ensemble must have the same vocabulary.")
        languages = (self.source, self.target, list(self.directions))
        if languages != (other.source, other.target, list(other.directions)):
            raise InputError("The models of an ensemble must translate in the same direction.")
        return both

    def attention(self, text: str, translation: str | None = None) -> AttentionMaps:
        """Return each layer's attention weights, for this translation or else the model's own.

        Neither text may be blank or too long, since a picture of a part would mislead.
        """
        if self._must_choose_direction:
            return self.between(None, None).attention(text, translation)
        source = self._encode_whole(text, is_target=False)
        if translation is None:
            written = self.searcher.search([source], self.decode, 1)[0][0].tokens
            translation = self.tokenizer.decode(written)  # which may have other tokens than these
            target: Tokens = np.array([*written, self.tokenizer.eos_id])
        else:
            target = self._encode_whole(translation, is_target=True)
        weights = self.searcher.attention_weights((source, target))
        names = dict(enumerate(self.tokenizer.vocabulary())) | {self.tokenizer.eos_id: END}
        source_names = [names[token] for token in source.tolist()]
        target_names = [names[token] for token in target.tolist()]
        return AttentionMaps(source_names, target_names, translation, **weights)

    def length_with_terms(self, texts: Iterable[str]) -> int:
        """Count the characters that the model has to write for these texts, were it to copy."""
        if self._must_choose_direction:
            return self.between(None, None).length_with_terms(texts)
        preparer = self._preparer()
        numbered = enumerate(texts, start=1)
        return sum(preparer.length_with_terms(text, number) for number, text in numbered)

    def glossary(self) -> Glossary:
        """Return the glossary of the model's direction, indexed.

        Unless a multilingual model is told its source, the terms of every source count.
        """
        directions = [(self.source, self.target)]
        if not self._given_source:
            directions += [other for other in self.directions if other[1] == self.target]
        names = tuple(map(name_of, directions))
        terms = self.decode.glossary
        last = _last_glossaries.get(names)
        if last is None or last[0] != terms:
            last = (deepcopy(terms), Glossary(terms_for(terms, *names)))
            _last_glossaries[names] = last
        return last[1]

    @property
    def _must_choose_direction(self) -> bool:
        """Whether this is a multilingual model that has not been set to one of its directions."""
        return bool(self.directions) and not self._has_direction

    def _with_beam(self, beam: int | None) -> Self:
        """Return the same model with this beam, if one is given."""
        if beam is None:
            return self
        if beam < 1:
            raise InputError("The beam must be at least 1.")
        return self.using(replace(self.decode, beam=beam))

    def _preparer(self) -> Preparer:
        """Return what cuts texts into sentences for this model, as it is set."""
        direction = (self.source, self.target)
        adds_token = bool(self._language_prefix)
        return Preparer(self.tokenizer, self.decode, self.glossary(), direction, adds_token)

    def _encode_whole(self, text: str, is_target: bool) -> Tokens:
        """Return the tokens of a source or a translation. Refuse one that is blank or too long."""
        noun = "translation" if is_target else "sentence"
        (tokens,) = self.tokenizer.encode([text], target=is_target)
        if len(tokens) == 1:
            raise InputError(f"The {noun} is blank.")
        if not is_target:
            tokens = np.array([*self._language_prefix, *tokens])
        if len(tokens) > self.max_length:
            raise InputError(
                f"The {noun} has {len(tokens)} tokens, but the model reads {self.max_length}."
            )
        return tokens
