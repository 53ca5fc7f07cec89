"""BLEU, chrF and TER, as sacreBLEU computes them.

sacreBLEU's own significance tests take a metric apart through the same two private methods.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sacrebleu.metrics.base import Metric as Scorer
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF
from sacrebleu.metrics.ter import TER

from ...data.text.languages import base_language
from .base import CountArray, Counts, Draws, Metric, Outputs, Statistics
from .references import as_streams
from .tokenizers import Tokenize, scored_language, tokenizer_for


class SacreBleuMetric(Metric):
    """A metric of sacreBLEU's, whose score is a formula over the sums of the sentences' counts."""

    @abstractmethod
    def scorer(self, language: str | None = None) -> Scorer:
        """Return sacreBLEU's object for this metric. The language matters only to counting."""

    def statistics(self, outputs: Outputs) -> Statistics:
        """Return sacreBLEU's counts for each sentence, and its signature."""
        lines = outputs.lines
        return self._count(lines, scored_language(outputs.references, outputs.language))

    def score(self, counts: Counts | CountArray) -> float:
        """Return the corpus-level score of the sentences that have these counts."""
        totals = [sum(column) for column in zip(*counts, strict=True)]
        return float(self.scorer()._compute_score_from_stats(totals).score)

    def sentence_scores(self, counts: Counts) -> list[float]:
        """Return the score that each sentence would have as a corpus of its own."""
        score_of = self.scorer()._compute_score_from_stats
        return [float(score_of(row).score) for row in counts]

    def resampled_scores(self, counts: CountArray, draws: Draws) -> NDArray[np.floating]:
        """Return the score of each resample, summed in single precision as sacreBLEU does."""
        score_of = self.scorer()._compute_score_from_stats
        rounded = counts.astype(np.float32)
        return np.array([score_of(rounded[drawn].sum(0)).score for drawn in draws])

    def _count(self, lines: Sequence[tuple[str, list[str]]], language: str | None) -> Statistics:
        """Have sacreBLEU count each hypothesis against its references."""
        scorer = self.scorer(language)
        hypotheses = [hypothesis for hypothesis, _ in lines]
        # sacreBLEU's annotation lacks the None that it documents for a missing reference.
        streams: Any = as_streams([references for _, references in lines])
        counts = scorer._extract_corpus_statistics(hypotheses, streams)
        return Statistics(counts, str(scorer.get_signature()))


class Bleu(SacreBleuMetric):
    """BLEU on plain text, with the tokenizer that suits the language."""

    def scorer(self, language: str | None = None) -> Scorer:
        """Return sacreBLEU's BLEU with this language's tokenizer."""
        return BLEU(tokenize=tokenizer_for(language), force=True)


@dataclass(frozen=True, kw_only=True)
class MosesBleu(SacreBleuMetric):
    """Unsmoothed BLEU on Moses tokens, as papers took it before sacreBLEU."""

    tokenizer: Callable[[str], Tokenize]  # from a language
    preparation: str  # for the signature, with a place for the language

    def scorer(self, language: str | None = None) -> Scorer:
        """Return sacreBLEU's BLEU for text that is already tokenized."""
        return BLEU(tokenize="none", smooth_method="none", force=True)

    def statistics(self, outputs: Outputs) -> Statistics:
        """Tokenize both sides and count n-grams. The signature names that tokenization."""
        tokenize = self.tokenizer(outputs.language or "")
        lines = [
            (tokenize(hypothesis), list(map(tokenize, references)))
            for hypothesis, references in outputs.lines
        ]
        counts, signature = self._count(lines, outputs.language)
        preparation = self.preparation.format(base_language(outputs.language))
        return Statistics(counts, signature.replace("case:mixed|eff:no|tok:none", preparation))


@dataclass(frozen=True, kw_only=True)
class Chrf(SacreBleuMetric):
    """The F-score of character n-grams. With word n-grams up to 2, that is chrF++."""

    word_order: int = 0

    def scorer(self, language: str | None = None) -> Scorer:
        """Return sacreBLEU's chrF, which is the same for every language."""
        return CHRF(word_order=self.word_order)


class Ter(SacreBleuMetric):
    """The translation edit rate: the edits that make a reference, for each 100 of its words."""

    higher_is_better = False

    def scorer(self, language: str | None = None) -> Scorer:
        """Return sacreBLEU's TER, which counts characters in Chinese and Japanese."""
        by_characters = ter_splits_characters(language)
        return TER(normalized=by_characters, asian_support=by_characters)


def ter_splits_characters(language: str | None) -> bool:
    """Return whether TER counts this language's characters, since a sentence has no spaces."""
    return base_language(language) in ("zh", "ja")
