"""Learning the joint vocabulary, and applying it to a shard."""

import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from .. import InputError
from .readers import Pair
from .settings import VocabSettings
from .shards import Tally, sides
from .source import DOCUMENTS, LABELS, Roles

Row = tuple[Sized, ...]
FIXED_PIECES = 256 + 3  # the bytes, and the unknown, start and end tokens
LEAST_COVERAGE = 0.98  # SentencePiece accepts no less
_PART = re.compile(r".{1,300}[^ \n]{0,100}")


def learn(shards: Iterable[pa.Table], settings: VocabSettings, roles: Roles | None = None) -> bytes:
    """A SentencePiece model that gives any text back unchanged: what it lacks, it spells in bytes.

    Training shards are in hash order, so their first pairs are a fair and repeatable sample.
    """
    sample, model = _sample(shards, settings.sample_pairs, roles), io.BytesIO()
    # A space before each text makes its first word like any other, but is not in a document.
    as_it_is: dict[str, Any] = {}  # only where needed, as whatever is given is in the model's bytes
    if roles == DOCUMENTS or settings.type == "char":
        as_it_is["add_dummy_prefix"] = False
    if roles == DOCUMENTS:
        as_it_is["allow_whitespace_only_pieces"] = True  # for indentation
    try:
        SentencePieceTrainer.train(
            sentence_iterator=iter(sample),
            model_writer=model,
            model_type=settings.type,
            vocab_size=settings.size,
            hard_vocab_limit=False,
            character_coverage=_coverage(sample, settings.size),
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            max_sentence_length=1 << 16,
            num_threads=4,  # fixed, because a unigram model depends on it
            minloglevel=2,
            **as_it_is,
        )
    except RuntimeError as error:
        if needed := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
            raise InputError(
                f"vocab.size is {settings.size}, but this text's characters alone take "
                f"{needed[1]} pieces. Raise it to {2 * int(needed[1])} or more."
            ) from None
        raise
    return model.getvalue()


def _sample(shards: Iterable[pa.Table], pairs: int, roles: Roles | None) -> list[str]:
    sample: list[str] = []
    for shard in shards:
        sources, targets = sides(shard.slice(0, pairs - len(sample) // 2))
        texts = sources if roles in (DOCUMENTS, LABELS) else sources + targets
        # SentencePiece skips a long text, so it gets lines of a sentence's size.
        sample += [part for text in texts for part in _PART.findall(text)] if roles else texts
        if len(sample) >= 2 * pairs:
            break
    return sample[: 2 * pairs]


def _coverage(sample: list[str], size: int) -> float:
    """Give every character a piece, unless they would take over half: Chinese has thousands."""
    counts: Counter[str] = Counter()
    for text in sample[:: max(1, len(sample) // 100_000)]:
        counts.update(text)
    common = counts.most_common((size - FIXED_PIECES) // 2)
    covered = sum(count for _, count in common) / counts.total()
    # A large corpus is only sampled here, and its long tail of stray characters is best as bytes.
    return max(LEAST_COVERAGE, min(covered, 1.0 if len(sample) < 200_000 else 0.99999))


def read_model(path: str) -> bytes:
    """A SentencePiece model of the user's own."""
    try:
        model = Path(path).read_bytes()
        has_end = bool(model) and SentencePieceProcessor(model_proto=model).eos_id() >= 0
    except OSError as error:
        raise InputError(f"vocab.model: {path}: {error.strerror}.") from None
    except RuntimeError:
        raise InputError(f"vocab.model: {path} is not a SentencePiece model.") from None
    if not has_end:
        raise InputError(f"vocab.model: {path} has no end-of-sentence piece (eos_id).")
    return model


def size_of(model: bytes) -> int:
    return len(SentencePieceProcessor(model_proto=model))


@dataclass(frozen=True)
class Tokenized:
    rows: pa.Table  # source, target, their lengths, part
    tally: Tally
    histograms: np.ndarray  # (2, max_length + 1): how many sources and targets have each length
    tokens: int = 0  # where the histograms do not tell


def tokenize(shard: pa.Table, model: bytes, max_length: int) -> Tokenized:
    """Turn each side into tokens, closed by the end token, and drop the pairs that do not fit."""
    pieces = SentencePieceProcessor(model_proto=model, add_eos=True, num_threads=1)
    return keep_fitting(shard, [pieces.encode(side) for side in sides(shard)], max_length)


def keep_fitting(shard: pa.Table, encoded: Iterable[Sized], max_length: int) -> Tokenized:
    """The same, for sides that are tokens already."""
    tokens = [pa.array(side, pa.list_(pa.int32())) for side in encoded]
    lengths = [side.value_lengths().to_numpy() for side in tokens]
    fits = np.maximum(*lengths) <= max_length
    tally = Tally()
    for row in shard.filter(~fits).to_pylist():
        tally.add(row["part"], "too_many_tokens", Pair(row["source"], row["target"], row["line"]))
    names = ["source", "target", "source_length", "target_length", "part"]
    rows = pa.table([*tokens, *lengths, shard["part"]], names=names).filter(fits)
    histograms = [np.bincount(side[fits], minlength=max_length + 1) for side in lengths]
    return Tokenized(rows, tally, np.stack(histograms))


def in_rows(
    shard: pa.Table, rows_of: Callable[[str, str], Sequence[Row]], longest: int
) -> Tokenized:
    """For a task that makes any number of rows of a text, with one side or two, and drops none.

    The last bar of a histogram counts all rows that are at least so long.
    """
    made = list(map(rows_of, *sides(shard)))
    columns = zip(*(row for rows in made for row in rows), strict=True)
    tokens = [pa.array(side, pa.list_(pa.int32())) for side in columns]
    parts = np.repeat(shard["part"].to_numpy(), list(map(len, made)))
    lengths = [side.value_lengths().to_numpy() for side in tokens]
    histograms = [np.bincount(side.clip(max=longest), minlength=longest + 1) for side in lengths]
    table = pa.table([*tokens, parts], names=[*["source", "target"][: len(tokens)], "part"])
    return Tokenized(table, Tally(), np.stack(histograms), int(np.sum(lengths)))
