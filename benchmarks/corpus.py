"""Multi30k, tokenized once, in a form for each contender.

The toolkits read text whose words are our token numbers, so all learn from the very same tokens.
"""

import gzip
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from attnflow.data.batches import Batch
    from attnflow.data.settings import VocabSettings
    from attnflow.model.settings import TrainSettings
    from attnflow.model.vocabulary.tokenizer import Tokenizer

SPLITS = {"train": "train", "valid": "val", "test": "test_2016_flickr"}
FILES = {
    f"{split}.{language}": f"{name}.{language}.gz"
    for split, name in SPLITS.items()
    for language in ("en", "de")
}
LONGEST = 256


@dataclass(frozen=True)
class Corpus:
    """Its imports wait until they are needed, so that none adds to a toolkit's memory."""

    folder: Path

    @classmethod
    def prepare(cls, data: Path, work: Path, settings: "VocabSettings") -> Self:
        import pyarrow as pa

        from attnflow.data.shards import to_parquet
        from attnflow.data.text.normalization import tidy
        from attnflow.data.tokens import bulk_encoder, drop_too_long, pair_rows
        from attnflow.data.vocabulary import learn

        key = hashlib.sha256(repr((data, settings)).encode()).hexdigest()[:12]
        corpus = cls(work / f"corpus-{key}")
        if (shard := corpus.folder / "train.parquet").exists():
            return corpus
        corpus.folder.mkdir(exist_ok=True)
        for name, packed in FILES.items():
            lines = gzip.decompress((data / packed).read_bytes()).splitlines()
            corpus._write(name, [tidy(line.decode()) for line in lines])
        pairs = {"source": corpus.text("train.en"), "target": corpus.text("train.de")}
        count = len(pairs["source"])
        table = pa.table(pairs | {"line": list(range(count)), "part": [0] * count})
        (corpus.folder / "pieces.model").write_bytes(learn([table], settings))
        for name in FILES:
            rows = corpus.tokenizer.encode(corpus.text(name))
            corpus._write(f"{name}.words", [" ".join(map(str, row[:-1])) for row in rows])
        corpus._write("words", [str(token) for token in range(corpus.tokenizer.vocab_size)])
        rows, _ = drop_too_long(pair_rows(table, bulk_encoder(corpus.pieces)(table), LONGEST))
        shard.write_bytes(to_parquet(rows))
        return corpus

    def _write(self, name: str, lines: list[str]) -> None:
        (self.folder / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")

    def text(self, name: str) -> list[str]:
        return (self.folder / name).read_text("utf-8").splitlines()

    def words(self, name: str) -> Path:
        return self.folder / f"{name}.words"

    def word_list(self, specials: int) -> list[str]:
        """All but the first few, which no text holds. A toolkit's own words take their place."""
        return self.text("words")[specials:]

    def mean_length(self, name: str) -> float:
        """In tokens, with the end token."""
        lines = self.text(f"{name}.words")
        return sum(len(line.split()) + 1 for line in lines) / len(lines)

    @property
    def size(self) -> int:
        return len(self.text("words"))

    @property
    def pieces(self) -> bytes:
        return (self.folder / "pieces.model").read_bytes()

    @cached_property
    def tokenizer(self) -> "Tokenizer":
        from attnflow.model.vocabulary.tokenizer import load_tokenizer

        return load_tokenizer(self.pieces)

    def batches(self, settings: "TrainSettings") -> Iterator["Batch"]:
        from attnflow.data.batches import BatchPlan
        from attnflow.data.shards import from_parquet

        def read(_: int):
            return from_parquet((self.folder / "train.parquet").read_bytes())

        return BatchPlan(read, 1, settings.batch_tokens, settings.seed).batches()
