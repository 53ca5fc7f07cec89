"""opus://Corpus[/version]: a corpus of the OPUS collection, as line-aligned text in a zip."""

import re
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
    # OPUS writes pt-BR as pt_BR, and keeps each pair once, in alphabetical order.
    first, second = sorted(code.replace("-", "_") for code in languages)
    url = f"{FILES}/OPUS-{corpus}/{version}/moses/{first}-{second}.txt.zip"
    if version == "latest" and not copy_of(url, mirror):
        url = _latest(address, corpus, first, second)
    if copy := copy_of(url, mirror):
        _check_copy(copy, corpus, f"{first}-{second}")
    return url


def _latest(address: str, corpus: str, first: str, second: str) -> str:
    pair = {"source": first, "target": second}
    for entry in _ask(address, corpus=corpus, version="latest", preprocessing="moses", **pair):
        if entry["url"].lower().endswith(f"/{first}-{second}.txt.zip".lower()):
            return str(entry["url"])
    others = set(_ask(address, corpora="True", **pair)) - {corpus}
    raise InputError(
        f"{address}: OPUS has no corpus of that name with {first}-{second} text."
        + suggestion(corpus, others)
    )


def _ask(address: str, **query: str) -> list[Any]:
    def attempt() -> list[Any]:
        answer, _ = web.get_json(f"{API}?{urlencode(query)}")
        if not isinstance(answer, dict) or "corpora" not in answer:
            raise TransientError("the OPUS API's answer lists no corpora")
        return list(answer["corpora"])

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
