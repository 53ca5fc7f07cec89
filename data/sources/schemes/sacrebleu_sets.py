"""sacrebleu://NAME: a test set from sacreBLEU's catalogue."""

from dataclasses import replace
from typing import Any

from sacrebleu.dataset import DATASETS
from sacrebleu.dataset.tsv import TSVDataset
from sacrebleu.dataset.wmt_xml import WMTXMLDataset

from .... import InputError
from ...source import Languages, ReadOptions
from ..address import Part, path_of, suggestion

FIRST_REFERENCE = {"A", "refA", ""}
"""What WMT's XML files call the translator whose reference is read."""


def find(address: str, languages: Languages, options: ReadOptions) -> Part:
    """Return the archive of a sacreBLEU test set, with the options that read its two sides."""
    name = path_of(address).rstrip("/")
    pair = languages.name
    if name not in DATASETS:
        raise InputError(
            f"{address}: sacreBLEU has no such test set; `sacrebleu --list` names them."
            + suggestion(name, DATASETS)
        )
    dataset: Any = DATASETS[name]
    if pair not in dataset.langpairs:
        raise InputError(f"{address} has no {pair}, only {', '.join(sorted(dataset.langpairs))}.")
    if len(dataset.data) > 1:
        raise _unreadable_error(address, languages, "is spread over several downloads")

    members = dataset.langpairs[pair]
    if isinstance(dataset, WMTXMLDataset):
        entry = members if isinstance(members, dict) else {"path": members[0]}
        translators = entry.get("refs", dataset.kwargs["refs"])
        if not FIRST_REFERENCE.issuperset(translators):
            reason = f"is scored against reference {' and '.join(translators)}, not A alone"
            raise _unreadable_error(address, languages, reason)
        options = replace(options, member=entry["path"])
    elif len(members) > 2:
        raise _unreadable_error(address, languages, "has several references")
    elif isinstance(dataset, TSVDataset):
        # sacreBLEU names each side as COLUMN:FILE, and counts the columns from 0.
        source_column, table = members[0].split(":")
        target_column, _ = members[1].split(":")
        columns = (int(source_column) + 1, int(target_column) + 1)
        options = replace(options, member=table, columns=columns)
    else:
        options = replace(options, member=tuple(members))
    checksum = f"md5:{dataset.md5[0]}" if dataset.md5 else None
    return Part(tuple(dataset.data), options, checksum)


def _unreadable_error(address: str, languages: Languages, reason: str) -> InputError:
    """Return the error for a test set that cannot be read by name, which says how to save it."""
    return InputError(
        f"{address} cannot be read by name, because it {reason}. Save its two sides with "
        f"`sacrebleu -t {path_of(address)} -l {languages.name} --echo src` and `--echo ref`, "
        "and name those files."
    )
