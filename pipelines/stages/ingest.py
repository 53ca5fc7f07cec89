"""ingest: files in any format -> Parquet shards of pairs, each with its line number."""

from collections import defaultdict
from collections.abc import Iterator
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
from ..runner.report import Report, StageResult
from ..runner.stage import stage
from ..runner.workspace import Workspace


@dataclass(frozen=True)
class Text:
    """What was read from one file, or pair of files, for one set in one direction."""

    set: str
    name: str
    weight: float
    shards: Artifact
    pairs: int
    skipped: list[dict[str, object]]
    rows: dict[str, int] = field(default_factory=dict)  # by shard, for text of one language
    synthesis: Synthesis | None = None  # how text of one language gets its other side
    mended: int = 0  # pairs whose text was garbled
    warning: str | None = None
    refusal: str | None = None  # why the file gave nothing in these languages
    direction: Languages | None = None  # in a multilingual recipe
    swapped: bool = False  # whether its shards hold the reverse direction
    held_out: bool = True  # whether sets may be split off from it
    steps: tuple[str, ...] = ()  # of the user's, for this text alone


@stage(version=6)
def ingest(
    workspace: Workspace, downloads: list[Download], directions: list[Languages]
) -> StageResult[list[Text]]:
    """Read each download into shards, and return a text for each direction that it serves."""
    is_multilingual = len(directions) > 1
    languages = [download.input.languages or directions[0] for download in downloads]
    write = write_shards_if_any if is_multilingual else write_shards
    jobs = [
        (_spec(download, pair, optional=is_multilingual), partial(write, download, pair))
        for download, pair in zip(downloads, languages, strict=True)
    ]
    artifacts = workspace.build_on_cluster(jobs)
    texts = list(map(_text_of, downloads, artifacts))
    for text in texts:
        if text.warning:  # It is shown at once, since it may explain a refusal below.
            workspace.live.warn(f"{text.name}: {text.warning}")
    report = Report(_summarize(texts, directions[0].unit), str(artifacts[0].folder))

    if is_multilingual:
        _check_languages(downloads, texts)
    directed: list[Text] = []
    for text, pair in zip(texts, languages, strict=True):
        directed.extend(_in_each_direction(text, pair, directions))
    return StageResult(directed, report)


def _spec(download: Download, languages: Languages, *, optional: bool) -> Spec:
    """Return the cache key for reading a download. An `optional` one may hold no pair."""
    names = [file.name for file in download.files]
    options = download.input.options
    spec: Spec = {
        "text": [file.sha256 for file in download.files],
        "names": [PurePosixPath(name).name for name in names],  # They tell the format.
        "data": non_default(options) | languages._asdict(),
    }
    if optional:
        spec["optional"] = True
    if download.input.synthesis:
        spec["one language"] = True
        return spec
    readers = revision(names, options, languages)
    if readers > 1:
        spec["readers"] = readers
    return spec


def _text_of(download: Download, shards: Artifact) -> Text:
    """Return the text that a download was read into, with the counts stored beside its shards."""
    source = download.input
    counts = shards.json("report.json")
    return Text(
        source.set,
        download.name,
        source.weight,
        shards,
        synthesis=source.synthesis,
        held_out=source.held_out and not source.synthesis,
        steps=source.steps,
        **counts,
    )


def _summarize(texts: list[Text], unit: str) -> str:
    """Return the stage's summary, such as "2,000 pairs and 50 lines from 3 sources"."""
    amount = plural(sum(text.pairs for text in texts if not text.synthesis), unit)
    if monolingual_lines := sum(text.pairs for text in texts if text.synthesis):
        amount += f" and {plural(monolingual_lines, 'line')}"
    summary = f"{amount} from {plural(len(texts), 'source')}"
    mended = sum(text.mended for text in texts)
    return f"{summary}; garbled text mended in {mended:,}" if mended else summary


def _in_each_direction(
    text: Text, read_as: Languages, directions: list[Languages]
) -> Iterator[Text]:
    """Yield the text once for each of the recipe's directions that is `read_as` or its reverse."""
    for direction in directions:
        if direction not in (read_as, read_as.swapped):
            continue
        swapped = direction != read_as
        if len(directions) == 1:
            yield replace(text, swapped=swapped)
        elif text.pairs:
            name = f"{text.name} ({direction.name})"
            yield replace(text, name=name, direction=direction, swapped=swapped)


def _check_languages(downloads: list[Download], texts: list[Text]) -> None:
    """Refuse a file that holds no direction, or that gave the same text for several of them."""
    readings_by_file = defaultdict(list)
    for download, text in zip(downloads, texts, strict=True):
        readings_by_file[text.set, download.input.entry, text.name].append(text)
    for readings in readings_by_file.values():
        first = readings[0]
        with_pairs = [text for text in readings if text.pairs]
        if not with_pairs:
            raise InputError(first.refusal or f"{first.name}: it has no pair of any direction.")
        if len(with_pairs) > 1 and len(set(map(_fingerprint, with_pairs))) < len(with_pairs):
            raise InputError(
                f"{first.name}:1: it does not say which languages it holds. Name them in its "
                "header, or set the source's `languages`, such as [en, de]."
            )


def _fingerprint(text: Text) -> frozenset[int]:
    """Return hashes of the two sides of a text's first shard, whichever of them is the source."""
    shard = read_shard(text.shards, text.shards.names("pairs/")[0])
    return frozenset(hash(tuple(side)) for side in sides_of(shard))
