"""How much of each held-out set nearly repeats the training text, and the scores without that."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from ....data.source import Languages
from ....data.text.normalization import tidy
from ....infra.storage.artifact import ArtifactWriter, Spec
from ....model.metrics import Measurements, Scores, measure
from ....model.metrics.nearest_lines import NEAR_COPY
from ....model.metrics.tokenizers import tokenizer_for
from ...dataset_operations.near_copies import (
    Matches,
    Search,
    count_characters,
    merge_matches,
    search_shard,
)
from ...dataset_operations.reading import read_shard
from ...reports.scored import ScoredSet
from ...runner.workspace import Workspace
from ..clean import Corpus
from .scorer import Scorer

NEAREST = "nearest.json"
# No bound rules out many lines below `NEAR_COPY`, so a line that has no near copy is matched in
# about this many characters of its direction's training sources: all of them, or else a sample.
DISTANT_CHARACTERS = 10_000_000
SHARDS_IN_A_PASS = 64  # Each gives a row for every query, and those are held until they are merged.


def near_copy_scores(
    workspace: Workspace, scorer: Scorer, sets: Mapping[str, ScoredSet]
) -> dict[str, Scores]:
    """Return `near_copies`, `novel` and `lookup` for each set that is translated.

    The search depends on the text alone, so every model that is trained on it shares the result.
    """
    corpus = scorer.corpus
    names = [name for name in sets if scorer.task.language_pairs([corpus.sides_of(name)])]
    if not names:
        return {}
    spec: Spec = {
        "near copies in": corpus.digest("train"),
        "text": {name: scorer.text_digest(name) for name in names},
        "directions": [direction.name for direction in _training_directions(corpus)],
        "tokenizers": [tokenizer_for(corpus.sides_of(name).target) for name in names],
        "distant characters": DISTANT_CHARACTERS,
    }
    nearest = workspace.cache.build(spec, partial(_write, workspace, corpus, names)).json(NEAREST)
    scores = {}
    for name in names:
        is_novel = [similarity < NEAR_COPY for similarity in nearest[name]["similarities"]]
        scores[name] = {
            "near_copies": is_novel.count(False) / len(is_novel),
            "novel": _scores_of_lines(sets[name].measurements, is_novel),
            "lookup": nearest[name]["lookup"],
        }
    return scores


def _scores_of_lines(measurements: Measurements, is_chosen: Sequence[bool]) -> Scores:
    """Return the chosen lines' score in each metric that counts by line, or None for no lines."""
    scores: Scores = {}
    for key, measurement in measurements.items():
        if measurement.metric.is_per_sentence:
            rows = zip(measurement.counts, is_chosen, strict=True)
            counts = [row for row, chosen in rows if chosen]
            scores[key] = measurement.metric.score(counts) if counts else None
    return scores


def _training_directions(corpus: Corpus) -> list[Languages]:
    """Return the direction of each training source."""
    return corpus.source_directions or [corpus.sides] * len(corpus.weights)


def _write(workspace: Workspace, corpus: Corpus, names: list[str], writer: ArtifactWriter) -> None:
    """Write each line's similarity to its nearest training source, and the score of copying."""
    sources = {name: list(map(tidy, corpus.held_out(name)[0])) for name in names}
    queries: dict[Languages, dict[str, int]] = {}  # each distinct line of a direction, numbered
    for name in names:
        numbers = queries.setdefault(corpus.sides_of(name), {})
        for source in sources[name]:
            numbers.setdefault(source, len(numbers))
    searches = _searches(workspace, corpus, queries)
    matches = _search_all_shards(workspace, corpus, searches)

    nearest: dict[str, Any] = {}
    for name in names:
        direction = corpus.sides_of(name)
        search = list(queries).index(direction)
        best = [matches.get((search, queries[direction][source])) for source in sources[name]]
        copies = [match.target if match else "" for match in best]
        _, references = corpus.with_references(name)
        bleu = measure(["bleu"], copies, references, direction.target)["bleu"].score
        nearest[name] = {
            "similarities": [abs(match.negative_similarity) if match else 0.0 for match in best],
            "lookup": {"bleu": bleu, "searched": searches[search].distant_share},
        }
    writer.write_json(NEAREST, nearest)


def _searches(
    workspace: Workspace, corpus: Corpus, queries: Mapping[Languages, Mapping[str, int]]
) -> list[Search]:
    """Return the search for each direction's lines, with a sample that suits its training text."""
    characters: Counter[int] = Counter()
    count = partial(count_characters, corpus.shards)
    for of_shard in workspace.map(count, corpus.shards.names("train/")):
        characters.update(of_shard)
    directions = _training_directions(corpus)
    searches = []
    for wanted, lines in queries.items():
        parts = [part for part, direction in enumerate(directions) if direction == wanted]
        total = sum(characters[part] for part in parts)
        share = DISTANT_CHARACTERS / max(total, DISTANT_CHARACTERS)
        searches.append(Search(list(lines), parts, share))
    return searches


def _search_all_shards(workspace: Workspace, corpus: Corpus, searches: list[Search]) -> Matches:
    """Return each query's best match in the training text, from passes over its shards."""
    readers = [partial(read_shard, corpus.shards, name) for name in corpus.shards.names("train/")]
    matches: Matches = {}
    for start in range(0, len(readers), SHARDS_IN_A_PASS):
        dataset = workspace.read_shards(readers[start : start + SHARDS_IN_A_PASS])
        results = dataset.map_batches(partial(search_shard, searches)).collect()
        matches = merge_matches(matches, results.values())
    return matches
