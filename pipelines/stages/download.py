"""download: what the recipe names -> verified files that every worker can read."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath

from ...data.settings import DataSettings
from ...data.source import Languages
from ...data.sources import fetch, is_address, locate, pinned, verify, version_of
from ...data.sources.address import path_of, shown
from ...infra.home import Home
from ...infra.storage.artifact import ArtifactWriter, digest_of
from ..console.terminal import plural, size
from ..dataset_operations.reading import CONTENT, Download, File, check_unchanged, sha256_of
from ..recipe.schema import languages_to_read
from ..records.resolved_inputs import Input, Origin
from ..runner.cache import WouldRun
from ..runner.stage import current_context, stage

LISTING = "files.json"


@stage(version=1)
def download(data: DataSettings, sides: Languages) -> list[Download]:
    context = current_context()
    # A retry goes on with the inputs that the run began with.
    inputs = context.pins.inputs = context.pins.inputs or list(_inputs(data, sides))
    origins = dict.fromkeys(origin for each in inputs for origin in each.origins)
    files = {origin: _file(origin) for origin in origins}
    digests = {file.name: file.sha256 for file in files.values()}
    with suppress(WouldRun):  # no later stage reads this list, so a dry run can go on
        earlier = (each.spec.get("files", {}) for each in context.cache.published())
        same = (each for each in earlier if sorted(each.values()) == sorted(digests.values()))
        listed = next(same, digests)  # the files may have moved
        made = context.cache.build({"files": listed}, lambda to: to.write_json(LISTING, listed))
        context.log.report(plural(len(files), "file"), made)
    return [Download(each, [files[origin] for origin in each.origins]) for each in inputs]


def _inputs(data: DataSettings, sides: Languages) -> Iterator[Input]:
    mirror = Path(data.mirror) if data.mirror else None
    for name, sources in data.to_read.items():
        reads = ((n, s, pair) for n, s in enumerate(sources) for pair in languages_to_read(data, s))
        for entry, source, languages in reads:
            for part in locate(source, languages or sides, mirror):
                checksums = [
                    pinned(address, data.checksums) or pinned(copy, data.checksums) or part.checksum
                    for address, copy in zip(part.addresses, part.locations, strict=True)
                ]
                yield Input(
                    set=name,
                    origins=tuple(map(_origin, part.locations, checksums)),
                    options=part.options,
                    weight=source.weight,
                    synthesis=source.synthesis if source.model else None,
                    languages=languages,
                    entry=entry,
                )


def _origin(location: str, checksum: str | None) -> Origin:
    context = current_context()
    context.stop.check()
    if not is_address(location):
        if checksum:
            verify(Path(location), checksum)
        return Origin(location=location, checksum=sha256_of(location))
    if checksum:
        return Origin(location=location, checksum=checksum)
    try:
        return Origin(location=location, version=version_of(location))
    except ConnectionError:
        earlier = [c for c in context.cache.published() if c.spec.get("address") == shown(location)]
        if not earlier:
            raise
        context.log.warn(f"{shown(location)} does not answer, so its last download is used.")
        newest = max(earlier, key=lambda copy: copy.folder.info(CONTENT).mtime_ns or 0)
        return Origin(location=location, version=newest.spec["state"] or "")


def _file(origin: Origin) -> File:
    context = current_context()
    if is_address(origin.location):
        state = origin.checksum or origin.version
        spec = {"address": shown(origin.location), "id": digest_of(origin.location)}
        afresh = state is None  # its server gives nothing to tell a change by
        fetching = partial(_fetch, origin)
        copy = context.cache.build(spec | {"state": state or None}, fetching, afresh=afresh)
        return File(shown(origin.location), copy.files[CONTENT].sha256, copy)
    file = File(origin.location, str(origin.checksum))
    if context.cluster.is_local:
        return file
    return replace(file, copy=context.cache.build({"sha256": file.sha256}, partial(_copy, file)))


def _fetch(origin: Origin, writer: ArtifactWriter) -> None:
    context, name = current_context(), PurePosixPath(path_of(origin.location)).name
    # Its partial file outlives a failure, so that the next try or run resumes it.
    target = Home(context.run.home).downloads / writer.entry.folder.name
    target.parent.mkdir(exist_ok=True)
    with context.progress() as advance:

        def progress(done: int, total: int | None) -> None:
            advance(done, total, f"{name} {size(done)}")

        fetch(origin.location, target, origin.checksum, progress)
    with target.open("rb") as content:
        writer.write(CONTENT, content)
    target.unlink()


def _copy(file: File, writer: ArtifactWriter) -> None:
    check_unchanged(file, sha256_of(file.name))
    with Path(file.name).open("rb") as content:
        writer.write(CONTENT, content)
    check_unchanged(file, writer.files[CONTENT].sha256)
