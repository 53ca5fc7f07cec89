"""ROUGE, as Google's rouge-score computes it, for text in any script."""

from importlib.metadata import version

import regex

from .base import Outputs, RatioMetric, Statistics

# In these scripts each letter counts as a word.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = rf"[{_UNSPACED}]|[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+"


class Rouge(RatioMetric):
    """The mean F-measure, times 100, of the kind of ROUGE that rouge-score knows by this key."""

    def statistics(self, outputs: Outputs) -> Statistics:
        """Return each text's F-measure against the reference that suits it best."""
        from rouge_score.rouge_scorer import RougeScorer

        scorer = RougeScorer([self.key], tokenizer=RougeTokenizer())
        counts = [
            [100 * scorer.score_multi(references, hypothesis)[self.key].fmeasure, 1]
            for hypothesis, references in outputs.lines
        ]
        reference_counts = {len(references) for _, references in outputs.lines}
        nrefs = reference_counts.pop() if len(reference_counts) == 1 else "var"
        signature = f"nrefs:{nrefs}|best:yes|stem:yes|rouge-score:{version('rouge-score')}"
        return Statistics(counts, signature)


class RougeTokenizer:
    """A tokenizer for rouge-score, whose own drops all letters but a to z, and would score 0."""

    def __init__(self) -> None:
        from rouge_score.tokenizers import DefaultTokenizer

        self.english_stems = DefaultTokenizer(use_stemmer=True).tokenize

    def tokenize(self, text: str) -> list[str]:
        """Split a text into lowercased words. A word in ASCII is stemmed as English."""
        tokens: list[str] = []
        for word in regex.findall(_WORD, text, regex.V1):
            tokens += self.english_stems(word) if word.isascii() else [word.lower()]
        return tokens
