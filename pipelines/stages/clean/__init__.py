"""clean: ingested shards -> training shards, the validation and test sets, and a report."""

from dataclasses import replace
from functools import partial

from .... import InputError
from ....data.cleaning.rules import RULES
from ....data.cleaning.trained_on import TRAINED_ON
from ....data.cleaning.user_code import UserCode, read_steps, step_rule
from ....data.settings import CleanSettings, DataSettings
from ....data.shards import sides as sides_of
from ....data.source import Languages, Synthesis
from ....infra.storage.artifact import Artifact, Spec, digest_of
from ....infra.tracking.tracker import Point
from ...console.terminal import near, plural
from ...dataset_operations.cleaning import Filter, SourceInfo
from ...recipe.schema import dependencies, non_default
from ...registry.gates import Rejected, check_corpus_size
from ...reports.data import DataReport
from ...reports.directions import part_name, whole_name
from ...runner.report import DatasetInput, Report, StageResult
from ...runner.stage import stage
from ...runner.workspace import Workspace
from ..ingest import Text
from .alignment import add_alignment
from .ancestry import find_ancestry
from .corpus import Corpus
from .dropped_file import build_dropped_file
from .steps import without_unfinished_text
from .texts import data_report, read_set, texts_of
from .writing import Cleaning, write_corpus

__all__ = ["Corpus", "clean"]

MOST_NAMED_FILES = 20  # in the location of a set in MLflow


@stage(version=4)
def clean(
    workspace: Workspace,
    texts: list[Text],
    data: DataSettings,
    sides: Languages,
    settings: CleanSettings,
    depends_on: tuple[str, ...],
    parent: str | None,
) -> StageResult[Corpus]:
    """Filter, shuffle and deduplicate the training text, and keep the held-out sets out of it.

    `parent` is the model that the run fine-tunes. A corpus that has shrunk by more than
    `registry.max_shrink` is reported, and then rejected.
    """
    training = texts_of("train", texts)
    user_filter = UserCode.read("clean.filter", settings.filter) if settings.filter else None
    origins = [_source_info(text, settings) for text in training]
    rules = Filter(settings, sides, user_filter, origins)
    has_code = user_filter or any(origin.steps for origin in origins)
    files_read = dependencies(depends_on) if has_code else {}
    cleaning = Cleaning(texts, data, rules, files_read, find_ancestry(workspace, parent))
    shards = workspace.cache.build(_spec(cleaning), partial(write_corpus, workspace, cleaning))

    corpus = _open_corpus(shards, cleaning)
    dropped_file = build_dropped_file(workspace, shards, training)
    corpus = replace(corpus, report=replace(corpus.report, dropped_file=dropped_file))
    report = _report(corpus, cleaning)
    add_alignment(report, shards.json("report.json")["alignment"], training)
    try:
        check_corpus_size(workspace, corpus.report.kept, corpus.report.unit)
    except Rejected as rejection:
        return StageResult(corpus, report, rejection)
    return StageResult(corpus, report)


def _spec(cleaning: Cleaning) -> Spec:
    """Return the stage's cache key."""
    texts = cleaning.texts
    data = cleaning.data
    rules = cleaning.rules
    digests = {
        name: digest_of([text.shards.digest("pairs/") for text in texts if text.set == name])
        for name in data.sets
    }
    spec: Spec = {
        "text": digests,
        "data": {"languages": list(rules.sides), "split_off": data.split_off},
        "clean": non_default(rules.settings, besides=("filter", "steps")),
        "filter": rules.user_filter.digest if rules.user_filter else None,
        "steps": {
            str(part): digest_of([step.digest for step in origin.steps])
            for part, origin in enumerate(rules.origins)
            if origin.steps
        },
        "what the parent was trained on": None,
        **cleaning.dependencies,
    }
    if cleaning.ancestry:
        spec["what the parent was trained on"] = cleaning.ancestry.files[TRAINED_ON].sha256
    if data.split_off:
        spec["data"]["split_size"] = data.split_size
        spec["data"]["held_out"] = [origin.gives_held_out for origin in rules.origins]
    tags = {str(index): text.synthesis.tag for index, text in enumerate(texts) if text.synthesis}
    if tags:
        spec["synthetic"] = tags
    if data.is_multilingual or any(text.swapped for text in texts):
        spec["directions"] = [[part_name(text.set, text.direction), text.swapped] for text in texts]
    return spec


def _source_info(text: Text, settings: CleanSettings) -> SourceInfo:
    """Return what the workers need to know of one training text."""
    tag = (text.synthesis or Synthesis()).tag
    steps = read_steps(settings.steps, text.steps)
    return SourceInfo(text.name, text.held_out, tag, text.direction, steps)


def _open_corpus(shards: Artifact, cleaning: Cleaning) -> Corpus:
    """Return the corpus in a cleaned artifact, with today's file names, weights and references."""
    texts = cleaning.texts
    data = cleaning.data
    sides = cleaning.rules.sides
    summary = shards.json("report.json")
    sizes = summary["sizes"]
    further_references = {
        name: [_read_reference(other, size, texts) for other in data.further_references(name)]
        for name, size in sizes.items()
    }
    training = texts_of("train", texts)
    report = data_report(training, summary["tally"], sides)
    report = replace(report, rows=without_unfinished_text(report.rows, cleaning.rules.origins))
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
        inherited_leaks=summary["inherited_leaks"],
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
    return [training[part].name for part in summary["parts"][name]]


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


def _report(corpus: Corpus, cleaning: Cleaning) -> Report:
    """Return the stage's report: the sets, what each rule dropped, and the data report's pages."""
    kept = corpus.report.kept
    dropped = corpus.report.dropped
    dropped_file = corpus.report.dropped_file
    step_rules = [
        step_rule(step.name) for origin in cleaning.rules.origins for step in origin.steps
    ]
    by_rule = dict.fromkeys([*step_rules, *RULES], 0) | dropped
    held_out = ", ".join(f"{size:,} {name}" for name, size in corpus.sizes.items())
    report = Report(
        f"{plural(kept, corpus.report.unit)} kept, {dropped.total():,} dropped; {held_out}",
        str(corpus.shards.folder),
        facts={
            "valid_text": corpus.digest("valid"),
            "dropped": by_rule,
            "dropped_file": dropped_file,
            "inherited_leaks": corpus.inherited_leaks,
        },
        files=corpus.report.files(),
    )
    for name, pairs in {"train": kept, **corpus.sizes}.items():
        files = [text.name for text in texts_of(name, cleaning.texts)]
        location = ", ".join(files[:MOST_NAMED_FILES]) or "split off from train"
        report.datasets.append(DatasetInput(name, corpus.digest(name), location, pairs))
    report.metrics = [
        Point("data/kept", kept),
        *(Point(f"data/dropped/{rule}", count) for rule, count in dropped.items()),
        *(Point(f"data/leaks/{name}", count) for name, count in corpus.leaks.items()),
    ]
    if dropped and dropped_file:
        counts = ", ".join(f"{count:,} {rule}" for rule, count in dropped.most_common())
        report.notes.append(f"dropped {counts}; see {near(dropped_file)}")
    warnings = [corpus.report.warning(), _inherited_leaks_warning(corpus)]
    report.warnings = [warning for warning in warnings if warning]
    return report


def _inherited_leaks_warning(corpus: Corpus) -> str | None:
    """Return a warning if a parent model or an ancestor was trained on held-out text, or None."""
    counts = [f"{count:,} of {name}" for name, count in corpus.inherited_leaks.items() if count]
    if not counts:
        return None
    return (
        f"finetune.model, or an ancestor of it, was trained on held-out {corpus.report.unit}s: "
        f"{', '.join(counts)}. The scores of such a set are too high."
    )
