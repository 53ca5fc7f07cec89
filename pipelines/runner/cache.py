"""A stage's part of the store. Prefect's own cache hashes no file, and returns stale paths."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from ...infra.processes import Process
from ...infra.storage.artifact import Artifact, ArtifactWriter, CacheEntry, Miss, Spec, digest_of
from ...infra.storage.folder import Folder
from ...infra.storage.lease import lease
from .stop import StopRequest

Make = Callable[[ArtifactWriter], None]
MakeAll = Callable[[dict[int, Miss]], object]  # Each miss comes under the index of its spec.


class WouldRun(Exception):
    """A dry run has come to something that it would have to make."""


class CacheListener:
    """Hooks through which a cache tells its run what it does. By default they do nothing."""

    def before_making(self) -> None:
        """Hear that the stage is about to make something. It holds no lock yet, and may wait."""

    def waiting(self, message: str) -> None:
        """Hear that the stage waits for another process, which is making the same thing."""

    def using(self, folders: Sequence[str]) -> None:
        """Hear that the stage needs these folders of the store."""

    def rerun_begun(self) -> None:
        """Hear that the stage has discarded the results that `--rerun` was to replace."""


@dataclass
class Cache:
    """The artifacts of one stage, each found by the digest of its spec or else made."""

    store: Folder
    stage: str
    version: int
    stop: StopRequest
    listener: CacheListener
    rerunning: bool = False  # whether `--rerun` asks to make again what the store has
    made_something: bool = False

    def rerun_begun(self) -> None:
        """Mark `--rerun` as carried out, so that a retry uses whatever is made from now on."""
        self.rerunning = False
        self.listener.rerun_begun()

    def build(self, spec: Spec, make: Make, *, afresh: bool = False) -> Artifact:
        """Return the artifact that `spec` describes, from the store or else written by `make`.

        The spec is the key, so it must hold every setting and input that the result depends on.
        """
        return self.build_all([spec], lambda misses: misses[0].publish(make), afresh=afresh)[0]

    def build_aside(self, spec: Spec, make: Make) -> Artifact:
        """Return an artifact as `build` does, for a copy or a link that is too slight to count.

        Making it leaves the stage shown as cached.
        """
        had_made_something = self.made_something
        artifact = self.build(spec, make)
        self.made_something = had_made_something
        return artifact

    def build_all(
        self, specs: Sequence[Spec], make_all: MakeAll, *, afresh: bool = False
    ) -> list[Artifact]:
        """Return the artifact of each spec, after `make_all` has published those that are missing.

        With `afresh`, all of them count as missing.
        """
        afresh = afresh or self.rerunning
        versioned = [{"version": self.version, **spec} for spec in specs]
        names = [f"{self.stage}/{digest_of(spec)}" for spec in versioned]
        self.keep(*names)
        index_of = {name: index for index, name in enumerate(names)}  # Equal specs are made once.
        entries = {name: CacheEntry(self.store / name) for name in index_of}
        stored = {name: None if afresh else entry.find() for name, entry in entries.items()}
        missing = [name for name in index_of if not stored[name]]
        if missing:
            misses = {
                index_of[name]: Miss(entries[name], versioned[index_of[name]]) for name in missing
            }
            self._make(digest_of(missing), misses, make_all, afresh)
        return [stored[name] or entries[name].require() for name in names]

    def _make(self, key: str, misses: dict[int, Miss], make_all: MakeAll, afresh: bool) -> None:
        """Take the lock `key`, and have `make_all` publish the artifacts that are still missing."""
        self.listener.before_making()
        with self.lock(key):
            if not afresh:  # Whoever held the lock before has probably made them.
                misses = {index: miss for index, miss in misses.items() if not miss.entry.find()}
            if misses:
                self.made_something = True
                make_all(misses)

    def published(self) -> list[Artifact]:
        """Return every artifact that this stage has in the store, without checking its files."""
        folder = self.store / self.stage
        artifacts = (CacheEntry(folder / key).published() for key in folder.children())
        return [artifact for artifact in artifacts if artifact]

    def keep(self, *folders: str) -> None:
        """Keep `gc` away from these folders of the store."""
        self.listener.using(folders)

    @contextmanager
    def lock(self, key: str) -> Iterator[None]:
        """Hold the lock `key` within the block, against every run on any machine."""
        announced: set[Process] = set()

        def waiting(holder: Process) -> None:
            self.stop.check()
            if holder not in announced:
                announced.add(holder)
                self.listener.waiting(
                    f"waiting for process {holder.pid} on {holder.host}, which is making it"
                )

        with lease(self.store / "leases" / key, waiting):
            yield
