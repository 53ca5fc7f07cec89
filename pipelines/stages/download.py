"""download: what the recipe names -> verified files that every worker can read."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from ... import InputError
from ...data.readers import InputFile
from ...data.sources import fetch, is_address, locate, verify, version_of
from ...data.sources.address import path_of, shown
from ...infra.storage.artifact import Artifact, Attempt, digest_of
from ...infra.storage.folder import Folder
from ..runs.context import Run, WouldRun, stage
from ..runs.record import Input, Origin
from ..terminal import plural, size

CONTENT = "content"


@dataclass(frozen=True)
class File:
    name: str  # the path or the address, fit to be shown
    sha256: str
    copy: Artifact | None = None  # a local file is read where it is, if the workers run here

    @contextmanager
    def opened(self) -> Iterator[InputFile]:
        if self.copy:
            with self.copy.on_disk(CONTENT) as path:
                yield InputFile(path, self.name)
        else:
            yield InputFile(Path(self.name), self.name)
            _check_unchanged(self, _sha256(self.name))


@dataclass(frozen=True)
class Download:
    input: Input
    files: list[File]

    @property
    def name(self) -> str:
        member = self.input.options.member
        names = " + ".join(file.name for file in self.files)
        return f"{names} ({member})" if isinstance(member, str) else names


@stage(version=1)
def download(run: Run) -> list[Download]:
    if run.record.inputs is None:  # a retry goes on with the inputs that the run began with
        run.record.inputs = list(_inputs(run))
    origins = dict.fromkeys(origin for each in run.record.inputs for origin in each.origins)
    files = {origin: _file(run, origin) for origin in origins}
    digests = {file.name: file.sha256 for file in files.values()}
    with suppress(WouldRun):  # no later stage reads this list, so a dry run can go on
        listing = run.build({"files": digests}, lambda made: made.write_json("files.json", digests))
        run.report(plural(len(files), "file"), listing)
    return [Download(each, [files[o] for o in each.origins]) for each in run.record.inputs]


def _inputs(run: Run) -> Iterator[Input]:
    data = run.recipe.data
    mirror = Path(data.mirror) if data.mirror else None
    for name, sources in data.to_read.items():
        for source in sources:
            remote = "://" in str(source.path)
            for part in locate(source, run.recipe.sides, mirror):
                origins = tuple(
                    _origin(run, each, part.checksum, remote) for each in part.locations
                )
                yield Input(
                    set=name,
                    origins=origins,
                    options=part.options,
                    weight=source.weight,
                    synthesis=source.synthesis if source.model else None,
                )


def _origin(run: Run, location: str, published: str | None, remote: bool) -> Origin:
    run.check()
    name = PurePosixPath(path_of(location) if is_address(location) else location).name
    pinned = (run.recipe.data.checksums.get(name) if remote else None) or published
    if not is_address(location):
        if pinned:  # a mirror's copy
            verify(Path(location), pinned)
        return Origin(location=location, checksum=_sha256(location))
    if pinned:
        return Origin(location=location, checksum=pinned)
    try:
        return Origin(location=location, version=version_of(location))
    except ConnectionError:
        earlier = [copy for copy in run.artifacts() if copy.spec.get("address") == shown(location)]
        if not earlier:
            raise
        run.warn(f"{shown(location)} does not answer, so its last download is used.")
        newest = max(earlier, key=lambda copy: copy.folder.info(CONTENT).mtime_ns or 0)
        return Origin(location=location, version=newest.spec["state"] or "")


def _file(run: Run, origin: Origin) -> File:
    if is_address(origin.location):
        state = origin.checksum or origin.version
        spec = {"address": shown(origin.location), "id": digest_of(origin.location)}
        copy = run.build(
            spec | {"state": state or None},
            lambda attempt: _fetch(run, origin, attempt),
            afresh=state is None,  # its server gives nothing to tell a change by
        )
        return File(shown(origin.location), copy.files[CONTENT].sha256, copy)
    file = File(origin.location, str(origin.checksum))
    if run.cluster.is_local:
        return file
    return replace(file, copy=run.build({"sha256": file.sha256}, lambda made: _copy(file, made)))


def _fetch(run: Run, origin: Origin, attempt: Attempt) -> None:
    # Its partial file outlives a failure, so that the next try or run resumes it.
    target = run.home.downloads / attempt.slot.folder.name
    target.parent.mkdir(exist_ok=True)
    name = PurePosixPath(path_of(origin.location)).name
    with run.terminal.progress("download") as advance:

        def progress(done: int, total: int | None) -> None:
            run.check()
            advance(done, total, f"{name} {size(done)}")

        fetch(origin.location, target, origin.checksum, progress)
    with target.open("rb") as content:
        attempt.write(CONTENT, content)
    target.unlink()


def _copy(file: File, attempt: Attempt) -> None:
    _check_unchanged(file, _sha256(file.name))
    with Path(file.name).open("rb") as content:
        attempt.write(CONTENT, content)
    _check_unchanged(file, attempt.files[CONTENT].sha256)


def _sha256(location: str) -> str:
    try:
        return Folder.at(Path(location).parent).measure(Path(location).name).sha256
    except (FileNotFoundError, PermissionError) as error:
        gone = isinstance(error, FileNotFoundError)
        raise InputError(
            f"{location}: {'no such file' if gone else 'permission denied'}."
        ) from None


def _check_unchanged(file: File, sha256: str) -> None:
    if sha256 != file.sha256:
        raise InputError(
            f"{file.name} has changed since this run began. `attnflow run` starts a run on what it "
            "holds now."
        )
