"""Files on this machine."""

import glob
import os
from pathlib import Path

from .... import InputError
from ..address import suggestion
from ..patterns import File, Matches, is_glob, match


def find(pattern: Path) -> Matches:
    """Return the local files that a path or a glob names. Refuse none, or an unreadable one."""
    try:
        matches = expand(pattern)
        if not matches:
            raise InputError(_no_match_message(pattern))
    except OSError as error:
        raise InputError(f"Cannot read {pattern}: {error.strerror}.") from None
    for file in matches.values():
        if not os.access(file.location, os.R_OK):
            cause = "permission denied" if Path(file.location).exists() else "the link is broken"
            raise InputError(f"Cannot read {file.location}: {cause}.")
    return matches


def expand(pattern: Path) -> Matches:
    """Return the local files that a path or a glob names, which may be none."""
    if pattern.is_file():
        return {(): File(str(pattern))}
    root, rest = _split_at_existing_folder(pattern)
    # Unlike Path.glob, this passes over hidden files, such as the ._train.en that macOS leaves.
    paths = glob.glob(rest, root_dir=root, recursive=True)  # noqa: PTH207
    names = (Path(name).as_posix() for name in paths if not (root / name).is_dir())
    return {key: File(str(root / name)) for key, name in match(rest, names).items()}


def _split_at_existing_folder(pattern: Path) -> tuple[Path, str]:
    """Split a pattern into its deepest existing folder, which is taken literally, and the rest."""
    root = next((folder for folder in pattern.parents if folder.is_dir()), pattern)
    return root, pattern.relative_to(root).as_posix()


def _no_match_message(pattern: Path) -> str:
    """Return the message that says why a path or a glob names no file."""
    if pattern.is_dir():
        return f"{pattern} is a folder. Name the files in it, as in {pattern / '*.{lang}'}."
    if pattern.exists():
        return f"{pattern} is not a regular file. Save its text to a file, and name that."
    root, rest = _split_at_existing_folder(pattern)
    problem = f"No file matches {pattern}." if is_glob(rest) else f"{pattern} does not exist."
    return problem + suggestion(rest.partition("/")[0], (entry.name for entry in root.iterdir()))
