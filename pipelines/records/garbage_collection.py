"""Garbage collection: finding and deleting what no run needs any more in the store.

Kept are: all that an unfinished run uses, so that it can be retried; all that the newest finished
run and the newest sweep of each recipe name use, so that they stay cached and can train on; and
every registered model. A schedule with `--keep N` keeps its last N runs, finished or not, and gives
up older ones. The runs of all who share the store count, since each leaves its record there.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress

from ... import InputError
from ...infra.home import Home
from ...infra.storage.artifact import MANIFEST, CacheEntry
from ...infra.storage.folder import Folder
from .record import Record, all_records


def find(
    home: Home, abandoned: Collection[str] = (), unregistered: Collection[str] = ()
) -> dict[Folder, int]:
    """Return the folders that no run needs, in all of a home's stores, with their sizes in bytes.

    The runs that `abandoned` names are taken to need only their registered model, and those that
    `unregistered` names to have none.
    """
    storages = {None, *(record.recipe["compute"]["storage"] for record in all_records(home))}
    stores = {str(store): store for store in map(home.store, storages)}
    sizes = {}
    for store in stores.values():
        for folder in _unneeded(store, home, abandoned, unregistered):
            sizes[folder] = folder.size()
    return sizes


def delete(home: Home, folders: list[Folder]) -> None:
    """Delete those of the given folders that still no run needs."""
    still_unneeded = find(home)  # A run may have begun while the user was reading the list.
    for folder in folders:
        if folder in still_unneeded:
            CacheEntry(folder).delete()


def trim(record: Record) -> int:
    """Delete the unneeded folders that this run's schedule has used, and return the bytes freed."""
    store = record.store()
    runs = [run for run in _records(store) if run.schedule == record.schedule]
    used_by_schedule = {str(store / name) for run in runs for name in run.uses}
    unneeded = list(_unneeded(store, Home(record.home)))
    freed = 0
    for folder in unneeded:
        if str(folder) in used_by_schedule:
            freed += folder.size()
            CacheEntry(folder).delete()
    return freed


def check_abandonable(record: Record, is_deleted: bool) -> None:
    """Raise InputError if a run is running, or has finished and is still in MLflow."""
    if record.state == "running" or (record.state == "finished" and not is_deleted):
        raise InputError(f"{record.name} is {record.state}, so there is nothing to abandon.")


def abandon(records: list[Record]) -> None:
    """Mark these runs as abandoned, in the home and in the store, so that their files can go."""
    for record in records:
        record.state = "abandoned"
        record.save()
        record.share()


def _unneeded(
    store: Folder, home: Home, abandoned: Collection[str] = (), unregistered: Collection[str] = ()
) -> Iterator[Folder]:
    """Yield a store's entries that no run needs, and the failed attempts within the others."""
    # The entries are listed before the records are read, since a run records what it needs before
    # it writes there.
    kinds = sorted({name.split("/")[0] for record in _records(store) for name in record.uses})
    names = [f"{kind}/{key}" for kind in kinds for key in (store / kind).children()]
    records = _records(store)
    for record in records:
        if record.name in abandoned:
            record.state = "abandoned"
        if record.name in unregistered:
            record.registered = None
        if store == home.store() and (home.runs / record.name).is_dir():
            record.home = home.path  # The home may have moved since.
    busy = {name for record in records if record.state == "running" for name in record.uses}
    needed = _needed(records)
    for name in names:
        if name not in needed or (name not in busy and _is_copy_of_a_rival(store, name)):
            yield store / name
        elif name not in busy and not name.startswith("trajectories/"):
            yield from _lost_attempts(store / name)


def _is_copy_of_a_rival(store: Folder, name: str) -> bool:
    """Return whether an entry is another version's model, which `register` needs only to score it.

    That version may have been deleted since.
    """
    artifact = CacheEntry(store / name).published() if name.startswith("register/") else None
    return artifact is not None and artifact.spec.keys() == {"version", "model"}


def _needed(records: list[Record]) -> set[str]:
    """Return the names of the store's folders that must be kept for these runs."""
    recent, given_up = _apply_schedule_limits(records)
    unfinished = [
        record
        for record in records
        if record.state not in ("finished", "abandoned")
        and (record.state == "running" or record.name not in given_up)
    ]
    kept_runs = [*unfinished, *_newest_finished(records, unfinished), *recent]
    registered_models = {record.model for record in records if record.registered and record.model}
    return registered_models | {name for record in kept_runs for name in record.uses}


def _newest_finished(records: list[Record], unfinished: list[Record]) -> list[Record]:
    """Return the newest finished run of each recipe name and sweep trial, of records in time order.

    A sweep's runs count only if they are registered, or the sweep is the newest or is unfinished.
    """
    newest_sweeps = {
        (record.home, record.recipe["name"]): record.sweep for record in records if record.sweep
    }
    current_sweeps = {None, *newest_sweeps.values(), *(record.sweep for record in unfinished)}
    newest = {}
    for record in records:
        if record.state != "finished" or record.is_sweep:
            continue
        if record.sweep in current_sweeps or record.registered:
            # With `until` in the key, a run of a few stages does not displace a whole one.
            newest[record.home, record.recipe["name"], record.until, record.trial] = record
    return list(newest.values())


def _apply_schedule_limits(records: list[Record]) -> tuple[list[Record], set[str]]:
    """Return the runs within their schedule's `--keep N`, and the names of the older ones."""
    # The limit of a schedule's newest run holds for all of its runs.
    limits = {record.schedule: record.keep for record in records if record.schedule}
    recent: list[Record] = []
    given_up: set[str] = set()
    for schedule, keep in limits.items():
        if keep:
            runs = [run for run in records if run.schedule == schedule and run.state != "abandoned"]
            recent += runs[-keep:]
            given_up |= {run.name for run in runs[:-keep]}
    return recent, given_up


def _records(store: Folder) -> list[Record]:
    """Read the records of all runs that share this store, oldest first."""
    folder = store / "runs"
    records = []
    for name in folder.children():
        with suppress(FileNotFoundError):
            try:
                records.append(Record.parse(folder.read(name), folder / name))
            except InputError:
                raise
            except ValueError:
                raise InputError(
                    f"{folder / name} is damaged, so what that run needs is unknown. Delete it to "
                    "let gc go on."
                ) from None
    return sorted(records, key=lambda record: record.started)


def _lost_attempts(folder: Folder) -> Iterator[Folder]:
    """Yield the leftovers in a cache entry: all but its manifest and its published attempt."""
    published = CacheEntry(folder).published()
    current = {MANIFEST, published.folder.name if published else ""}
    yield from (folder / name for name in folder.children() if name not in current)
