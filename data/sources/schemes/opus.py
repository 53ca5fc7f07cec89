"""opus://Corpus[/version]: a corpus of the OPUS collection, as line-aligned text in a zip."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from zipfile import BadZipFile, ZipFile

from .... import InputError
from ...source import Languages
from ..address import path_of, suggestion
from ..mirror import copy_of
from ..retries import TransientError, with_retries
from . import web

API = "https://opus.nlpl.eu/opusapi/"
FILES = "https://object.pouta.csc.fi"


def find(address: str, languages: Languages, mirror: Path | None) -> str:
    """The location of the corpus's archive for these languages."""
    found = re.fullmatch(r"([\w.+-]+)(?:/([\w.+-]+))?/?", path_of(address))
    if not found:
        raise InputError(
            f"{address} names no corpus. Write opus://CORPUS or opus://CORPUS/VERSION, "
            "as in opus://Europarl/v8."
        )
    corpus, version = found[1], found[2] or "latest"
    url = f"{FILES}/OPUS-{corpus}/{version}/moses/{_pair(languages)}.txt.zip"
    if not copy_of(url, mirror) and (version == "latest" or _is_missing(url)):
        url = _look_up(address, corpus, version, languages)
    if copy := copy_of(url, mirror):
        _check_copy(copy, corpus, url.rpartition("/")[2].removesuffix(".txt.zip"))
    return url


def _pair(codes: Iterable[str]) -> str:
    """OPUS writes pt-BR as pt_BR, and keeps each pair once, in alphabetical order."""
    return "-".join(sorted(code.replace("-", "_") for code in codes))


def _is_missing(url: str) -> bool:
    try:
        web.version(url)
    except (web.Refused, TransientError) as error:  # the download deals with an outage
        return isinstance(error, web.Refused)
    return False


def _look_up(address: str, corpus: str, version: str, languages: Languages) -> str:
    """Each corpus, and each version, has its own codes: zh_cn, zh_CN or cmn."""
    from ...readers.languages import best_matches

    if url := _archive(address, corpus, version, languages):
        return url
    codes = _ask(address, "languages", languages="True", corpus=corpus, version=version)
    sources, targets = ([codes[at] for at in best_matches(codes, languages, s)] for s in (0, 1))
    for language, fitting in zip(languages, (sources, targets), strict=True):
        if len(fitting) > 1:
            raise InputError(
                f"{address} has {language} as {' and '.join(fitting)}. Give one of these as the "
                "language."
            )
    if sources and targets and (url := _archive(address, corpus, version, sources + targets)):
        return url
    source, target = _pair(languages).split("-")
    others = set(_ask(address, "corpora", corpora="True", source=source, target=target)) - {corpus}
    raise InputError(
        f"{address}: OPUS has no corpus of that name and version with {source}-{target} text."
        + (f" It has {', '.join(sorted(codes))}." if codes else suggestion(corpus, others))
    )


def _archive(address: str, corpus: str, version: str, codes: Iterable[str]) -> str | None:
    source, target = _pair(codes).split("-")
    query = {"corpus": corpus, "version": version, "source": source, "target": target}
    urls = (entry["url"] for entry in _ask(address, "corpora", preprocessing="moses", **query))
    return next(
        (u for u in urls if u.lower().endswith(f"/{source}-{target}.txt.zip".lower())), None
    )


def _ask(address: str, what: str, **query: str) -> list[Any]:
    def attempt() -> list[Any]:
        answer, _ = web.get_json(f"{API}?{urlencode(query)}")
        if not isinstance(answer, dict) or what not in answer:
            raise TransientError(f"the OPUS API's answer lists no {what}")
        return list(answer[what])

    return with_retries(address, attempt)


def _check_copy(copy: str, corpus: str, pair: str) -> None:
    """Every corpus's archive has the same name, so only its members tell which this is."""
    # The reader has more to say about a damaged archive.
    with suppress(BadZipFile), ZipFile(copy) as archive:
        names = (Path(name).name for name in archive.namelist())
        held = {name.partition(f".{pair}.")[0] for name in names if f".{pair}." in name}
        if held and corpus.lower() not in map(str.lower, held):
            raise InputError(
                f"{copy} holds {min(held)}, not {corpus}. In data.mirror, keep each corpus as "
                f"OPUS-CORPUS/VERSION/moses/{pair}.txt.zip."
            )
