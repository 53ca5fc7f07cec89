"""ingest: files in any format -> Parquet shards of pairs, each with its line number."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePosixPath

from ...data.readers import revision
from ...data.source import Languages, Synthesis
from ...infra.storage.artifact import Artifact, Spec
from ..context.stage import current_context, stage
from ..passes.reading import Download, write_shards
from ..recipe.schema import non_default
from ..terminal import plural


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
    warning: str | None = None


@stage(version=1)
def ingest(downloads: list[Download], sides: Languages) -> list[Text]:
    context = current_context()
    jobs = [(_spec(each, sides), partial(write_shards, each, sides)) for each in downloads]
    artifacts = context.build_on_cluster(jobs)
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
    for text in (text for text in texts if text.warning):
        context.log.warn(f"{text.name}: {text.warning}")
    read = plural(sum(text.pairs for text in texts if not text.synthesis), sides.unit)
    if lines := sum(text.pairs for text in texts if text.synthesis):
        read += f" and {plural(lines, 'line')}"
    context.log.report(f"{read} from {plural(len(texts), 'source')}", artifacts[0])
    return texts


def _spec(download: Download, languages: Languages) -> Spec:
    names, options = [file.name for file in download.files], download.input.options
    spec: Spec = {
        "text": [file.sha256 for file in download.files],
        "names": [PurePosixPath(name).name for name in names],  # they tell the format
        "data": non_default(options) | languages._asdict(),
    }
    if download.input.synthesis:
        return {**spec, "one language": True}
    readers = revision(names, options, languages)
    return {**spec, "readers": readers} if readers > 1 else spec
