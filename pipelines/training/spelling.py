"""Fitting a vocabulary that was learnt elsewhere to the training text, or refusing the text."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import or_
from typing import TYPE_CHECKING

from ... import InputError
from ...infra.storage.artifact import Artifact
from ...model.vocabulary.alphabet import Alphabet, visible_name
from ...model.vocabulary.extension import special_strings
from ..console.terminal import plural
from ..dataset_operations.reading import read_shard
from ..dataset_operations.spelling import Columns, alphabet_of, load_round_trip, summarize_changes
from ..recipe.schema import Recipe
from ..runner.stage import current_context

if TYPE_CHECKING:
    from ...infra.cluster.datasets import ShardDataset

MOST_SHOWN = 40  # characters in one message


def columns_for(recipe: Recipe) -> Columns:
    """Sources are learnt as targets too by a model that mends or continues them."""
    task = recipe.as_task()
    read = ["source", "target"] if task.has_references else ["source"]
    if "decoder" not in task.stacks:
        return Columns(read, [])
    if recipe.learns_from_text_alone or recipe.train.both_directions_steps:
        return Columns(read, read)
    return Columns(read, ["target"])


def listed(characters: Sequence[str]) -> str:
    names = [visible_name(each) for each in characters[:MOST_SHOWN]]
    if len(characters) > MOST_SHOWN:
        names.append("...")
    return " ".join(names)


@dataclass(frozen=True)
class TrainingText:
    shards: Artifact
    sources: Sequence[str]  # the name of each part of the corpus
    columns: Columns

    def alphabet(self, vocabulary: bytes) -> Alphabet:
        """What the text asks of this vocabulary."""
        survey = partial(alphabet_of, self.columns, special_strings(vocabulary))
        return reduce(or_, self._dataset().write(survey).values(), Alphabet())

    def require_round_trip(self, vocabulary: bytes, owner: str) -> None:
        """Raise InputError unless the vocabulary gives back every target unchanged."""
        if not self.columns.written:
            return
        changed = self._dataset().map_on_actors(partial(load_round_trip, vocabulary, self.columns))
        changes = list(changed.write(summarize_changes).values())
        if not changes:
            return
        part, line = min(each.first for each in changes)
        count = sum(each.targets for each in changes)
        characters = sorted({character for each in changes for character in each.characters})
        raise InputError(
            f"{self.sources[part]}, line {line}: the tokenizer of {owner} cannot be made to keep "
            f"{listed(characters)}, so the model would learn {plural(count, 'training target')} "
            "with other characters. Replace these characters in the text, or use another tokenizer."
        )

    def _dataset(self) -> "ShardDataset":
        readers = [partial(read_shard, self.shards, name) for name in self.shards.names("train/")]
        return current_context().read_shards(readers)
