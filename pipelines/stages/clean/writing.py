"""The two passes of `clean`: one filters and shuffles, and one removes duplicates and leaks."""

import math
from collections import Counter
from functools import partial
from itertools import groupby, product

import pyarrow as pa

from ....data.cleaning.filtering import deduplicate
from ....data.cleaning.held_out import (
    FEWEST_TO_SPLIT,
    HeldOut,
    draw_held_out,
    too_small_to_split,
    without_fingerprints,
)
from ....data.settings import DataSettings
from ....data.shards import SHARD_ROWS, Tally, to_parquet
from ....data.source import Roles
from ....infra.storage.artifact import ArtifactWriter
from ...dataset_operations.cleaning import Filter, Shuffle, read_part, write_shard
from ...reports.directions import part_name, whole_name
from ...runner.workspace import Workspace
from ..ingest import Text
from .texts import data_report, read_set, texts_of

Sets = dict[str, pa.Table]  # the pairs of each held-out set, or of each direction of one


def write_corpus(
    workspace: Workspace,
    texts: list[Text],
    data: DataSettings,
    rules: Filter,
    writer: ArtifactWriter,
) -> None:
    """Write the cleaned training shards, the held-out sets and `report.json` into an artifact."""
    training = texts_of("train", texts)
    sets = _read_given_sets(texts, data)
    tally = Tally()

    readers = [
        partial(read_part, part, text.shards, name, text.swapped)
        for part, text in enumerate(training)
        for name in text.shards.names("pairs/")
    ]
    pairs = sum(text.pairs for text in training)
    partitions = math.ceil(pairs / SHARD_ROWS)
    if isinstance(rules.sides, Roles):  # Such texts may be long, so keep about as many shards.
        partitions = max(partitions, len(readers) - len(training) + 1)
    shuffle = Shuffle(writer.folder / "scratch", partitions, data, rules.origins)
    filtered = workspace.read_shards(readers).map_batches(rules).write(shuffle.write)
    for dropped, _ in filtered.values():
        tally.merge(dropped)
    usable = pairs - tally.counts.total()
    if not usable:
        raise data_report(training, tally.rows(), rules.sides).nothing_left()

    candidates = [of_shard for _, of_shard in filtered.values()]
    sets |= _split_off(candidates, training, data, usable, rules.sides.unit)
    held_out = _fingerprints(sets)

    readers = [partial(shuffle.read, list(filtered), number) for number in range(partitions)]
    written = (
        workspace.read_shards(readers)
        .map_batches(partial(deduplicate, held_out=held_out, settings=rules.settings))
        .write(partial(write_shard, writer.folder, list(held_out)))
    )
    leaks: Counter[str] = Counter()
    for files, shard_tally, shard_leaks in written.values():
        writer.files |= files
        tally.merge(shard_tally)
        leaks.update(shard_leaks)
    if not writer.files:
        raise data_report(training, tally.rows(), rules.sides).nothing_left()
    shuffle.scratch.delete()
    _write_sets_and_report(sets, data, tally, leaks, writer)


def _read_given_sets(texts: list[Text], data: DataSettings) -> Sets:
    """Read the held-out sets that have files of their own, each direction apart."""
    sets = {}
    for name in data.sets:
        if name == "train":
            continue
        parts = [part_name(name, text.direction) for text in texts if text.set == name]
        for part in dict.fromkeys(parts or [name]):
            sets[part] = read_set(part, texts)
    return sets


def _split_off(
    candidates: list[Sets], training: list[Text], data: DataSettings, usable: int, unit: str
) -> Sets:
    """Draw each set that is split off the training text, in each direction.

    `candidates` holds each shard's offer for each such set. `usable` counts the filtered pairs.
    """
    sets = {}
    directions = dict.fromkeys(text.direction for text in training)
    for name, direction in product(data.split_off, directions):
        offered = pa.concat_tables(of_shard[name] for of_shard in candidates)
        matches = [training[part].direction == direction for part in offered["part"].to_pylist()]
        rows = draw_held_out(offered.filter(pa.array(matches, pa.bool_())), name, data.split_size)
        if usable < FEWEST_TO_SPLIT or not len(rows):
            raise too_small_to_split(usable, data.split_off, unit)
        sets[part_name(name, direction)] = rows
    return sets


def _fingerprints(sets: Sets) -> dict[str, HeldOut]:
    """Return what keeps each whole set, over all its directions, out of the training text."""
    held_out = {}
    for name, parts in groupby(sets, whole_name):
        if name in sets:
            held_out[name] = HeldOut.of(sets[name])
        else:
            held_out[name] = HeldOut.of_directions(sets[part] for part in parts)
    return held_out


def _write_sets_and_report(
    sets: Sets, data: DataSettings, tally: Tally, leaks: Counter[str], writer: ArtifactWriter
) -> None:
    """Write each held-out set, and `report.json` with the counts of the whole stage."""
    for name, rows in sets.items():
        writer.write(f"{name}/pairs.parquet", to_parquet(without_fingerprints(rows)))
    valid_first = sorted(sets, key=lambda name: whole_name(name) != "valid")
    split_off = [name for name in sets if whole_name(name) in data.split_off]
    summary = {
        "tally": tally.rows(),
        "sizes": {name: len(sets[name]) for name in valid_first},
        "leaks": leaks,
        "parts": {name: sets[name]["part"].to_pylist() for name in split_off},
    }
    writer.write_json("report.json", summary)
