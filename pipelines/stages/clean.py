"""clean: ingested shards -> training shards, the validation and test sets, and a report."""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa

from ... import InputError
from ...data.cleaning import passes
from ...data.cleaning.held_out import FEWEST_TO_SPLIT, HeldOut, lowest, plain, too_small_to_split
from ...data.cleaning.rules import Rules, UserFilter
from ...data.shards import PAIRS, SHARD_ROWS, Tally, as_references, from_parquet, sides, to_parquet
from ...data.source import Roles
from ...infra.storage.artifact import Artifact, Attempt, Spec, digest_of
from ...infra.storage.folder import Folder
from ...infra.tracking.tracker import Point
from ..recipe.schema import Recipe, chosen
from ..reports.data import DataReport
from ..runs.context import Run, stage
from ..terminal import plural
from .ingest import Text


@dataclass(frozen=True)
class Corpus:
    shards: Artifact
    weights: list[float]  # of the training sources
    sizes: dict[str, int]  # of the held-out sets
    leaks: dict[str, int]
    report: DataReport
    further_references: dict[str, list[list[str]]] = field(default_factory=dict)

    def digest(self, name: str) -> str:
        return self.shards.digest(f"{name}/")

    def held_out(self, name: str) -> tuple[list[str], list[str]]:
        """A validation or test set's sources and references, exactly as they were read."""
        return sides(from_parquet(self.shards.read(f"{name}/pairs.parquet")))

    def with_references(self, name: str) -> tuple[list[str], list[list[str]]]:
        sources, targets = self.held_out(name)
        return sources, [*as_references(targets), *self.further_references.get(name, [])]


@stage(version=1)
def clean(run: Run, texts: list[Text]) -> Corpus:
    data, settings = run.recipe.data, run.recipe.clean
    user_filter = UserFilter.read(settings.filter) if settings.filter else None
    spec: Spec = {
        "text": {
            name: digest_of([text.shards.digest("pairs/") for text in texts if text.set == name])
            for name in data.sets
        },
        "data": {"languages": list(run.recipe.sides), "split_off": data.split_off}
        | ({"split_size": data.split_size} if data.split_off else {}),
        "clean": chosen(settings, besides=("filter",)),
        "filter": user_filter and digest_of([user_filter.name, user_filter.code.hex()]),
    }
    if made := {str(n): t.synthesis.tag for n, t in enumerate(texts) if t.synthesis}:
        spec["synthetic"] = made
    shards = run.build(spec, partial(_make, run, texts, user_filter))

    summary, training = shards.json("report.json"), _training(texts)
    report = DataReport.of(training, summary["tally"], run.recipe.sides.unit)
    weights = [text.weight for text in training]
    further = {
        name: [_reference(each, size, texts) for each in data.further_references(name)]
        for name, size in summary["sizes"].items()
    }
    corpus = Corpus(shards, weights, summary["sizes"], summary["leaks"], report, further)
    _log(run, corpus, texts)
    return corpus


def _training(texts: list[Text]) -> list[Text]:
    return [text for text in texts if text.set == "train"]


def _make(run: Run, texts: list[Text], user_filter: UserFilter | None, attempt: Attempt) -> None:
    recipe, training, scratch = run.recipe, _training(texts), attempt.folder / "scratch"
    sets = {name: _given(name, texts) for name in recipe.data.sets if name != "train"}
    buckets = range(math.ceil(sum(text.pairs for text in training) / SHARD_ROWS))
    shards = [
        (f"{part}-{number}.arrow", part, text, name)
        for part, text in enumerate(training)
        for number, name in enumerate(text.shards.names("pairs/"))
    ]

    if isinstance(recipe.sides, Roles):  # whose texts may be long: about a shard for each read
        buckets = range(max(len(buckets), len(shards) - len(training) + 1))

    tally, leaks, unit = Tally(), Counter[str](), recipe.sides.unit
    sifted = run.map(partial(_sift, recipe, user_filter, scratch, len(buckets)), shards)
    for dropped, _ in sifted:
        tally.merge(dropped)
    usable = sum(text.pairs for text in training) - tally.counts.total()
    if not usable:
        raise DataReport.of(training, tally.rows(), unit).nothing_left()
    for name in recipe.data.split_off:
        candidates = pa.concat_tables(lowest_of_shard[name] for _, lowest_of_shard in sifted)
        sets[name] = lowest(candidates, name, recipe.data.split_size)
        if usable < FEWEST_TO_SPLIT or not len(sets[name]):
            raise too_small_to_split(usable, recipe.data.split_off, unit)

    held_out = {name: HeldOut.of(pairs) for name, pairs in sets.items()}
    settle = partial(_settle, recipe, held_out, scratch, [shard[0] for shard in shards], attempt)
    for outcome, repeats in run.map_into(attempt, settle, buckets):
        tally.merge(outcome)
        leaks.update(repeats)
    if not attempt.files:
        raise DataReport.of(training, tally.rows(), unit).nothing_left()
    scratch.delete()

    sizes = {name: len(sets[name]) for name in sorted(sets, key=lambda name: name != "valid")}
    for name, pairs in sets.items():
        attempt.write(f"{name}/pairs.parquet", to_parquet(plain(pairs)))
    attempt.write_json("report.json", {"tally": tally.rows(), "sizes": sizes, "leaks": leaks})


def _given(name: str, texts: list[Text]) -> pa.Table:
    shards = [
        from_parquet(text.shards.read(shard))
        for text in texts
        if text.set == name
        for shard in text.shards.names("pairs/")
    ]
    if not shards:
        raise InputError(f"The {name} set is empty. `attnflow inspect` shows what is read.")
    return pa.concat_tables([PAIRS.empty_table(), *shards])


def _reference(name: str, size: int, texts: list[Text]) -> list[str]:
    _, reference = sides(_given(name, texts))
    if len(reference) != size:
        files = ", ".join(text.name.split(" + ")[-1] for text in texts if text.set == name)
        raise InputError(
            f"{files}: {name} has {len(reference):,} lines, but the set has {size:,} pairs. "
            "`attnflow inspect` shows what is read."
        )
    return reference


def _sift(
    recipe: Recipe,
    user_filter: UserFilter | None,
    scratch: Folder,
    buckets: int,
    shard: tuple[str, int, Text, str],
) -> tuple[Tally, dict[str, pa.Table]]:
    output, part, text, name = shard
    rules = Rules(recipe.clean, recipe.sides, user_filter)
    tag = text.synthesis.tag if text.synthesis else None
    sifted, tally = passes.sift(from_parquet(text.shards.read(name)), part, text.name, rules, tag)
    scratch.write(output, passes.deal(sifted, buckets), durable=False)
    real = sifted.slice(0, 0) if text.synthesis else sifted  # no score is taken on a model's text
    return tally, {n: lowest(real, n, recipe.data.split_size) for n in recipe.data.split_off}


def _settle(
    recipe: Recipe,
    held_out: dict[str, HeldOut],
    scratch: Folder,
    files: list[str],
    attempt: Attempt,
    bucket: int,
) -> tuple[Tally, dict[str, int]]:
    settled = passes.settle(
        passes.collect(map(scratch.open, files), bucket), held_out, recipe.clean
    )
    if len(settled.pairs):
        attempt.write(f"train/{bucket:05}.parquet", to_parquet(settled.pairs))
    return settled.tally, settled.leaks


def _log(run: Run, corpus: Corpus, texts: list[Text]) -> None:
    kept, dropped = corpus.report.kept, corpus.report.dropped
    for name, pairs in {"train": kept, **corpus.sizes}.items():
        origins = [text.name for text in texts if text.set == name]
        where = ", ".join(origins[:20]) or "split off from train"
        run.tracker.dataset(name, corpus.digest(name), where, pairs)
    counts = {"kept": kept} | {f"dropped/{rule}": count for rule, count in dropped.items()}
    counts |= {f"leaks/{name}": count for name, count in corpus.leaks.items()}
    run.tracker.points(Point(f"data/{name}", count) for name, count in counts.items())
    corpus.report.log(run.tracker)
    if warning := corpus.report.warning():
        run.warn(warning)
    held = ", ".join(f"{size:,} {name}" for name, size in corpus.sizes.items())
    run.report(
        f"{plural(kept, corpus.report.unit)} kept, {dropped.total():,} dropped; {held}",
        corpus.shards,
        valid_text=corpus.digest("valid"),
    )
