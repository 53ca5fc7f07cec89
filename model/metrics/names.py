"""Every metric by its key, and which of a set's scores are shown first."""

from collections.abc import Container, Mapping
from typing import Any

from .base import Metric
from .comet import Comet
from .labels import Accuracy, MacroF1
from .likelihood import BitsPerByte, Loss, Perplexity, TokenAccuracy
from .rouge import Rouge
from .sacrebleu_metrics import Bleu, Chrf, MosesBleu, Ter
from .tokenizers import lowercasing_tokenizer, paper_tokenizer

__all__ = ["METRICS", "Metric"]

# Tables show the metrics in this order.
METRICS: dict[str, Metric] = {
    metric.key: metric
    for metric in (
        Bleu("bleu", "BLEU"),
        Chrf("chrf", "chrF"),
        Chrf("chrfpp", "chrF++", word_order=2),
        Ter("ter", "TER"),
        MosesBleu(
            "paper_bleu",
            "Paper's BLEU",
            tokenizer=paper_tokenizer,
            preparation="case:mixed|eff:no|tok:moses-compounds-{}",
        ),
        MosesBleu(
            "tokenized_bleu",
            "Tokenized BLEU",
            tokenizer=lowercasing_tokenizer,
            preparation="case:lc|eff:no|tok:moses-{}",
        ),
        Comet(),
        Rouge("rouge1", "ROUGE-1"),
        Rouge("rouge2", "ROUGE-2"),
        Rouge("rougeL", "ROUGE-L"),
        Accuracy("accuracy", "accuracy", decimals=4),
        MacroF1("macro_f1", "macro F1", decimals=4),
        BitsPerByte("bits_per_byte", "bits per byte", decimals=4),
        Loss("loss", "loss", decimals=4),
        Perplexity("perplexity", "perplexity"),
    )
}
# What a task's `likelihood_metrics` name. There, accuracy is that of tokens and not of labels.
LIKELIHOOD_METRICS = METRICS | {"accuracy": TokenAccuracy("accuracy", "accuracy", decimals=4)}

QUICK = ("bleu", "chrf", "chrfpp")  # what every translation is scored with
USUAL = (*QUICK, "ter")  # and where TER does not take long


def headline(scores: Container[str]) -> str:
    """Return the key of the main one among these scores, which ranks runs and picks champions."""
    return next(key for key in ("bleu", "rouge1", "bits_per_byte", "accuracy") if key in scores)


def for_one_text(scores: Container[str]) -> str:
    """Return the key of a score that means something for one text, as BLEU and accuracy do not."""
    return next(key for key in ("chrf", "rouge1", "bits_per_byte", "loss") if key in scores)


def leading(scores: Container[str]) -> list[str]:
    """Return the keys of the few scores that a small table has room for, the main one first."""
    others = [key for key in ("chrf", "rouge2", "rougeL", "macro_f1", "loss") if key in scores]
    return [headline(scores), *others]


def brief(scores: Mapping[str, Any]) -> str:
    """Format a set's main score with its title, such as "BLEU 27.3"."""
    metric = METRICS[headline(scores)]
    return f"{metric.title} {metric.written(scores[metric.key], fewer=1)}"


def with_interval(scores: Mapping[str, Any], key: str) -> str:
    """Format one of a set's scores with its 95% interval, such as "27.31 ± 0.62"."""
    written = METRICS[key].written
    return f"{written(scores.get(key, 0))} ± {written(scores.get(f'{key}_ci', 0))}"
