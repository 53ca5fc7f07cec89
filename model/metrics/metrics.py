"""sacreBLEU's metrics, taken apart into counts for each sentence and a formula over their sums.

Counting is slow, above all for TER, and is done once. A score, its interval and a paired test are
then all sums of the same counts. sacreBLEU's own tests do it through the same two methods.
"""

from collections.abc import Sequence
from typing import Any

from sacrebleu.metrics.base import Metric
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF
from sacrebleu.metrics.ter import TER

from ... import InputError
from ...data.text.languages import base_language
from . import formulas
from .references import as_streams, by_line, composed_alike
from .tokenizers import lowercasing_tokenizer, paper_tokenizer, scored_language, tokenizer_for

Texts = Sequence[str]
Counts = list[list[float]]  # a row for each sentence

QUICK = ("bleu", "chrf", "chrfpp")
USUAL = (*QUICK, "ter")
ON_MOSES_TOKENS = {
    "paper_bleu": (paper_tokenizer, "case:mixed|eff:no|tok:moses-compounds-{}"),
    "tokenized_bleu": (lowercasing_tokenizer, "case:lc|eff:no|tok:moses-{}"),
}


def count(
    key: str, hypotheses: Texts, references: Sequence[Texts], language: str | None
) -> tuple[Counts, str]:
    """Each sentence's counts for a metric, and the metric's signature."""
    # Given references nested the wrong way round, sacreBLEU scores one sentence and says nothing.
    if any(isinstance(each, str) or len(each) != len(hypotheses) for each in references):
        raise InputError(f"Each reference must be a list of {len(hypotheses)} sentences.")
    lines = [
        composed_alike([text, *row])
        for text, row in zip(hypotheses, by_line(references), strict=True)
    ]
    hypotheses = [line[0] for line in lines]
    rows = [line[1:] for line in lines]
    if key in formulas.FORMULAS:
        return formulas.count(key, hypotheses, rows)
    metric = _metric(key, scored_language(references, language))
    preparation = None
    if key in ON_MOSES_TOKENS:
        tokenizer, preparation = ON_MOSES_TOKENS[key]
        split = tokenizer(language or "")
        hypotheses = [split(text) for text in hypotheses]
        rows = [[split(text) for text in row] for row in rows]
    streams: Any = as_streams(rows)  # sacreBLEU's annotation lacks the None that it documents
    counts = metric._extract_corpus_statistics(hypotheses, streams)
    signature = str(metric.get_signature())
    if preparation:
        ours = preparation.format(base_language(language))
        signature = signature.replace("case:mixed|eff:no|tok:none", ours)
    return counts, signature


def scores_of(key: str, totals: Any) -> list[Any]:
    """The score of each row of summed counts."""
    metric = _metric(key, None)
    return [metric._compute_score_from_stats(row).score for row in totals]


def ter_splits_characters(language: str | None) -> bool:
    """Or else each sentence would be one word."""
    return base_language(language) in ("zh", "ja")


def _metric(key: str, language: str | None) -> Metric:
    if key == "bleu":
        return BLEU(tokenize=tokenizer_for(language), force=True)
    if key in ON_MOSES_TOKENS:
        return BLEU(tokenize="none", smooth_method="none", force=True)
    if key == "ter":
        unspaced = ter_splits_characters(language)
        return TER(normalized=unspaced, asian_support=unspaced)
    return CHRF(word_order={"chrf": 0, "chrfpp": 2}[key])
