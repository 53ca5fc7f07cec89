"""clean: ingested shards -> training shards, the validation and test sets, and a report."""

from functools import partial

from .... import InputError
from ....data.cleaning.rules import UserFilter
from ....data.settings import CleanSettings, DataSettings
from ....data.shards import sides as sides_of
from ....data.source import Languages, Synthesis
from ....infra.storage.artifact import Artifact, Spec, digest_of
from ....infra.tracking.tracker import Point
from ...console.terminal import plural
from ...dataset_operations.cleaning import Filter, SourceInfo
from ...recipe.schema import dependencies, non_default
from ...registry.gates import Rejected, check_corpus_size
from ...reports.data import DataReport
from ...reports.directions import part_name, whole_name
from ...runner.report import DatasetInput, Report, StageResult
from ...runner.stage import stage
from ...runner.workspace import Workspace
from ..ingest import Text
from .corpus import Corpus
from .texts import data_report, read_set, texts_of
from .writing import write_corpus

__all__ = ["Corpus", "clean"]

MOST_NAMED_FILES = 20  # in the location of a set in MLflow


@stage(version=1)
def clean(
    workspace: Workspace,
    texts: list[Text],
    data: DataSettings,
    sides: Languages,
    settings: CleanSettings,
    depends_on: tuple[str, ...],
) -> StageResult[Corpus]:
    """Filter, shuffle and deduplicate the training text, and keep the held-out sets out of it.

    A corpus that has shrunk by more than `registry.max_shrink` is reported, and then rejected.
    """
    user_filter = UserFilter.read(settings.filter) if settings.filter else None
    spec = _spec(texts, data, sides, settings)
    if user_filter:
        spec["filter"] = digest_of([user_filter.name, user_filter.code.hex()])
        spec |= dependencies(depends_on)
    origins = [_source_info(text) for text in texts_of("train", texts)]
    rules = Filter(settings, sides, user_filter, origins)
    shards = workspace.cache.build(spec, partial(write_corpus, workspace, texts, data, rules))

    corpus = _open_corpus(shards, texts, data, sides)
    report = _report(corpus, texts)
    try:
        check_corpus_size(workspace, corpus.report.kept, corpus.report.unit)
    except Rejected as rejection:
        return StageResult(corpus, report, rejection)
    return StageResult(corpus, report)


def _spec(texts: list[Text], data: DataSettings, sides: Languages, settings: CleanSettings) -> Spec:
    """Return the stage's cache key, as it is without a filter of the user's."""
    digests = {
        name: digest_of([text.shards.digest("pairs/") for text in texts if text.set == name])
        for name in data.sets
    }
    spec: Spec = {
        "text": digests,
        "data": {"languages": list(sides), "split_off": data.split_off},
        "clean": non_default(settings, besides=("filter",)),
        "filter": None,
    }
    if data.split_off:
        spec["data"]["split_size"] = data.split_size
    tags = {str(index): text.synthesis.tag for index, text in enumerate(texts) if text.synthesis}
    if tags:
        spec["synthetic"] = tags
    if data.is_multilingual or any(text.swapped for text in texts):
        spec["directions"] = [[part_name(text.set, text.direction), text.swapped] for text in texts]
    return spec


def _source_info(text: Text) -> SourceInfo:
    """Return what the workers need to know of one training text."""
    tag = (text.synthesis or Synthesis()).tag
    return SourceInfo(text.name, bool(text.synthesis), tag, text.direction)


def _open_corpus(
    shards: Artifact, texts: list[Text], data: DataSettings, sides: Languages
) -> Corpus:
    """Return the corpus in a cleaned artifact, with today's file names, weights and references."""
    summary = shards.json("report.json")
    sizes = summary["sizes"]
    further_references = {
        name: [_read_reference(other, size, texts) for other in data.further_references(name)]
        for name, size in sizes.items()
    }
    training = texts_of("train", texts)
    report = data_report(training, summary["tally"], sides)
    directions = [text.direction for text in training if text.direction]
    set_directions = {
        part_name(whole_name(name), direction): direction
        for name in sizes
        for direction in directions
    }
    return Corpus(
        shards=shards,
        sides=sides,
        weights=_sampling_weights(training, report, data),
        sizes=sizes,
        leaks=summary["leaks"],
        report=report,
        further_references=further_references,
        files={name: _file_of_each_pair(name, texts, summary) for name in sizes},
        source_directions=directions,
        set_directions=set_directions,
    )


def _read_reference(name: str, size: int, texts: list[Text]) -> list[str]:
    """Read the lines of a further reference, and refuse it unless there are `size` of them."""
    _, reference = sides_of(read_set(name, texts))
    if len(reference) != size:
        files = ", ".join(text.name.split(" + ")[-1] for text in texts if text.set == name)
        raise InputError(
            f"{files}: {name} has {len(reference):,} lines, but the set has {size:,} pairs. "
            "`attnflow inspect` shows what is read."
        )
    return reference


def _file_of_each_pair(name: str, texts: list[Text], summary: Spec) -> list[str]:
    """Return, for each pair of a held-out set, the name of the file that it was read from."""
    if given := [text.name for text in texts_of(name, texts) for _ in range(text.pairs)]:
        return given
    training = texts_of("train", texts)
    if "parts" in summary:
        return [training[part].name for part in summary["parts"][name]]
    # What an earlier release has stored does not say.
    real = [text.name for text in training if not text.synthesis]
    file = real[0] if len(real) == 1 else "one of the training files"
    return [file] * int(summary["sizes"][name])


def _sampling_weights(training: list[Text], report: DataReport, data: DataSettings) -> list[float]:
    """Return the weight with which training samples each source.

    Several directions are evened out by temperature, in such a way that an epoch keeps its size.
    """
    if not data.is_multilingual:
        return [text.weight for text in training]
    sizes = dict.fromkeys(data.all_directions, 0.0)
    for row in report.rows:
        if row["rule"] == "kept":
            text = training[row["part"]]
            sizes[text.direction or data.languages] += row["count"] * text.weight
    if empty := [direction.name for direction in sizes if not sizes[direction]]:
        raise InputError(
            f"No training pair is left for {empty[0]}. Add text, or take it out of data.directions."
        )
    shares = {
        direction: size ** (1 / data.sampling_temperature) for direction, size in sizes.items()
    }
    factors = {
        direction: shares[direction] / sum(shares.values()) * sum(sizes.values()) / size
        for direction, size in sizes.items()
    }
    return [round(text.weight * factors[text.direction or data.languages], 6) for text in training]


def _report(corpus: Corpus, texts: list[Text]) -> Report:
    """Return the stage's report: the sets, what each rule dropped, and the data report's pages."""
    kept = corpus.report.kept
    dropped = corpus.report.dropped
    held_out = ", ".join(f"{size:,} {name}" for name, size in corpus.sizes.items())
    report = Report(
        f"{plural(kept, corpus.report.unit)} kept, {dropped.total():,} dropped; {held_out}",
        str(corpus.shards.folder),
        facts={"valid_text": corpus.digest("valid")},
        files=corpus.report.files(),
    )
    for name, pairs in {"train": kept, **corpus.sizes}.items():
        files = [text.name for text in texts_of(name, texts)]
        location = ", ".join(files[:MOST_NAMED_FILES]) or "split off from train"
        report.datasets.append(DatasetInput(name, corpus.digest(name), location, pairs))
    report.metrics = [
        Point("data/kept", kept),
        *(Point(f"data/dropped/{rule}", count) for rule, count in dropped.items()),
        *(Point(f"data/leaks/{name}", count) for name, count in corpus.leaks.items()),
    ]
    if warning := corpus.report.warning():
        report.warnings.append(warning)
    return report
