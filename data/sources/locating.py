"""Turn one source of a recipe into the files to read."""

from dataclasses import fields, replace
from pathlib import Path

from ... import InputError
from ..source import Languages, ReadOptions, Source
from .address import SCHEMES, WEB, Part, scheme_of, shown, suggestion
from .mirror import copy_of, is_every_shard, matches_of
from .patterns import File, Matches, is_glob, pair_files
from .schemes import local


def locate(source: Source, languages: Languages, mirror: Path | None = None) -> list[Part]:
    """Return the files that a source names, in a fixed order, as local paths or as addresses.

    Globs are expanded, catalogues are asked, and a mirror's copy takes the place of an address.
    """
    options = ReadOptions(**{key.name: getattr(source, key.name) for key in fields(ReadOptions)})
    patterns = _side_patterns(source.path, languages)
    for pattern in patterns:
        _check_scheme_and_mirror(pattern, mirror)

    if any(scheme_of(pattern) in ("opus", "sacrebleu") for pattern in patterns):
        parts = [_look_up_in_catalogue(patterns, languages, options, mirror)]
    elif len(patterns) == 1:
        files = sorted(_find_files(patterns[0], mirror).values())
        parts = [Part((file.location,), options, file.checksum) for file in files]
    else:
        sources = _find_files(patterns[0], mirror)
        targets = _find_files(patterns[1], mirror)
        pairs = pair_files(sources, targets, shown(patterns[0]), shown(patterns[1]))
        parts = [Part((left.location, right.location), options) for left, right in pairs]
    return _with_mirror_copies(parts, mirror)


def _side_patterns(path: str | tuple[str, str], languages: Languages) -> tuple[str, ...]:
    """Return a source's one pattern, or its pattern for each side with {lang} filled in."""
    if isinstance(path, str):
        if "{lang}" not in path:
            return (path,)
        path = (path, path)
    return tuple(side.replace("{lang}", code) for side, code in zip(path, languages, strict=True))


def _check_scheme_and_mirror(pattern: str, mirror: Path | None) -> None:
    """Raise InputError if an address has an unknown scheme, or its mirror is not a folder."""
    scheme = scheme_of(pattern)
    if scheme is None:
        return
    if scheme not in SCHEMES:
        known = [f"{name}://" for name in SCHEMES]
        raise InputError(
            f"Cannot read from {scheme}://. A source is a local path or starts with one of "
            f"{', '.join(known)}.{suggestion(f'{scheme}://', known)}"
        )
    if mirror is not None and not mirror.is_dir():
        raise InputError(f"data.mirror: {mirror} is not a folder.")


def _look_up_in_catalogue(
    patterns: tuple[str, ...], languages: Languages, options: ReadOptions, mirror: Path | None
) -> Part:
    """Return the archive that OPUS or sacreBLEU lists under an opus:// or sacrebleu:// name."""
    if len(patterns) != 1:
        raise InputError(
            f"{' and '.join(map(shown, patterns))}: an opus:// or sacrebleu:// name stands for "
            "both sides. Give it once, without {lang}."
        )
    if scheme_of(patterns[0]) == "opus":
        from .schemes import opus

        return Part((opus.find(patterns[0], languages, mirror),), options)
    from .schemes import sacrebleu_sets

    return sacrebleu_sets.find(patterns[0], languages, options)


def _find_files(pattern: str, mirror: Path | None) -> Matches:
    """Return the files that a path, an address or a glob names.

    If a remote glob cannot be listed, the mirror's copies do, provided that they are surely all.
    """
    scheme = scheme_of(pattern)
    if scheme is None:
        return local.find(Path(pattern))
    if scheme == "synthetic":
        from .schemes import synthetic

        return synthetic.find(pattern)
    if scheme in WEB or (not is_glob(pattern) and copy_of(pattern, mirror)):
        return {(): File(pattern)}
    try:
        return _list_remote_files(pattern)
    except ConnectionError:
        # Only the listing knows whether the mirror has every file, so it is asked first.
        copies = matches_of(pattern, mirror)
        if not copies:
            raise
        if not is_every_shard(copies):
            raise ConnectionError(
                f"Could not list {shown(pattern)}, so it is not known whether the {len(copies):,} "
                f"matching files in {mirror} are all of them. Try again later. If they are all, "
                "name them in the recipe by their local path."
            ) from None
        return copies


def _list_remote_files(pattern: str) -> Matches:
    """Return the files that an s3:// or hf:// pattern matches, by asking its server."""
    if scheme_of(pattern) == "s3":
        from .schemes import s3

        return s3.find(pattern)
    from .schemes import huggingface

    return huggingface.find(pattern)


def _with_mirror_copies(parts: list[Part], mirror: Path | None) -> list[Part]:
    """Return the parts, with each address that the mirror holds replaced by its copy."""
    originals: dict[str, str] = {}

    def copy_or_original(location: str) -> str:
        is_remote = scheme_of(location) not in (None, "synthetic")
        copy = copy_of(location, mirror) if is_remote else None
        if copy is None:
            return location
        if originals.setdefault(copy, location) != location:
            raise InputError(
                f"{copy} would stand for both {shown(originals[copy])} and {shown(location)}. "
                "In data.mirror, put each in a folder named as in its address."
            )
        return copy

    return [
        replace(
            part, locations=tuple(map(copy_or_original, part.locations)), addresses=part.locations
        )
        for part in parts
    ]
