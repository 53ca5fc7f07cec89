"""clean: ingested shards -> training shards, the validation and test sets, and a report."""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, groupby, product

import pyarrow as pa

from ... import InputError
from ...data.cleaning.filtering import deduplicate
from ...data.cleaning.held_out import (
    FEWEST_TO_SPLIT,
    HeldOut,
    draw_held_out,
    too_small_to_split,
    without_fingerprints,
)
from ...data.cleaning.rules import UserFilter
from ...data.settings import CleanSettings, DataSettings
from ...data.shards import PAIRS, SHARD_ROWS, Tally, as_references, to_parquet
from ...data.shards import sides as sides_of
from ...data.source import Languages, Roles, Synthesis
from ...infra.storage.artifact import Artifact, ArtifactWriter, Spec, digest_of
from ...infra.tracking.tracker import Point
from ..console.terminal import plural
from ..dataset_operations.cleaning import (
    Filter,
    Shuffle,
    SourceInfo,
    read_pairs,
    read_part,
    write_shard,
)
from ..dataset_operations.reading import read_shard
from ..recipe.schema import dependencies, non_default
from ..registry.gates import check_shrink
from ..reports.data import DataReport, Row
from ..reports.directions import part_name, whole_name
from ..runner.stage import current_context, stage
from .ingest import Text


@dataclass(frozen=True)
class Corpus:
    shards: Artifact
    sides: Languages
    weights: list[float]  # of the training sources
    sizes: dict[str, int]  # of the held-out sets, or of each of their directions
    leaks: dict[str, int]
    report: DataReport
    further_references: dict[str, list[list[str]]] = field(default_factory=dict)
    files: dict[str, list[str]] = field(default_factory=dict)  # that each held-out pair is from
    # Of a multilingual corpus: the direction of each training source, and of each held-out set.
    source_directions: list[Languages] = field(default_factory=list)
    set_directions: dict[str, Languages] = field(default_factory=dict)

    @property
    def validation_sets(self) -> list[str]:
        return [name for name in self.sizes if whole_name(name) == "valid"]

    def sides_of(self, name: str) -> Languages:
        return self.set_directions.get(name, self.sides)

    def digest(self, name: str) -> str:
        return self.shards.digest(f"{name}/")

    def held_out(self, name: str) -> tuple[list[str], list[str]]:
        """A validation or test set's sources and references, exactly as they were read."""
        return sides_of(read_shard(self.shards, f"{name}/pairs.parquet"))

    def places(self, name: str) -> list[str]:
        lines = read_shard(self.shards, f"{name}/pairs.parquet")["line"].to_pylist()
        return [f"{file}, line {line}" for file, line in zip(self.files[name], lines, strict=True)]

    def with_references(self, name: str) -> tuple[list[str], list[list[str]]]:
        sources, targets = self.held_out(name)
        return sources, [*as_references(targets), *self.further_references.get(name, [])]


@stage(version=1)
def clean(
    texts: list[Text],
    data: DataSettings,
    sides: Languages,
    settings: CleanSettings,
    depends_on: tuple[str, ...],
) -> Corpus:
    user_filter = UserFilter.read(settings.filter) if settings.filter else None
    spec: Spec = {
        "text": {
            name: digest_of([text.shards.digest("pairs/") for text in texts if text.set == name])
            for name in data.sets
        },
        "data": {"languages": list(sides), "split_off": data.split_off}
        | ({"split_size": data.split_size} if data.split_off else {}),
        "clean": non_default(settings, besides=("filter",)),
        "filter": user_filter and digest_of([user_filter.name, user_filter.code.hex()]),
    }
    spec |= dependencies(depends_on) if user_filter else {}
    if made := {str(n): t.synthesis.tag for n, t in enumerate(texts) if t.synthesis}:
        spec["synthetic"] = made
    training = [text for text in texts if text.set == "train"]
    if data.is_multilingual or any(text.swapped for text in texts):
        spec["directions"] = [[part_name(t.set, t.direction), t.swapped] for t in texts]
    origins = [
        SourceInfo(t.name, bool(t.synthesis), (t.synthesis or Synthesis()).tag, t.direction)
        for t in training
    ]
    make = partial(_make, texts, training, data, Filter(settings, sides, user_filter, origins))
    shards = current_context().cache.build(spec, make)

    summary = shards.json("report.json")
    sizes, leaks = summary["sizes"], summary["leaks"]
    further = {
        name: [_reference(each, size, texts) for each in data.further_references(name)]
        for name, size in sizes.items()
    }
    report = _report(training, summary["tally"], sides)
    files = {name: _files(name, texts, summary) for name in sizes}
    weights = _weights(training, report, data)
    directions = [text.direction for text in training if text.direction]
    of_sets = {part_name(whole_name(name), each): each for name in sizes for each in directions}
    corpus = Corpus(
        shards, sides, weights, sizes, leaks, report, further, files, directions, of_sets
    )
    _log(corpus, texts)
    check_shrink(report.kept, report.unit)
    return corpus


def _make(
    texts: list[Text],
    training: list[Text],
    data: DataSettings,
    rules: Filter,
    writer: ArtifactWriter,
) -> None:
    context, tally, leaks = current_context(), Tally(), Counter[str]()
    names = [
        [part_name(t.set, t.direction) for t in texts if t.set == name] or [name]
        for name in data.sets
        if name != "train"
    ]
    sets = {name: _read_set(name, texts) for name in chain(*names)}
    readers = [
        partial(read_part, part, text.shards, name, text.swapped)
        for part, text in enumerate(training)
        for name in text.shards.names("pairs/")
    ]
    pairs = sum(text.pairs for text in training)
    partitions = math.ceil(pairs / SHARD_ROWS)
    if isinstance(rules.sides, Roles):  # whose texts may be long: about a shard for each read
        partitions = max(partitions, len(readers) - len(training) + 1)
    shuffle = Shuffle(writer.folder / "scratch", partitions, data, rules.origins)

    filtered = context.read_shards(readers).map_batches(rules).write(shuffle.write)
    for dropped, _ in filtered.values():
        tally.merge(dropped)
    if not (usable := pairs - tally.counts.total()):
        raise _report(training, tally.rows(), rules.sides).nothing_left()
    for name, direction in product(data.split_off, dict.fromkeys(t.direction for t in training)):
        candidates = pa.concat_tables(of_shard[name] for _, of_shard in filtered.values())
        own = [training[part].direction == direction for part in candidates["part"].to_pylist()]
        rows = draw_held_out(candidates.filter(pa.array(own, pa.bool_())), name, data.split_size)
        if usable < FEWEST_TO_SPLIT or not len(rows):
            raise too_small_to_split(usable, data.split_off, rules.sides.unit)
        sets[part_name(name, direction)] = rows

    held_out = {
        name: HeldOut.of(sets[name])
        if name in sets
        else HeldOut.of_directions(sets[p] for p in parts)
        for name, parts in groupby(sets, whole_name)
    }
    written = (
        context.read_shards([partial(shuffle.read, list(filtered), n) for n in range(partitions)])
        .map_batches(partial(deduplicate, held_out=held_out, settings=rules.settings))
        .write(partial(write_shard, writer.folder, list(held_out)))
    )
    for files, outcome, repeats in written.values():
        writer.files |= files
        tally.merge(outcome)
        leaks.update(repeats)
    if not writer.files:
        raise _report(training, tally.rows(), rules.sides).nothing_left()
    shuffle.scratch.delete()

    sizes = {
        name: len(sets[name]) for name in sorted(sets, key=lambda name: whole_name(name) != "valid")
    }
    for name, rows in sets.items():
        writer.write(f"{name}/pairs.parquet", to_parquet(without_fingerprints(rows)))
    parts = {
        name: sets[name]["part"].to_pylist() for name in sets if whole_name(name) in data.split_off
    }
    summary = {"tally": tally.rows(), "sizes": sizes, "leaks": leaks, "parts": parts}
    writer.write_json("report.json", summary)


def _files(name: str, texts: list[Text], summary: Spec) -> list[str]:
    if given := [text.name for text in _texts_of(name, texts) for _ in range(text.pairs)]:
        return given
    training = [text for text in texts if text.set == "train"]
    if "parts" in summary:
        return [training[part].name for part in summary["parts"][name]]
    real = [text.name for text in training if not text.synthesis]  # an older result does not say
    file = real[0] if len(real) == 1 else "one of the training files"
    return [file] * int(summary["sizes"][name])


def _report(training: list[Text], cleaned: list[Row], sides: Languages) -> DataReport:
    skipped = [row | {"part": n} for n, text in enumerate(training) for row in text.skipped]
    names = [text.name for text in training]
    languages = ("", "") if training[0].direction else sides
    return DataReport(names, skipped + cleaned, unit=sides.unit, languages=languages)


def _weights(training: list[Text], report: DataReport, data: DataSettings) -> list[float]:
    """Each source's own. Directions are evened out by temperature, and the epoch keeps its size."""
    if not data.is_multilingual:
        return [text.weight for text in training]
    sizes = dict.fromkeys(data.all_directions, 0.0)
    for row in (row for row in report.rows if row["rule"] == "kept"):
        text = training[row["part"]]
        sizes[text.direction or data.languages] += row["count"] * text.weight
    if empty := [direction.name for direction in sizes if not sizes[direction]]:
        raise InputError(
            f"No training pair is left for {empty[0]}. Add text, or take it out of data.directions."
        )
    shares = {
        direction: size ** (1 / data.sampling_temperature) for direction, size in sizes.items()
    }
    factors = {d: shares[d] / sum(shares.values()) * sum(sizes.values()) / sizes[d] for d in sizes}
    return [round(text.weight * factors[text.direction or data.languages], 6) for text in training]


def _texts_of(name: str, texts: list[Text]) -> list[Text]:
    return [text for text in texts if name in (text.set, part_name(text.set, text.direction))]


def _read_set(name: str, texts: list[Text]) -> pa.Table:
    shards = [
        read_pairs(text.shards, shard, text.swapped)
        for text in _texts_of(name, texts)
        for shard in text.shards.names("pairs/")
    ]
    if not shards:
        raise InputError(f"The {name} set is empty. `attnflow inspect` shows what is read.")
    return pa.concat_tables([PAIRS.empty_table(), *shards])


def _reference(name: str, size: int, texts: list[Text]) -> list[str]:
    _, reference = sides_of(_read_set(name, texts))
    if len(reference) != size:
        files = ", ".join(text.name.split(" + ")[-1] for text in texts if text.set == name)
        raise InputError(
            f"{files}: {name} has {len(reference):,} lines, but the set has {size:,} pairs. "
            "`attnflow inspect` shows what is read."
        )
    return reference


def _log(corpus: Corpus, texts: list[Text]) -> None:
    context = current_context()
    kept, dropped = corpus.report.kept, corpus.report.dropped
    for name, pairs in {"train": kept, **corpus.sizes}.items():
        origins = [text.name for text in _texts_of(name, texts)]
        where = ", ".join(origins[:20]) or "split off from train"
        context.tracker.dataset(name, corpus.digest(name), where, pairs)
    counts = {"kept": kept} | {f"dropped/{rule}": count for rule, count in dropped.items()}
    counts |= {f"leaks/{name}": count for name, count in corpus.leaks.items()}
    context.tracker.points(Point(f"data/{name}", count) for name, count in counts.items())
    corpus.report.log(context.tracker)
    if warning := corpus.report.warning():
        context.log.warn(warning)
    held = ", ".join(f"{size:,} {name}" for name, size in corpus.sizes.items())
    context.log.report(
        f"{plural(kept, corpus.report.unit)} kept, {dropped.total():,} dropped; {held}",
        corpus.shards,
        valid_text=corpus.digest("valid"),
    )
