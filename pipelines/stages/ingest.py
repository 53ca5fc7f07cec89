"""ingest: files in any format -> Parquet shards of pairs, each with its line number."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath

from ...data.readers import read_pairs
from ...data.shards import Tally, cut_into_shards, to_parquet
from ...data.source import Languages
from ...infra.storage.artifact import Artifact, Attempt, Spec
from ..recipe.schema import chosen
from ..runs.context import Run, stage
from ..terminal import plural
from .download import Download


@dataclass(frozen=True)
class Text:
    set: str
    name: str
    weight: float
    shards: Artifact
    pairs: int
    skipped: list[dict[str, object]]


@stage(version=1)
def ingest(run: Run, downloads: list[Download]) -> list[Text]:
    languages = run.recipe.data.languages
    jobs = [(_spec(each, languages), partial(_read, each, languages)) for each in downloads]
    artifacts = run.build_all(jobs, on_cluster=True)
    texts = [
        Text(each.input.set, each.name, each.input.weight, shards, **shards.json("report.json"))
        for each, shards in zip(downloads, artifacts, strict=True)
    ]
    pairs = sum(text.pairs for text in texts)
    run.report(f"{plural(pairs, 'pair')} from {plural(len(texts), 'source')}", artifacts[0])
    return texts


def _spec(download: Download, languages: Languages) -> Spec:
    return {
        "text": [file.sha256 for file in download.files],
        "names": [PurePosixPath(file.name).name for file in download.files],  # they tell the format
        "data": chosen(download.input.options) | languages._asdict(),
    }


def _read(download: Download, languages: Languages, attempt: Attempt) -> None:
    pairs, skipped = 0, Tally()
    with ExitStack() as stack:
        files = [stack.enter_context(file.opened()) for file in download.files]
        items = read_pairs(files, download.input.options, languages)
        for number, shard in enumerate(cut_into_shards(items, skipped)):
            attempt.write(f"pairs/{number:05}.parquet", to_parquet(shard))
            pairs += len(shard)
    attempt.write_json("report.json", {"pairs": pairs, "skipped": skipped.rows()})
