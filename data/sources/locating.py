"""From one entry of a recipe to the parts to read."""

from dataclasses import fields, replace
from pathlib import Path

from ... import InputError
from ..source import Languages, ReadOptions, Source
from .address import SCHEMES, WEB, Part, scheme_of, shown, suggestion
from .mirror import copy_of, is_every_shard, matches_of
from .patterns import File, Matches, is_glob, pair
from .schemes import local


def locate(source: Source, languages: Languages, mirror: Path | None = None) -> list[Part]:
    """What a source names, in a fixed order, as local paths or addresses that `fetch` takes."""
    options = ReadOptions(**{key.name: getattr(source, key.name) for key in fields(ReadOptions)})
    patterns = _sides(source.path, languages)
    for pattern in patterns:
        _check(pattern, mirror)

    if any(scheme_of(pattern) in ("opus", "sacrebleu") for pattern in patterns):
        parts = [_look_up(patterns, languages, options, mirror)]
    elif len(patterns) == 1:
        files = sorted(_find(patterns[0], mirror).values())
        parts = [Part((file.location,), options, file.checksum) for file in files]
    else:
        sources, targets = (_find(pattern, mirror) for pattern in patterns)
        pairs = pair(sources, targets, tuple(map(shown, patterns)))
        parts = [Part((left.location, right.location), options) for left, right in pairs]
    return _mirrored(parts, mirror)


def _sides(path: str | tuple[str, str], languages: Languages) -> tuple[str, ...]:
    if isinstance(path, str):
        if "{lang}" not in path:
            return (path,)
        path = (path, path)
    return tuple(side.replace("{lang}", code) for side, code in zip(path, languages, strict=True))


def _check(pattern: str, mirror: Path | None) -> None:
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


def _look_up(
    patterns: tuple[str, ...], languages: Languages, options: ReadOptions, mirror: Path | None
) -> Part:
    """The archive that a catalogue lists under a name."""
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


def _find(pattern: str, mirror: Path | None) -> Matches:
    scheme = scheme_of(pattern)
    if scheme is None:
        return local.find(Path(pattern))
    if scheme == "synthetic":
        from .schemes import synthetic

        return synthetic.find(pattern)
    if scheme in WEB or (not is_glob(pattern) and copy_of(pattern, mirror)):
        return {(): File(pattern)}
    try:
        return _listed(pattern)
    except ConnectionError:
        # Only the listing knows whether the mirror has every file, so it is asked first.
        if not (copies := matches_of(pattern, mirror)):
            raise
        if not is_every_shard(copies):
            raise ConnectionError(
                f"Could not list {shown(pattern)}, so it is not known whether the {len(copies):,} "
                f"matching files in {mirror} are all of them. Try again later. If they are all, "
                "name them in the recipe by their local path."
            ) from None
        return copies


def _listed(pattern: str) -> Matches:
    if scheme_of(pattern) == "s3":
        from .schemes import s3

        return s3.find(pattern)
    from .schemes import huggingface

    return huggingface.find(pattern)


def _mirrored(parts: list[Part], mirror: Path | None) -> list[Part]:
    """The parts, with each address that the mirror holds replaced by its copy."""
    originals: dict[str, str] = {}

    def nearest(location: str) -> str:
        if scheme_of(location) in (None, "synthetic") or not (copy := copy_of(location, mirror)):
            return location
        if originals.setdefault(copy, location) != location:
            raise InputError(
                f"{copy} would stand for both {shown(originals[copy])} and {shown(location)}. "
                "In data.mirror, put each in a folder named as in its address."
            )
        return copy

    return [
        replace(part, locations=tuple(map(nearest, part.locations)), addresses=part.locations)
        for part in parts
    ]
