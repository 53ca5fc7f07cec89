"""What in the store no run needs any more.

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


def find(home: Home, abandoned: Collection[str] = ()) -> dict[Folder, int]:
    """The folders that can go, with their sizes."""
    storages = {None, *(record.recipe["compute"]["storage"] for record in all_records(home))}
    stores = {str(store): store for store in map(home.store, storages)}
    unneeded = (each for store in stores.values() for each in _unneeded(store, home, abandoned))
    return {each: each.size() for each in unneeded}


def delete(home: Home, folders: list[Folder]) -> None:
    still_unneeded = find(home)  # a run may have begun while the user was reading the list
    for folder in folders:
        if folder in still_unneeded:
            CacheEntry(folder).delete()


def trim(record: Record) -> int:
    """Delete what can go of all that this run's schedule has used. Returns the bytes freed."""
    store, freed = record.store(), 0
    ours = {
        str(store / n) for r in _records(store) if r.schedule == record.schedule for n in r.uses
    }
    for folder in [each for each in _unneeded(store, Home(record.home), ()) if str(each) in ours]:
        freed += folder.size()
        CacheEntry(folder).delete()
    return freed


def abandonable(record: Record) -> Record:
    if record.state in ("running", "finished"):
        raise InputError(f"{record.name} is {record.state}, so there is nothing to abandon.")
    return record


def abandon(records: list[Record]) -> None:
    for record in records:
        record.state = "abandoned"
        record.save()
        record.share()


def _unneeded(store: Folder, home: Home, abandoned: Collection[str]) -> Iterator[Folder]:
    # Listed before the records are read: a run says what it needs before it writes there.
    kinds = sorted({name.split("/")[0] for record in _records(store) for name in record.uses})
    names = [f"{kind}/{key}" for kind in kinds for key in (store / kind).children()]
    records = [record for record in _records(store) if record.name not in abandoned]
    for record in records:
        if store == home.store() and (home.runs / record.name).is_dir():
            record.home = home.path  # which may have moved since
    busy = {name for record in records if record.state == "running" for name in record.uses}
    needed = _needed(records)
    for name in names:
        if name not in needed:
            yield store / name
        elif name not in busy and not name.startswith("trajectories/"):
            yield from _lost_attempts(store / name)


def _needed(records: list[Record]) -> set[str]:
    finished = [record for record in records if record.state == "finished" and not record.is_sweep]
    sweeps = {(r.home, r.recipe["name"]): r.sweep for r in records if r.sweep}  # the newest of each
    recent, given_up = _by_schedules(records)
    unfinished = [r for r in records if r.state not in ("finished", "abandoned")]
    unfinished = [r for r in unfinished if r.state == "running" or r.name not in given_up]
    current = {None, *sweeps.values(), *(record.sweep for record in unfinished)}
    finished = [record for record in finished if record.sweep in current or record.registered]
    # By `until` as well, so that a run of a few stages does not displace a whole one.
    newest = {(r.home, r.recipe["name"], r.until, r.trial): r for r in finished}
    models = {record.model for record in records if record.registered and record.model}
    return models | {name for r in (*unfinished, *newest.values(), *recent) for name in r.uses}


def _by_schedules(records: list[Record]) -> tuple[list[Record], set[str]]:
    """The runs that their schedules keep, and the names of those that they have given up."""
    recent, given_up = list[Record](), set[str]()
    for schedule, keep in {r.schedule: r.keep for r in records if r.schedule}.items():
        if keep:  # as its newest run has it
            runs = [r for r in records if r.schedule == schedule and r.state != "abandoned"]
            recent += runs[-keep:]
            given_up |= {record.name for record in runs[:-keep]}
    return recent, given_up


def _records(store: Folder) -> list[Record]:
    folder, records = store / "runs", []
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
    published = CacheEntry(folder).published()
    current = {MANIFEST, published.folder.name if published else ""}
    yield from (folder / name for name in folder.children() if name not in current)
