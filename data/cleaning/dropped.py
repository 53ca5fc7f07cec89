"""Tables of dropped pairs, and their counts."""

import pyarrow as pa
import pyarrow.compute as pc

from ..readers import Pair
from ..shards import EXAMPLES, PAIRS, Reason, Tally

DROPPED = pa.schema([*PAIRS, ("part", pa.int32()), ("rule", pa.string())])
# The file that users get has the name of each pair's file in place of its number.
DROPPED_FILE = pa.schema(
    {
        "file": pa.string(),
        "line": pa.int64(),
        "rule": pa.string(),
        "source": pa.string(),
        "target": pa.string(),
    }
)


def tally_of(marked: pa.Table) -> Tally:
    """Count marked pairs by part and rule, with the first few of each as examples."""
    tally = Tally()
    groups = marked.group_by(["part", "rule"], use_threads=False).aggregate([([], "count_all")])
    for group in groups.to_pylist():
        reason = Reason(group["part"], group["rule"])
        in_group = pc.and_(
            pc.equal(marked["part"], reason.part), pc.equal(marked["rule"], reason.rule)
        )
        examples = marked.select(PAIRS.names).filter(in_group)[:EXAMPLES]
        for example in examples.to_pylist():
            tally.add(*reason, Pair(**example))
        tally.counts[reason] = group["count_all"]
    return tally


def with_file_names(dropped: pa.Table, names: list[str]) -> pa.Table:
    """Return dropped pairs in the columns of the users' file, given the name of each part."""
    files = pa.array(names, pa.string()).take(dropped["part"])
    return dropped.append_column("file", files).select(DROPPED_FILE.names)


def of_skipped(skipped: pa.Table, part: int) -> pa.Table:
    """Return the lines that reading skipped in one part as dropped pairs, which have no text."""
    no_text = pa.repeat("", len(skipped))
    parts = pa.repeat(pa.scalar(part, pa.int32()), len(skipped))
    return pa.table([no_text, no_text, skipped["line"], parts, skipped["reason"]], schema=DROPPED)
