"""How much text a recipe has and how long its examples are, from the files that are at hand."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from ...data.cleaning.text import length
from ...data.readers import InputFile, read_pairs
from ...data.source import Languages, Source
from ...data.sources import Part, fetch, locate
from ...data.sources.address import WEB, scheme_of
from ...data.survey import Survey
from ...model.planning.outline import Lengths
from ...model.tasks import Task
from ...model.vocabulary.tokenizer import Tokenizer
from ..recipe.schema import Recipe, languages_to_read

CHARACTERS_IN_A_TOKEN = 3.6
MOST_READ = 100_000  # entries of each set; what lies beyond is estimated from the files' sizes
FEWEST_READ = 100  # of each file
COMPRESSION = 3  # how much larger the text in a compressed file is taken to be
COMPRESSED = (".gz", ".tgz", ".bz2", ".xz", ".zip", ".zst", ".parquet")
# What is assumed of a text that has not been downloaded.
ASSUMED_EXAMPLES = 100_000
ASSUMED_HELD_OUT = 1000
ASSUMED_TOKENS = 30
AT_HAND = (None, "synthetic")  # the schemes of files that need no download


@dataclass
class TextSize:
    """The size of one set of a recipe's text, as far as it can be told without a download."""

    survey: Survey = field(default_factory=Survey)
    examples: int = 0  # in the files that are at hand
    is_extrapolated: bool = False
    absent_sources: int = 0  # which would have to be downloaded


def measure_text(recipe: Recipe, sources: Iterable[Source]) -> TextSize:
    """Read the start of each file of these sources that is at hand, and estimate their size."""
    size = TextSize()
    mirror = Path(recipe.data.mirror) if recipe.data.mirror else None
    for source in sources:
        parts = list(_parts_at_hand(recipe, source, mirror))
        if not parts:
            size.absent_sources += 1
        for part, sides in parts:
            _add_part(size, part, sides)
    return size


def mean_lengths(survey: Survey, task: Task, tokenizer: Tokenizer | None) -> Lengths:
    """Return the mean lengths of a task's examples, by a tokenizer or else by their characters."""

    def mean_tokens(texts: list[str]) -> float:
        if not texts:
            return ASSUMED_TOKENS
        if tokenizer:
            return fmean(map(len, tokenizer.encode(texts)))
        return fmean(map(length, texts)) / CHARACTERS_IN_A_TOKEN + 1

    source = mean_tokens([pair.source for pair in survey.drawn])
    target = mean_tokens([pair.target for pair in survey.drawn])
    return Lengths(*task.example_lengths(source, target))


def _parts_at_hand(
    recipe: Recipe, source: Source, mirror: Path | None
) -> Iterator[tuple[Part, Languages]]:
    """Yield each file or pair of files of a source that needs no download, with its sides."""
    paths = [source.path] if isinstance(source.path, str) else source.path
    asks_a_server = any(scheme_of(path) not in (*AT_HAND, *WEB) for path in paths)
    if asks_a_server or source.model:
        return
    for languages in languages_to_read(recipe.data, source):
        sides = languages or recipe.sides
        for part in locate(source, sides, mirror):
            if all(scheme_of(location) in AT_HAND for location in part.locations):
                yield part, sides


def _add_part(size: TextSize, part: Part, sides: Languages) -> None:
    """Read a file, or a pair of files, as far as the limit allows, and add to the size."""
    survey = size.survey
    limit = max(FEWEST_READ, MOST_READ - survey.pairs)
    with ExitStack() as stack:
        files = [_local_file(location, stack) for location in part.locations]
        entries = iter(read_pairs(files, part.options, sides))
        count = survey.add(files[0].name, islice(entries, limit), sides)
        if survey.drawn and next(entries, None) is not None:
            size.is_extrapolated = True
            lines = (f"{pair.source}\n{pair.target}\n" for pair in survey.drawn)
            pair_bytes = fmean(len(line.encode(errors="replace")) for line in lines)
            count = max(count, round(sum(map(_text_bytes, files)) / pair_bytes))
    size.examples += count


def _local_file(location: str, stack: ExitStack) -> InputFile:
    """Return the file at a location. The demo's is generated, and lasts until `stack` closes."""
    if scheme_of(location) is None:
        return InputFile(Path(location), location)
    copy = Path(stack.enter_context(TemporaryDirectory()), "text")
    fetch(location, copy)
    return InputFile(copy, location)


def _text_bytes(file: InputFile) -> int:
    """Estimate how many bytes of text a file holds."""
    factor = COMPRESSION if file.name.lower().endswith(COMPRESSED) else 1
    return factor * file.path.stat().st_size
