"""The `gc` command: free what no run needs, and what is left of that which was deleted."""

import json
import os
import sys
from argparse import Namespace

from ...data.sources.address import shown
from ...infra.home import Home
from ..console.terminal import Terminal, near, plural, size
from ..records import garbage_collection as garbage
from ..records.deletions import erase, find_deleted, release_claims
from ..records.record import Record, all_records, find_record
from ..runs.recovery import recover


def gc(arguments: Namespace) -> None:
    """List the folders that nothing needs any more, and delete them if the user agrees."""
    home = Home.find()
    terminal = Terminal()
    recover(home, terminal)
    named = [find_record(home, name) for name in arguments.abandon]
    abandoned = {record.name for record in _with_unfinished_trials(home, named)}
    deleted = find_deleted(home, abandoned, terminal.warn)
    for record in named:
        garbage.check_abandonable(record, record.name in deleted.runs)
    unused = garbage.find(home, abandoned | deleted.runs, deleted.unregistered)
    sizes = {str(folder): count for folder, count in unused.items()}
    sizes |= {shown(place): count for place, count in deleted.sizes(home).items()}
    total = sum(sizes.values())
    for place, count in sizes.items():
        terminal.say(f"{size(count):>9}  {place if ':/' in place else near(place)}")
    if deleted.unknown:
        terminal.say(
            f"MLflow does not know {plural(len(deleted.unknown), 'run')}, such as "
            f"{min(deleted.unknown)}. `--abandon RUN` frees one as if it had been deleted there."
        )

    delete = arguments.yes
    if not delete and sizes and os.isatty(0):
        delete = _confirmed(f"Delete these {size(total)}? [y/N] ")
    if delete:
        # A run may have been restored or retried since the list was made.
        deleted = find_deleted(home, abandoned, lambda _warning: None).within(deleted)
        records = all_records(home)
        garbage.abandon([run for run in records if run.name in abandoned and not run.is_alive])
        release_claims(home, deleted)
        garbage.delete(home, list(unused))
        erase(home, deleted)
    if not sizes:
        terminal.say("Nothing to free.")
    else:
        terminal.say(f"Freed {size(total)}." if delete else f"`--yes` would free {size(total)}.")
    if arguments.json:
        print(json.dumps({"folders": list(sizes), "bytes": total, "deleted": delete}))


def _with_unfinished_trials(home: Home, records: list[Record]) -> list[Record]:
    """Return these runs, and of each that is a sweep, its runs that have not finished."""
    names = {record.name for record in records}
    trials = [run for run in all_records(home) if run.sweep in names and run.state != "finished"]
    return [*records, *trials]


def _confirmed(question: str) -> bool:
    """Ask a question on the terminal, and return whether the answer is yes."""
    print(question, end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
