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
    """Return the URL of an OPUS corpus's archive for these languages."""
    parsed = re.fullmatch(r"(?P<corpus>[\w.+-]+)(?:/(?P<version>[\w.+-]+))?/?", path_of(address))
    if not parsed:
        raise InputError(
            f"{address} names no corpus. Write opus://CORPUS or opus://CORPUS/VERSION, "
            "as in opus://Europarl/v8."
        )
    corpus = parsed["corpus"]
    version = parsed["version"] or "latest"
    url = f"{FILES}/OPUS-{corpus}/{version}/moses/{_pair_name(languages)}.txt.zip"
    if not copy_of(url, mirror) and (version == "latest" or _is_missing(url)):
        url = _look_up_url(address, corpus, version, languages)
    if copy := copy_of(url, mirror):
        pair_name = url.rpartition("/")[2].removesuffix(".txt.zip")
        _check_mirror_copy(copy, corpus, pair_name)
    return url


def _pair_name(codes: Iterable[str]) -> str:
    """Return OPUS's name for a pair of languages, in alphabetical order: en-pt_BR."""
    return "-".join(sorted(code.replace("-", "_") for code in codes))


def _is_missing(url: str) -> bool:
    """Return whether the server answers that it has no file for us at this URL."""
    try:
        web.version(url)
    except web.Refused:
        return True
    except TransientError:
        return False  # The download deals with an outage.
    return False


def _look_up_url(address: str, corpus: str, version: str, languages: Languages) -> str:
    """Ask OPUS for the URL of a corpus's archive, under whichever language codes the corpus uses.

    Each corpus, and each version, has its own codes: zh_cn, zh_CN or cmn.
    """
    if url := _archive_url(address, corpus, version, languages):
        return url
    codes = _ask_api(address, "languages", languages="True", corpus=corpus, version=version)
    source_code = _code_in_corpus(address, codes, languages, side=0)
    target_code = _code_in_corpus(address, codes, languages, side=1)
    if source_code and target_code:
        url = _archive_url(address, corpus, version, (source_code, target_code))
    if url:
        return url

    source, target = _pair_name(languages).split("-")
    corpora = _ask_api(address, "corpora", corpora="True", source=source, target=target)
    other_corpora = set(corpora) - {corpus}
    hint = f" It has {', '.join(sorted(codes))}." if codes else suggestion(corpus, other_corpora)
    raise InputError(
        f"{address}: OPUS has no corpus of that name and version with {source}-{target} text.{hint}"
    )


def _code_in_corpus(address: str, codes: list[str], languages: Languages, side: int) -> str | None:
    """Return the one of a corpus's codes that names our source (0) or target (1), or None."""
    from ...readers.languages import best_matches

    matching = [codes[index] for index in best_matches(codes, languages, side)]
    if len(matching) > 1:
        raise InputError(
            f"{address} has {languages[side]} as {' and '.join(matching)}. Give one of these as "
            "the language."
        )
    return matching[0] if matching else None


def _archive_url(address: str, corpus: str, version: str, codes: Iterable[str]) -> str | None:
    """Ask OPUS for the URL of a corpus's archive with exactly these two codes, or return None."""
    source, target = _pair_name(codes).split("-")
    query = {"corpus": corpus, "version": version, "source": source, "target": target}
    ending = f"/{source}-{target}.txt.zip".lower()
    for entry in _ask_api(address, "corpora", preprocessing="moses", **query):
        if entry["url"].lower().endswith(ending):
            return str(entry["url"])
    return None


def _ask_api(address: str, key: str, **query: str) -> list[Any]:
    """Send a query to the OPUS API, with retries, and return the list under a key of its answer."""

    def attempt() -> list[Any]:
        answer, _ = web.get_json(f"{API}?{urlencode(query)}")
        if not isinstance(answer, dict) or key not in answer:
            raise TransientError(f"the OPUS API's answer lists no {key}")
        return list(answer[key])

    return with_retries(address, attempt)


def _check_mirror_copy(copy: str, corpus: str, pair: str) -> None:
    """Raise InputError if the mirror's copy of an archive holds another corpus than this one.

    Every corpus's archive has the same name, so only its members tell which it is.
    """
    # The reader has more to say about a damaged archive.
    with suppress(BadZipFile), ZipFile(copy) as archive:
        names = (Path(name).name for name in archive.namelist())
        corpora = {name.partition(f".{pair}.")[0] for name in names if f".{pair}." in name}
        if corpora and corpus.lower() not in map(str.lower, corpora):
            raise InputError(
                f"{copy} holds {min(corpora)}, not {corpus}. In data.mirror, keep each corpus as "
                f"OPUS-CORPUS/VERSION/moses/{pair}.txt.zip."
            )
