"""Every metric by its key, and which of a set's scores are shown first."""

import re
from collections.abc import Container, Mapping
from typing import Any

from .base import Metric
from .comet import Comet
from .labels import Accuracy, MacroF1
from .likelihood import BitsPerByte, Loss, Perplexity, TokenAccuracy
from .rouge import Rouge
from .sacrebleu_metrics import Bleu, Chrf, MosesBleu, Ter
from .text_checks import TITLES as CHECKS
from .tokenizers import lowercasing_tokenizer, paper_tokenizer
from .user_metric import UserMetric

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

MAIN = "main_metric"  # where a set's scores hold the key of the metric that a recipe has chosen
# A set's scores hold other figures under these keys, so no metric of a user's may have one.
TAKEN_KEYS = {
    *METRICS,
    *CHECKS,
    *(MAIN, "signature", "leaks", "confusion", "directions", "near_copies", "novel", "lookup"),
    *("run", "changed", "changed_most"),
}
DERIVED_KEY = re.compile(r"parent_.*|.*_(mean|ci|p|signature|leaks)")


def check_user_key(key: str) -> None:
    """Raise ValueError unless a metric of the user's may have this key."""
    if not re.fullmatch(r"[A-Za-z]\w{0,49}", key, re.ASCII):
        raise ValueError(f"{key!r} must be a letter and up to 49 letters, digits or underscores")
    if key.lower() in TAKEN_KEYS or DERIVED_KEY.fullmatch(key):
        raise ValueError(f"{key} is the name of one of attnflow's own figures; choose another")


def metric_for(key: str) -> Metric:
    """Return the metric whose stored scores have this key: a built-in one, or else a user's."""
    return METRICS.get(key) or UserMetric(key, key)


def metrics_in(scores: Mapping[str, Any]) -> dict[str, Metric]:
    """Return the metrics of a set's scores by key: the built-in ones, and then the user's."""
    built_in = [key for key in METRICS if key in scores]
    signed = [key for key in scores if f"{key}_signature" in scores]
    return {key: metric_for(key) for key in (*built_in, *signed)}


def main_key(scores: Mapping[str, Any]) -> str:
    """Return the key of the score that ranks runs and picks champions: `registry.metric` if set."""
    return str(scores.get(MAIN) or headline(scores))


def headline(scores: Container[str]) -> str:
    """Return the key of the task's usual score among these, such as BLEU for translation."""
    return next(key for key in ("bleu", "rouge1", "bits_per_byte", "accuracy") if key in scores)


def for_one_text(scores: Container[str]) -> str:
    """Return the key of a score that means something for one text, as BLEU and accuracy do not."""
    return next(key for key in ("chrf", "rouge1", "bits_per_byte", "loss") if key in scores)


def leading(scores: Mapping[str, Any]) -> list[str]:
    """Return the keys of the few scores that a small table has room for, the main one first."""
    others = [key for key in ("chrf", "rouge2", "rougeL", "macro_f1", "loss") if key in scores]
    return list(dict.fromkeys([main_key(scores), headline(scores), *others]))


def brief(scores: Mapping[str, Any]) -> str:
    """Format a set's main score with its title, such as "BLEU 27.3"."""
    metric = metric_for(main_key(scores))
    return f"{metric.title} {metric.written(scores[metric.key], fewer=1)}"


def with_interval(scores: Mapping[str, Any], key: str) -> str:
    """Format one of a set's scores with its 95% interval, such as "27.31 ± 0.62"."""
    written = metric_for(key).written
    return f"{written(scores.get(key, 0))} ± {written(scores.get(f'{key}_ci', 0))}"
