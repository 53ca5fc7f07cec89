"""ingest: files in any format -> Parquet shards of pairs, each with its line number."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePosixPath

from ...data.readers import read_one_side, read_pairs
from ...data.shards import Tally, cut_into_shards, to_parquet
from ...data.source import Languages, Synthesis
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
    rows: dict[str, int] = field(default_factory=dict)  # by shard, for text of one language
    synthesis: Synthesis | None = None  # and how that gets its other side


@stage(version=1)
def ingest(run: Run, downloads: list[Download]) -> list[Text]:
    languages = run.recipe.sides
    jobs = [(_spec(each, languages), partial(_read, each, languages)) for each in downloads]
    artifacts = run.build_all(jobs, on_cluster=True)
    texts = [
        Text(
            each.input.set,
            each.name,
            each.input.weight,
            shards,
            **shards.json("report.json"),
            synthesis=each.input.synthesis,
        )
        for each, shards in zip(downloads, artifacts, strict=True)
    ]
    read = plural(sum(text.pairs for text in texts if not text.synthesis), languages.unit)
    if lines := sum(text.pairs for text in texts if text.synthesis):
        read += f" and {plural(lines, 'line')}"
    run.report(f"{read} from {plural(len(texts), 'source')}", artifacts[0])
    return texts


def _spec(download: Download, languages: Languages) -> Spec:
    return {
        "text": [file.sha256 for file in download.files],
        "names": [PurePosixPath(file.name).name for file in download.files],  # they tell the format
        "data": chosen(download.input.options) | languages._asdict(),
    } | ({"one language": True} if download.input.synthesis else {})


def _read(download: Download, languages: Languages, attempt: Attempt) -> None:
    options, rows, skipped = download.input.options, dict[str, int](), Tally()
    with ExitStack() as stack:
        files = [stack.enter_context(file.opened()) for file in download.files]
        if download.input.synthesis:
            items = read_one_side(files[0], options)
        else:
            items = read_pairs(files, options, languages)
        for number, shard in enumerate(cut_into_shards(items, skipped)):
            attempt.write(name := f"pairs/{number:05}.parquet", to_parquet(shard))
            rows[name] = len(shard)
    report = {"pairs": sum(rows.values()), "skipped": skipped.rows()}
    attempt.write_json("report.json", report | ({"rows": rows} if download.input.synthesis else {}))
