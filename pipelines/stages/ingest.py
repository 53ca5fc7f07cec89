"""ingest: files in any format -> Parquet shards of pairs, each with its line number."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import PurePosixPath

from ... import InputError
from ...data.readers import revision
from ...data.shards import sides as sides_of
from ...data.source import Languages, Synthesis
from ...infra.storage.artifact import Artifact, Spec
from ..console.terminal import plural
from ..dataset_operations.reading import Download, read_shard, write_shards, write_shards_if_any
from ..recipe.schema import non_default
from ..runner.stage import current_context, stage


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
    refusal: str | None = None  # why the file gave nothing in these languages
    direction: Languages | None = None  # in a multilingual recipe
    swapped: bool = False  # whether its shards hold the reverse


@stage(version=1)
def ingest(downloads: list[Download], directions: list[Languages]) -> list[Text]:
    """A text for each download and each of its directions."""
    context = current_context()
    sides, several = directions[0], len(directions) > 1
    pairs = [each.input.languages or sides for each in downloads]
    write = write_shards_if_any if several else write_shards
    jobs = [
        (_spec(each, pair) | ({"optional": True} if several else {}), partial(write, each, pair))
        for each, pair in zip(downloads, pairs, strict=True)
    ]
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
    if several:
        _check_languages(downloads, texts)
    return [
        replace(
            text,
            name=f"{text.name} ({each.name})" if several else text.name,
            direction=each if several else None,
            swapped=each != pair,
        )
        for text, pair in zip(texts, pairs, strict=True)
        for each in directions
        if each in (pair, pair.swapped) and (text.pairs or not several)
    ]


def _check_languages(downloads: list[Download], texts: list[Text]) -> None:
    """A file must hold some direction, and must tell its languages if it is read for several."""
    readings = defaultdict(list)
    for download, text in zip(downloads, texts, strict=True):
        readings[text.set, download.input.entry, text.name].append(text)
    for same in readings.values():
        if not (read := [text for text in same if text.pairs]):
            raise InputError(same[0].refusal or f"{same[0].name}: it has no pair of any direction.")
        if len(read) > 1 and len(set(map(_first_texts, read))) < len(read):
            raise InputError(
                f"{same[0].name}:1: it does not say which languages it holds. Name them in its "
                "header, or set the source's `languages`, such as [en, de]."
            )


def _first_texts(text: Text) -> frozenset[int]:
    """The same for the same two sides, whichever of them is the source."""
    shard = read_shard(text.shards, text.shards.names("pairs/")[0])
    return frozenset(hash(tuple(side)) for side in sides_of(shard))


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
