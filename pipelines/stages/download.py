"""download: what the recipe names -> verified files that every worker can read."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath

from ...data.settings import DataSettings
from ...data.source import Languages, Source
from ...data.sources import fetch, is_address, locate, pinned, verify, version_of
from ...data.sources.address import path_of, shown
from ...infra.storage.artifact import Artifact, ArtifactWriter, digest_of
from ..console.terminal import plural, size
from ..dataset_operations.reading import CONTENT, Download, File, check_unchanged, sha256_of
from ..recipe.schema import languages_to_read
from ..records.resolved_inputs import Input, Origin
from ..runner.cache import Cache, WouldRun
from ..runner.report import Report, StageResult
from ..runner.stage import stage
from ..runner.workspace import Workspace

LISTING = "files.json"


@stage(version=1)
def download(
    workspace: Workspace, data: DataSettings, sides: Languages
) -> StageResult[list[Download]]:
    """Find, fetch and verify every file of the recipe's sets, and return those of each input."""
    if not workspace.resolved.inputs:  # A retry goes on with the inputs that the run began with.
        workspace.resolved.inputs = list(_resolve_inputs(workspace, data, sides))
    inputs = workspace.resolved.inputs
    origins = dict.fromkeys(origin for resolved in inputs for origin in resolved.origins)
    files = {origin: _provide_file(workspace, origin) for origin in origins}
    workspace.resolved.checksums = _checksums(files)
    downloads = [
        Download(resolved, [files[origin] for origin in resolved.origins]) for resolved in inputs
    ]

    report = Report(plural(len(files), "file"))
    with suppress(WouldRun):  # No later stage reads the listing, so a dry run can go on.
        digests = {file.name: file.sha256 for file in files.values()}
        report.path = str(_build_listing(workspace.cache, digests).folder)
    return StageResult(downloads, report)


def _checksums(files: dict[Origin, File]) -> dict[str, str]:
    """Return each file's SHA-256 by its path or address, but for addresses that look the same."""
    digests = defaultdict(set)
    for origin, file in files.items():
        digests[shown(origin.address or origin.location)].add(file.sha256)
    return {name: found.pop() for name, found in digests.items() if len(found) == 1}


def _build_listing(cache: Cache, digests: dict[str, str]) -> Artifact:
    """Return the artifact that lists the files' digests, an old one if they have only moved."""
    earlier = (artifact.spec.get("files", {}) for artifact in cache.published())
    same_content = (old for old in earlier if sorted(old.values()) == sorted(digests.values()))
    listing = next(same_content, digests)
    return cache.build({"files": listing}, lambda writer: writer.write_json(LISTING, listing))


def _resolve_inputs(workspace: Workspace, data: DataSettings, sides: Languages) -> Iterator[Input]:
    """Yield an input for each file, or pair of files, that the sources of the sets stand for."""
    mirror = Path(data.mirror) if data.mirror else None
    for name, entry, source, languages in _sources_to_read(data):
        for part in locate(source, languages or sides, mirror):
            origins = []
            for address, location in zip(part.addresses, part.locations, strict=True):
                given = pinned(address, data.checksums) or pinned(location, data.checksums)
                origin = _resolve_origin(workspace, location, given or part.checksum)
                mirrored = address if address != location else None
                origins.append(origin.model_copy(update={"address": mirrored}))
            yield Input(
                set=name,
                origins=tuple(origins),
                options=part.options,
                weight=source.weight,
                synthesis=source.synthesis if source.model else None,
                languages=languages,
                entry=entry,
                held_out=source.held_out,
                steps=source.steps,
            )


def _sources_to_read(data: DataSettings) -> Iterator[tuple[str, int, Source, Languages | None]]:
    """Yield (set, index in the set, source, languages) for each language pair of each source."""
    for name, sources in data.to_read.items():
        for entry, source in enumerate(sources):
            for languages in languages_to_read(data, source):
                yield name, entry, source, languages


def _resolve_origin(workspace: Workspace, location: str, checksum: str | None) -> Origin:
    """Identify what a path or an address holds now, by its checksum or its server's version."""
    workspace.stop.check()
    if not is_address(location):
        if checksum:
            verify(Path(location), checksum)
        return Origin(location=location, checksum=sha256_of(location))
    if checksum:
        return Origin(location=location, checksum=checksum)
    try:
        return Origin(location=location, version=version_of(location))
    except ConnectionError:
        address = shown(location)
        copies = [old for old in workspace.cache.published() if old.spec.get("address") == address]
        if not copies:
            raise
        workspace.live.warn(f"{address} does not answer, so its last download is used.")
        newest = max(copies, key=lambda copy: copy.folder.info(CONTENT).mtime_ns or 0)
        return Origin(location=location, version=newest.spec["state"] or "")


def _provide_file(workspace: Workspace, origin: Origin) -> File:
    """Return an origin's file, after putting it in the store if workers cannot read it in place."""
    if is_address(origin.location):
        address = shown(origin.location)
        state = origin.checksum or origin.version
        spec = {"address": address, "id": digest_of(origin.location), "state": state or None}
        afresh = state is None  # Its server gives nothing to tell a change by.
        copy = workspace.cache.build(spec, partial(_fetch, workspace, origin), afresh=afresh)
        return File(address, copy.files[CONTENT].sha256, copy)
    file = File(origin.location, str(origin.checksum))
    if workspace.executor.is_local:
        return file
    copy = workspace.cache.build({"sha256": file.sha256}, partial(_copy_local_file, file))
    return replace(file, copy=copy)


def _fetch(workspace: Workspace, origin: Origin, writer: ArtifactWriter) -> None:
    """Download an address into an artifact, with a progress bar."""
    name = PurePosixPath(path_of(origin.location)).name
    # The partial file outlives a failure, so that the next try or run resumes it.
    target = workspace.home.downloads / writer.entry.folder.name
    target.parent.mkdir(exist_ok=True)
    with workspace.progress() as advance:

        def show_bytes(done: int, total: int | None) -> None:
            advance(done, total, f"{name} {size(done)}")

        fetch(origin.location, target, origin.checksum, show_bytes)
    with target.open("rb") as content:
        writer.write(CONTENT, content)
    target.unlink()


def _copy_local_file(file: File, writer: ArtifactWriter) -> None:
    """Copy a local file into an artifact, and refuse it if it has changed since it was resolved."""
    check_unchanged(file, sha256_of(file.name))
    with Path(file.name).open("rb") as content:
        writer.write(CONTENT, content)
    check_unchanged(file, writer.files[CONTENT].sha256)
