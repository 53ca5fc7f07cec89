"""Fitting a vocabulary that was learnt elsewhere to the training text, or refusing the text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import or_

from ... import InputError
from ...infra.storage.artifact import Artifact, Spec
from ...model.vocabulary.alphabet import Alphabet, visible_name
from ...model.vocabulary.tokenizer import Vocabulary
from ..console.terminal import plural
from ..dataset_operations.reading import read_shard
from ..dataset_operations.spelling import Columns, alphabet_of, load_round_trip, summarize_changes
from ..recipe.schema import Recipe
from ..runner.executor import Dataset, ShardReader

MOST_SHOWN = 40  # A message lists at most this many characters.


def columns_for(recipe: Recipe) -> Columns:
    """Return the columns that a recipe's model reads, and those that it learns to write.

    Sources are learnt as targets too by a model that restores or continues them.
    """
    task = recipe.as_task()
    read = list(task.text_columns)
    if "decoder" not in task.stacks:
        return Columns(read, [])
    if recipe.learns_from_text_alone or recipe.train.both_directions_steps:
        return Columns(read, read)
    return Columns(read, [task.answer_column])


def listed(characters: Sequence[str]) -> str:
    """Return the first of these characters as one string, for a message."""
    names = [visible_name(character) for character in characters[:MOST_SHOWN]]
    if len(characters) > MOST_SHOWN:
        names.append("...")
    return " ".join(names)


@dataclass(frozen=True)
class TrainingText:
    """The training split of a corpus, as far as a vocabulary has to spell it."""

    shards: Artifact
    sources: Sequence[str]  # The name of each part of the corpus.
    columns: Columns
    read_shards: Callable[[Sequence[ShardReader]], Dataset]

    @property
    def spec(self) -> Spec:
        """What stands for this text in a cache key."""
        return {
            "training text": self.shards.digest("train/"),
            "targets": list(self.columns.written),
        }

    def alphabet(self, vocabulary: Vocabulary) -> Alphabet:
        """Return the characters and the special strings that the text asks of a vocabulary."""
        survey = partial(alphabet_of, self.columns, vocabulary.tokenizer().special_strings())
        return reduce(or_, self._dataset().write(survey).values(), Alphabet())

    def require_round_trip(self, vocabulary: Vocabulary, owner: str) -> None:
        """Raise InputError unless the vocabulary gives back every target unchanged."""
        if not self.columns.written:
            return
        changed = self._dataset().map_on_actors(partial(load_round_trip, vocabulary, self.columns))
        changes = list(changed.write(summarize_changes).values())
        if not changes:
            return
        part, line = min(shard.first for shard in changes)
        count = sum(shard.targets for shard in changes)
        characters = sorted({character for shard in changes for character in shard.characters})
        raise InputError(
            f"{self.sources[part]}, line {line}: the tokenizer of {owner} cannot be made to keep "
            f"{listed(characters)}, so the model would learn {plural(count, 'training target')} "
            "with other characters. Replace these characters in the text, or use another tokenizer."
        )

    def _dataset(self) -> Dataset:
        """Return the training shards as a dataset, for one pass."""
        readers = [partial(read_shard, self.shards, name) for name in self.shards.names("train/")]
        return self.read_shards(readers)
