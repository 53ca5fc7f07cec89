"""The pass that prepares the rule `misaligned`, and what the stage says of that rule."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from operator import call

from ....data.cleaning.alignment.inspection import describe_slips
from ....data.cleaning.alignment.judge import Doubt, Judge, Sample
from ....data.settings import DataSettings
from ....data.source import Languages
from ....infra.storage.artifact import Spec
from ...dataset_operations.aligning import GivenText, Learning, Sampler, Slip
from ...dataset_operations.cleaning import TrainingShard, read_pairs
from ...runner.report import Report
from ...runner.workspace import Workspace
from ..ingest import Text
from .texts import texts_of

SAMPLE = 100_000  # most pairs of one direction that are learnt from
SAMPLE_OF_ALL = 800_000  # most pairs of all directions together
LEAST_SAMPLE = 10_000  # pairs of one direction, however many there are
MOST_NAMED = 3  # sources in one message


def learn_judges_of_sources(
    workspace: Workspace,
    texts: list[Text],
    data: DataSettings,
    sides: Languages,
    shards: list[TrainingShard],
) -> dict[int, Judge]:
    """Return a judge for each source of real text, and refuse a given set whose lines slip.

    What a model has translated is aligned as it is made, so it is neither judged nor learnt from.
    Sources from which sets are split off learn from each other alone, so that adding one with
    `held_out: false` leaves those sets as they were.
    """
    training = texts_of("train", texts)
    size = min(SAMPLE, max(LEAST_SAMPLE, SAMPLE_OF_ALL // len(data.all_directions)))
    first_parts: dict[Languages | None, list[int]] = {text.direction: [] for text in texts}
    later_parts: dict[Languages | None, list[int]] = defaultdict(list)
    for part, text in enumerate(training):
        if not text.synthesis and text.pairs:
            parts = later_parts if data.split_off and not text.held_out else first_parts
            parts[text.direction].append(part)
    sizes = {part: text.pairs for part, text in enumerate(training)}
    quotas: dict[int, float] = {}
    for group in (*first_parts.values(), *later_parts.values()):
        quotas |= share_out(size, {part: sizes[part] for part in group})
    samples = _draw_samples(workspace, shards, Sampler(sides, sizes, quotas))

    tasks = []
    for direction, group in first_parts.items():
        given = [
            _given(text) for text in texts if text.set != "train" and text.direction == direction
        ]
        first = {part: samples[part] for part in group}
        tasks.append(Learning(first, [], given))
        if later := {part: samples[part] for part in later_parts[direction]}:
            tasks.append(Learning(later, list(first.values())))
    return {part: judge for judges in workspace.map(call, tasks) for part, judge in judges.items()}


def _given(text: Text) -> GivenText:
    """Return what a worker needs to read a text of a validation or test set."""
    names = text.shards.names("pairs/")
    return GivenText(
        text.name, [partial(read_pairs, text.shards, name, text.swapped) for name in names]
    )


def share_out(total: float, sizes: dict[int, int]) -> dict[int, float]:
    """Return how many pairs to take from each source, as evenly as their sizes allow.

    A small source is taken whole, so that its own words are learnt beside those of a large one.
    """
    quotas: dict[int, float] = {}
    for part in sorted(sizes, key=lambda part: sizes[part]):
        quotas[part] = min(sizes[part], total / (len(sizes) - len(quotas)))
        total -= quotas[part]
    return quotas


def _draw_samples(
    workspace: Workspace, shards: list[TrainingShard], sampler: Sampler
) -> dict[int, Sample]:
    """Run a pass over the shards of the sampler's sources, and return each source's sample."""
    shards = [shard for shard in shards if shard.part in sampler.quotas]
    drawn = workspace.read_shards([shard.read for shard in shards]).write(sampler)
    by_part = defaultdict(list)
    for number, sample in drawn.items():
        by_part[shards[number].part].append(sample)
    return {part: Sample.joined(by_part[part]) for part in sampler.quotas}


def summarize_alignment(judges: dict[int, Judge], slips: list[Slip]) -> list[Spec]:
    """Return what was found of each judged source, as plain data for `report.json`."""
    lines_by_part = defaultdict(list)
    for slip in slips:
        lines_by_part[slip.part].append([slip.first_line, slip.last_line])
    return [
        {
            "part": part,
            "noise": round(judge.misaligned_share, 4),
            "doubt": judge.doubt.name if judge.doubt else None,
            "slips": lines_by_part[part],
        }
        for part, judge in sorted(judges.items())
    ]


def add_alignment(report: Report, findings: list[Spec], training: list[Text]) -> None:
    """Add to a report each source's share of noise, its slips, and why it was not judged."""
    report.facts["misaligned_share"] = {
        training[finding["part"]].name: None if finding["doubt"] else finding["noise"]
        for finding in findings
    }
    report.warnings += _slip_warnings(findings, training)
    for doubt, messages in ((Doubt.TOO_FEW, report.notes), (Doubt.ALIKE, report.warnings)):
        parts = [finding["part"] for finding in findings if finding["doubt"] == doubt.name]
        if parts:
            names = ", ".join(training[part].name for part in parts[:MOST_NAMED])
            if len(parts) > MOST_NAMED:
                names += f" and {len(parts) - MOST_NAMED:,} more"
            messages.append(f"{names}: {doubt}, so no single pair is dropped as misaligned.")


def _slip_warnings(findings: list[Spec], training: list[Text]) -> Iterator[str]:
    """Yield a warning for each of the first sources whose lines slip, and one for all others."""
    slipping = [finding for finding in findings if finding["slips"]]
    for finding in slipping[:MOST_NAMED]:
        slips = describe_slips(training[finding["part"]].name, finding["slips"])
        yield f"{slips} Those pairs are dropped as misaligned."
    if len(slipping) > MOST_NAMED:
        yield f"The lines of {len(slipping) - MOST_NAMED:,} more of the sources slip."
