"""What the predictors of the tasks other than translation share: a network, and its input."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ... import InputError
from ...data.text.normalization import tidy
from ..attention_maps import END, AttentionMaps
from ..prediction import LONG_INPUT, Answer, Prediction, Problem, mean_token_probability, warn_of
from ..predictor import Predictor, as_list, unknown_character_problems
from ..settings import DecodeSettings
from ..tokens import Example, Tokens
from ..vocabulary.tokenizer import Tokenizer
from .base import Task

if TYPE_CHECKING:
    from torch import Tensor

    from ..network.base import Network

MASK = "<mask>"


class EncodedText(NamedTuple):
    """A text as a network's input, with what was lost on the way."""

    tokens: Tokens
    problems: list[Problem]


class Ranking(NamedTuple):
    """A text's answers, best first, and the model's probability of the best."""

    answers: list[Answer]
    probability: float


class NetworkPredictor(Predictor):
    """A predictor that gives each text whole to one network."""

    def __init__(
        self, task: Task, model: "Network", tokenizer: Tokenizer, decode: DecodeSettings
    ) -> None:
        super().__init__(task, tokenizer, decode, model.settings.max_length)
        self.model = model
        self.reserved = self._reserved_tokens()

    def predict_with_details(self, texts: Iterable[str], n: int = 1) -> list[Prediction]:
        """Return each text's n best answers and its problems. A blank text gets an empty answer."""
        texts = as_list(texts, n)
        encoded = {
            index: self._encode(text) for index, text in enumerate(texts) if self._is_asked(text)
        }
        rankings = self._rank([text.tokens for text in encoded.values()], n)
        predictions = [Prediction.of([Answer("", 0.0)], 1.0, []) for _ in texts]
        for (index, text), ranking in zip(encoded.items(), rankings, strict=True):
            predictions[index] = Prediction.of(ranking.answers, ranking.probability, text.problems)
        return predictions

    def attention(self, text: str, answer: str | None = None, /) -> AttentionMaps:
        """Return each layer's weights as (heads, queries, keys), for this answer or its own."""
        from ..network.attention_hooks import attention_weights

        if not tidy(text):
            raise InputError("The text is blank.")
        example, answer = self._attention_example(text, answer)
        warn_of([self._encode(text).problems])
        weights = attention_weights(self.model, self.task.inputs(self.model, [example]))
        names = self._token_names()
        source = example[0].tolist() if "encoder" in self.task.stacks else []
        target = example[1].tolist() if "decoder" in self.task.stacks else []
        source_names = [names[token] for token in source]
        target_names = [names[token] for token in target]
        return AttentionMaps(source_names, target_names, answer, **weights)

    def logits(self, examples: Sequence[Example]) -> Iterator["Tensor"]:
        """Yield each example's logits, with a row for each of its predictions."""
        from ..search.networks import logits_by_example

        return logits_by_example(self.model, examples, self.task.collate, self.max_length)

    @abstractmethod
    def _rank(self, texts: list[Tokens], n: int) -> list[Ranking]:
        """Return up to n answers for each encoded text."""

    @abstractmethod
    def _attention_example(self, text: str, answer: str | None) -> tuple[Example, str]:
        """Return the example whose attention is drawn, and its answer as text."""

    def _is_asked(self, text: str) -> bool:
        """Whether a text goes to the network, which a blank one does not."""
        return bool(tidy(text))

    def _encode(self, text: str) -> EncodedText:
        """Return a text's tokens, cut to as many as the network reads."""
        problems = unknown_character_problems(self.tokenizer, tidy(text))
        (tokens,) = self.tokenizer.encode([text])
        if len(tokens) > self.max_length:
            message = f"{len(tokens)} tokens, but the model reads only the first {self.max_length}"
            problems.append(Problem(LONG_INPUT, message))
            tokens = np.append(tokens[: self.max_length - 1], self.tokenizer.eos_id)
        return EncodedText(tokens, problems)

    def _reserved_tokens(self) -> list[int]:
        """Return the tokens that no answer holds."""
        return self.tokenizer.reserved()

    def _token_names(self) -> dict[int, str]:
        """Return what a picture of attention calls each token."""
        return dict(enumerate(self.tokenizer.vocabulary())) | {self.tokenizer.eos_id: END}


class Seq2SeqPredictor(NetworkPredictor):
    """An encoder-decoder, which searches for its answer."""

    def __init__(
        self, task: Task, model: "Network", tokenizer: Tokenizer, decode: DecodeSettings
    ) -> None:
        from ..search.fast.searcher import FastSearcher

        super().__init__(task, model, tokenizer, decode)
        self.searcher = FastSearcher(model, tokenizer.eos_id, self.reserved, tokenizer.blank())

    def _rank(self, texts: list[Tokens], n: int) -> list[Ranking]:
        """Return the n best hypotheses of a search for each encoded text, as text."""
        decode = replace(self.decode, beam=max(n, self.decode.beam))
        rankings = []
        for source, hypotheses in zip(texts, self.searcher.search(texts, decode, n), strict=True):
            answers = [
                Answer(self._detokenize(source, hypothesis.tokens), hypothesis.score)
                for hypothesis in hypotheses
            ]
            rankings.append(Ranking(answers, mean_token_probability(hypotheses[0], decode)))
        return rankings

    def _attention_example(self, text: str, answer: str | None) -> tuple[Example, str]:
        """Return the text with the given answer, or with the tokens that the search writes."""
        source = self._encode(text).tokens
        if answer is not None:
            (target,) = self.tokenizer.encode([answer], self.max_length, target=True)
            return (source, target), answer
        # The tokens are kept, since their text may be encoded as others.
        written = self.searcher.search([source], self.decode, 1)[0][0].tokens
        target = np.array([*written, self.tokenizer.eos_id])
        return (source, target), self._detokenize(source, written)

    def _detokenize(self, source: Tokens, written: list[int]) -> str:
        """Return the answer that the written tokens make for this source."""
        return self.tokenizer.decode(written)
