"""A stage's part of the store. Prefect's own cache hashes no file, and returns stale paths."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from ...infra.processes import Process
from ...infra.storage.artifact import Artifact, ArtifactWriter, CacheEntry, Miss, Spec, digest_of
from ...infra.storage.lease import lease
from ..records.record import Record
from .stop import StopRequest

Make = Callable[[ArtifactWriter], None]
MakeAll = Callable[[dict[int, Miss]], object]  # by the place of each one's spec


class WouldRun(Exception):
    """A dry run has come to something that it would have to make."""


@dataclass
class Cache:
    stage: str
    version: int
    record: Record
    stop: StopRequest
    note: Callable[[str], None]
    wait_for_turn: Callable[[], None]
    made_something: bool = False

    def __post_init__(self) -> None:
        self.store = self.record.store()

    @property
    def rerunning(self) -> bool:
        return self.stage in self.record.rerun

    def rerun_begun(self) -> None:
        """A retry is to use what has been made since."""
        self.record.rerun = [name for name in self.record.rerun if name != self.stage]
        self.record.save()

    def build(self, spec: Spec, make: Make, *, afresh: bool = False) -> Artifact:
        """The artifact that `spec` describes: from the store, or else from `make`.

        The spec is the key, so it must hold every setting and input that the result depends on.
        """
        return self.build_all([spec], lambda misses: misses[0].publish(make), afresh=afresh)[0]

    def build_all(
        self, specs: Sequence[Spec], make_all: MakeAll, *, afresh: bool = False
    ) -> list[Artifact]:
        """The same for several. `make_all` publishes those that are missing."""
        keyed = [{"version": self.version, **spec} for spec in specs]
        names = [f"{self.stage}/{digest_of(spec)}" for spec in keyed]
        self.keep(*names)
        places, afresh = {name: place for place, name in enumerate(names)}, afresh or self.rerunning
        entries = {name: CacheEntry(self.store / name) for name in places}
        found = {name: None if afresh else entry.find() for name, entry in entries.items()}
        if missing := [name for name in places if not found[name]]:
            misses = {places[name]: Miss(entries[name], keyed[places[name]]) for name in missing}
            self._make(digest_of(missing), misses, make_all, afresh)
        return [found[name] or entries[name].require() for name in names]

    def _make(self, key: str, misses: dict[int, Miss], make_all: MakeAll, afresh: bool) -> None:
        self.wait_for_turn()
        with self.lock(key):  # whoever we waited for has probably made them
            if misses := {n: miss for n, miss in misses.items() if afresh or not miss.entry.find()}:
                self.made_something = True
                make_all(misses)

    def published(self) -> list[Artifact]:
        """All that this stage has ever published to the store, unchecked."""
        entries = (self.store / self.stage / key for key in (self.store / self.stage).children())
        return [found for entry in entries if (found := CacheEntry(entry).published())]

    def keep(self, *folders: str) -> None:
        """Keep `gc` away from these folders of the store."""
        if new := [name for name in dict.fromkeys(folders) if name not in self.record.uses]:
            self.record.uses += new
            self.record.share()

    @contextmanager
    def lock(self, key: str) -> Iterator[None]:
        """Wait until no other run, here or on another machine, is at work on `key`."""
        told: set[Process] = set()

        def waiting(holder: Process) -> None:
            self.stop.check()
            if holder not in told:
                told.add(holder)
                self.note(f"waiting for process {holder.pid} on {holder.host}, which is making it")

        with lease(self.store / "leases" / key, waiting):
            yield
