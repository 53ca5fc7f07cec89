"""Learning the joint vocabulary."""

import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from .. import InputError
from .settings import VocabSettings
from .shards import sides
from .source import DOCUMENTS, LABELS, Roles

FIXED_PIECES = 256 + 3  # the bytes, and the unknown, start and end tokens
LEAST_COVERAGE = 0.98  # SentencePiece accepts no less
_ROUND_TRIP_TEXT = "a\n  \U0001f9a4"
_SENTENCE_SIZED_PART = re.compile(r".{1,300}[^ \n]{0,100}")


def learn(
    shards: Iterable[pa.Table],
    settings: VocabSettings,
    roles: Roles | None = None,
    targets: Sequence[str] = (),
) -> bytes:
    """Train a SentencePiece model on the first pairs of the shards, and return its bytes.

    The model gives any text back unchanged: what it lacks, it spells in bytes. Training shards are
    in hash order, so their first pairs are a fair and repeatable sample. Each of the `targets` gets
    a token such as >>de<<, which no text gives.
    """
    sample = _sample_texts(shards, settings.sample_pairs, roles)
    model = io.BytesIO()
    # An option is given only where it is needed, since whatever is given is in the model's bytes.
    options: dict[str, Any] = {}
    # A space before each text makes its first word like any other, but is not in a document.
    if roles == DOCUMENTS or settings.type == "char":
        options["add_dummy_prefix"] = False
    if roles == DOCUMENTS:
        options["allow_whitespace_only_pieces"] = True  # for indentation
    if targets:
        options["control_symbols"] = [f">>{code}<<" for code in targets]
    try:
        SentencePieceTrainer.train(
            sentence_iterator=_handed_over(sample),
            model_writer=model,
            model_type=settings.type,
            vocab_size=settings.size,
            hard_vocab_limit=False,
            character_coverage=_character_coverage(sample, settings.size),
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            max_sentence_length=1 << 16,
            num_threads=4,  # fixed, because a unigram model depends on it
            minloglevel=2,
            **options,
        )
    except RuntimeError as error:
        if needed := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
            raise InputError(
                f"vocab.size is {settings.size}, but this text's characters alone take "
                f"{needed[1]} pieces. Raise it to {2 * int(needed[1])} or more."
            ) from None
        raise
    return model.getvalue()


def _sample_texts(shards: Iterable[pa.Table], pairs: int, roles: Roles | None) -> list[str]:
    """Return the texts to learn a vocabulary from: up to 2 * `pairs`, from the first shards."""
    sample: list[str] = []
    for shard in shards:
        sources, targets = sides(shard.slice(0, pairs - len(sample) // 2))
        texts = sources if roles in (DOCUMENTS, LABELS) else sources + targets
        if roles:
            # SentencePiece skips a long text, so it gets lines of a sentence's size.
            for text in texts:
                sample += _SENTENCE_SIZED_PART.findall(text)
        else:
            sample += texts
        if len(sample) >= 2 * pairs:
            break
    return sample[: 2 * pairs]


def _handed_over(sample: list[str]) -> Iterator[str]:
    """Yield the texts in order while emptying the list, since SentencePiece copies each."""
    sample.reverse()
    while sample:
        yield sample.pop()


def _character_coverage(sample: list[str], size: int) -> float:
    """Return SentencePiece's `character_coverage` for a sample and a vocabulary of this size.

    Every character gets a piece, unless they would take over half of them: Chinese has thousands.
    """
    counts: Counter[str] = Counter()
    stride = max(1, len(sample) // 100_000)
    for text in sample[::stride]:
        counts.update(text)
    common = counts.most_common((size - FIXED_PIECES) // 2)
    covered = sum(count for _, count in common) / counts.total()
    # A large corpus is only sampled here, and its long tail of stray characters is best as bytes.
    most_coverage = 1.0 if len(sample) < 200_000 else 0.99999
    return max(LEAST_COVERAGE, min(covered, most_coverage))


def read_model(path: str, *, lossless: bool = False) -> bytes:
    """Read and check the user's own SentencePiece model, and return its bytes.

    It must be `lossless` where the unknown piece serves as a mask, or a score counts bytes.
    """
    try:
        model = Path(path).read_bytes()
        pieces = SentencePieceProcessor(model_proto=model) if model else None
    except OSError as error:
        raise InputError(f"vocab.model: {path}: {error.strerror}.") from None
    except RuntimeError:
        raise InputError(f"vocab.model: {path} is not a SentencePiece model.") from None
    if pieces is None or pieces.eos_id() < 0:
        raise InputError(f"vocab.model: {path} has no end-of-sentence piece (eos_id).")
    if lossless and pieces.decode(pieces.encode(_ROUND_TRIP_TEXT)) != _ROUND_TRIP_TEXT:
        raise InputError(
            f"vocab.model: {path} loses spaces or rare characters, and this task needs them all. "
            "Leave vocab.model out, or train it with byte_fallback, the identity normalization "
            "and remove_extra_whitespaces off."
        )
    return model


def size_of(model: bytes) -> int:
    """Return the number of pieces in a serialized SentencePiece model."""
    return len(SentencePieceProcessor(model_proto=model))
