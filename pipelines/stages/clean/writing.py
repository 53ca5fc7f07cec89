"""The two passes of `clean`: one filters and shuffles, and one removes duplicates and leaks."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import pyarrow as pa

from .... import InputError
from ....data.cleaning.filtering import deduplicate
from ....data.cleaning.held_out import FEWEST_TO_SPLIT, HeldOut, draw_held_out, too_small_to_split
from ....data.settings import DataSettings
from ....data.shards import PAIRS, SHARD_ROWS, Tally, to_parquet
from ....data.source import Roles
from ....infra.storage.artifact import Artifact, ArtifactWriter, Spec
from ...dataset_operations.cleaning import Filter, FilteredShard, Shuffle, WrittenShard, write_shard
from ...reports.directions import part_name, whole_name
from ...runner.workspace import Workspace
from ..ingest import Text
from .alignment import learn_judges_of_sources, summarize_alignment
from .ancestry import count_inherited_leaks, write_trained_on
from .steps import training_shards
from .texts import data_report, read_set, texts_of

Sets = dict[str, pa.Table]  # the pairs of each held-out set, or of each direction of one


@dataclass(frozen=True)
class Cleaning:
    """All that decides what the stage makes."""

    texts: list[Text]
    data: DataSettings
    rules: Filter
    dependencies: Spec  # the hashes of the files that the user's code reads
    ancestry: Artifact | None  # with what a parent model and its ancestors were trained on


def write_corpus(workspace: Workspace, cleaning: Cleaning, writer: ArtifactWriter) -> None:
    """Write the training shards, the held-out sets, the dropped pairs and `report.json`."""
    rules = cleaning.rules
    training = texts_of("train", cleaning.texts)
    sets = _read_given_sets(cleaning.texts, cleaning.data)
    shards = training_shards(workspace, training, rules, cleaning.dependencies)
    if rules.settings.drop_misaligned and not isinstance(rules.sides, Roles):
        judges = learn_judges_of_sources(
            workspace, cleaning.texts, cleaning.data, rules.sides, shards
        )
        rules = replace(rules, judges=judges)
    tally = Tally()

    pairs = sum(text.pairs for text in training)
    partitions = math.ceil(pairs / SHARD_ROWS)
    if isinstance(rules.sides, Roles):  # Such texts may be long, so keep about as many shards.
        partitions = max(partitions, len(shards) - len(training) + 1)
    shuffle = Shuffle(writer.folder, partitions, cleaning.data, rules.origins, cleaning.ancestry)
    readers = [shard.read for shard in shards]
    filtered = workspace.read_shards(readers).map_batches(rules).write(shuffle.write)
    for filtered_shard in filtered.values():
        writer.files |= filtered_shard.files
        tally.merge(filtered_shard.dropped)
    if tally.counts.total() == pairs:
        raise data_report(training, tally.rows(), rules.sides).nothing_left()

    sets |= _split_off(list(filtered.values()), cleaning)
    held_out = _hash_sets(sets, cleaning)

    gatherers = [partial(shuffle.read, list(filtered), number) for number in range(partitions)]
    written = (
        workspace.read_shards(gatherers)
        .map_batches(partial(deduplicate, held_out=held_out, settings=rules.settings))
        .write(partial(write_shard, shuffle, held_out))
    )
    for written_shard in written.values():
        writer.files |= written_shard.files
        tally.merge(written_shard.tally)
    if not any(name.startswith("train/") for name in writer.files):
        raise data_report(training, tally.rows(), rules.sides).nothing_left()
    key_files = [f"{number}.keys" for number in written]
    write_trained_on(shuffle.scratch, key_files, cleaning.ancestry, writer)
    shuffle.scratch.delete()

    slips = [slip for filtered_shard in filtered.values() for slip in filtered_shard.slips]
    summary = {
        "tally": tally.rows(),
        "alignment": summarize_alignment(rules.judges, slips),
        **_write_sets(sets, cleaning.data, writer),
        **_count_leaks(held_out, list(written.values()), cleaning.ancestry),
    }
    writer.write_json("report.json", summary)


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


def _split_off(filtered: list[FilteredShard], cleaning: Cleaning) -> Sets:
    """Draw each set that is split off the training text, in each direction that may give one."""
    data = cleaning.data
    origins = cleaning.rules.origins
    unit = cleaning.rules.sides.unit
    usable = sum(shard.offered for shard in filtered)
    if data.split_off and usable < FEWEST_TO_SPLIT:
        raise too_small_to_split(usable, data.split_off, unit)
    sets = {}
    directions = dict.fromkeys(origin.direction for origin in origins if origin.gives_held_out)
    for name, direction in product(data.split_off, directions):
        offered = pa.concat_tables(shard.candidates[name] for shard in filtered if shard.candidates)
        matches = [origins[part].direction == direction for part in offered["part"].to_pylist()]
        rows = draw_held_out(offered.filter(pa.array(matches, pa.bool_())), name, data.split_size)
        if not len(rows) and cleaning.ancestry:
            raise InputError(
                f"No {part_name(name, direction)} set can be split off: finetune.model or an "
                f"ancestor of it was trained on every {unit} that could go there. Give "
                f"data.{name}, or add text that is new to that model."
            )
        if not len(rows):
            raise too_small_to_split(usable, data.split_off, unit)
        sets[part_name(name, direction)] = rows
    return sets


def _hash_sets(sets: Sets, cleaning: Cleaning) -> dict[str, HeldOut]:
    """Return what keeps each whole set, over all its directions, out of the training text."""
    tables_by_set = defaultdict(list)
    for name, rows in sets.items():
        tables_by_set[whole_name(name)].append(rows)
    held_out = {}
    for name, tables in tables_by_set.items():
        if name in cleaning.data.split_off:
            held_out[name] = HeldOut.split_off(tables)
        else:
            held_out[name] = HeldOut.given(tables, cleaning.rules.sides)
    return held_out


def _write_sets(sets: Sets, data: DataSettings, writer: ArtifactWriter) -> Spec:
    """Write each held-out set, and return their sizes and the sources of the split-off pairs."""
    for name, rows in sets.items():
        writer.write(f"{name}/pairs.parquet", to_parquet(rows.select(PAIRS.names)))
    valid_first = sorted(sets, key=lambda name: whole_name(name) != "valid")
    split_off = [name for name in sets if whole_name(name) in data.split_off]
    return {
        "sizes": {name: len(sets[name]) for name in valid_first},
        "parts": {name: sets[name]["part"].to_pylist() for name in split_off},
    }


def _count_leaks(
    held_out: dict[str, HeldOut], written: list[WrittenShard], ancestry: Artifact | None
) -> Spec:
    """Return each set's leaks, and how many of its pairs an ancestor was trained on.

    The leaks are the training pairs that repeat the set, and those of the set's pairs that only
    an ancestor's training text repeats.
    """
    leaks = {name: sum(shard.leaks[name] for shard in written) for name in held_out}
    inherited = dict.fromkeys(held_out, 0)
    if ancestry:
        for name, held_out_set in held_out.items():
            repeated = [shard.repeated[name] for shard in written]
            inherited[name], further_leaks = count_inherited_leaks(held_out_set, ancestry, repeated)
            leaks[name] += further_leaks
    return {"leaks": leaks, "inherited_leaks": inherited}
