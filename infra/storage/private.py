"""Making folders private, so that other users of the machine can reach nothing below them."""

import logging
import os
import stat
from contextlib import suppress
from pathlib import Path

from ... import InputError
from .folder import Folder

GROUP_AND_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def close_home(path: Path) -> bool:
    """Make an existing home its owner's alone, and return whether it had been open."""
    if _is_read_only(path):  # nothing can be written there, nor its mode changed
        return False
    link_owner = path.lstat().st_uid
    if path.stat().st_uid != os.geteuid() or link_owner not in (os.geteuid(), 0):
        raise InputError(
            f"{path} belongs to another user, who could read your text and change your models. "
            "Set ATTNFLOW_HOME to a folder of your own."
        )
    return _remove_permissions(path, GROUP_AND_OTHERS, "ATTNFLOW_HOME")


def create_store(store: Folder) -> None:
    """Make a store on a disk for its owner alone, or close the one that exists.

    A group that may write to the store is a team that shares it, and keeps its access.
    """
    if not store.on_disk:
        return
    path = Path(store.path)
    path.mkdir(mode=stat.S_IRWXU, parents=True, exist_ok=True)
    is_shared = path.stat().st_mode & stat.S_IWGRP
    unwanted = stat.S_IRWXO if is_shared else GROUP_AND_OTHERS
    _remove_permissions(path, unwanted, "compute.storage")


def close_folders_below(path: Path) -> None:
    """Make a folder and all folders below it private, unless it is a symbolic link.

    This shuts out whoever had entered one of them while the home was open.
    """
    if path.is_symlink():
        return
    for folder, _, _ in os.walk(path):
        with suppress(OSError):  # a run may delete one meanwhile
            Path(folder).chmod(stat.S_IRWXU)


def _remove_permissions(path: Path, permissions: int, setting: str) -> bool:
    """Take these permission bits from a folder, and return whether it had any of them.

    If that cannot or should not be done, raise InputError with advice to change `setting`.
    """
    mode = stat.S_IMODE(path.stat().st_mode)
    if not mode & permissions:
        return False
    if _serves_others(path, mode, is_for_group=not permissions & stat.S_IRWXG):
        raise InputError(
            f"Other users can enter {path}, and it is not attnflow's to close, as they may need "
            f"it. Set {setting} to a new folder inside it, or close it with `chmod o-rwx` and, "
            "unless it is a team's store, `chmod g-rwx`."
        )
    with suppress(OSError):
        path.chmod(mode & ~permissions)
    if path.stat().st_mode & permissions:
        raise InputError(
            f"Other users can enter {path}, and its file system does not let that be changed. "
            f"Set {setting} to a folder on another one."
        )
    if any(path.iterdir()):
        logging.getLogger(__name__).warning("%s was open to other users, and is now closed.", path)
    return True


def _serves_others(path: Path, mode: int, is_for_group: bool) -> bool:
    """Return whether a folder is another user's, or is shared, as /tmp, /data or `~` are."""
    if path.stat().st_uid != os.geteuid() or mode & stat.S_ISVTX:
        return True
    if Path("~").expanduser().resolve().is_relative_to(path.resolve()):
        return True
    owners = {entry.lstat().st_uid for entry in path.iterdir()}
    return not is_for_group and bool(owners - {os.geteuid(), 0})


def _is_read_only(path: Path) -> bool:
    """Return whether a path lies on a file system that is mounted read-only."""
    return bool(os.statvfs(path).f_flag & os.ST_RDONLY)
