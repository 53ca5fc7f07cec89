"""The pass of the user's steps, which comes before all others.

Each shard's result is an artifact of its own. So a stopped run goes on where it was, and a step
that holds a model does not run again for another source or another rule's setting.
"""

from functools import partial

from ....data.cleaning.user_code import asks_for_gpu, step_rule
from ....infra.storage.artifact import Miss, Spec
from ...dataset_operations.cleaning import Filter, SourceInfo, TrainingShard
from ...dataset_operations.user_steps import STEPPED_PAIRS, UserSteps, publish_stepped
from ...reports.data import Row
from ...runner.workspace import Workspace
from ..ingest import Text


def training_shards(
    workspace: Workspace, training: list[Text], rules: Filter, dependencies: Spec
) -> list[TrainingShard]:
    """Return the shards of all training texts, after the steps of those that have any."""
    shards = [
        TrainingShard(part, text.shards, name, text.swapped)
        for part, text in enumerate(training)
        for name in text.shards.names("pairs/")
    ]
    with_steps = [index for index, shard in enumerate(shards) if rules.origins[shard.part].steps]
    inputs = [shards[index] for index in with_steps]
    specs = [_spec(shard, rules) | dependencies for shard in inputs]
    artifacts = workspace.cache.build_all(specs, partial(_run_steps, workspace, inputs, rules))
    for index, artifact in zip(with_steps, artifacts, strict=True):
        shards[index] = TrainingShard(shards[index].part, artifact, STEPPED_PAIRS)
    return shards


def _spec(shard: TrainingShard, rules: Filter) -> Spec:
    """Return the cache key of one shard after its source's steps."""
    origin = rules.origins[shard.part]
    return {
        "shard": shard.artifact.files[shard.name].sha256,
        "swapped": shard.swapped,
        "sides": list(origin.direction or rules.sides),
        "through steps": [code.digest for code in origin.steps],
    }


def _run_steps(
    workspace: Workspace, shards: list[TrainingShard], rules: Filter, misses: dict[int, Miss]
) -> None:
    """Put the missing shards through their steps, on GPUs for the sources whose steps ask."""
    on_gpu = _parts_on_gpu(workspace, rules)
    for gpus in (0, 1):
        indices = [index for index in misses if int(shards[index].part in on_gpu) == gpus]
        if indices:
            pairs = workspace.read_shards([shards[index].read for index in indices])
            stepped = pairs.map_on_actors(partial(UserSteps, rules.origins, rules.sides), gpus)
            stepped.write(partial(publish_stepped, [misses[index] for index in indices]))


def _parts_on_gpu(workspace: Workspace, rules: Filter) -> set[int]:
    """Return the numbers of the sources with a step that asks for a GPU, if the run has any."""
    if not workspace.gpus:
        return set()
    codes = list(dict.fromkeys(code for origin in rules.origins for code in origin.steps))
    answers = dict(zip(codes, workspace.map(asks_for_gpu, codes), strict=True))
    origins = enumerate(rules.origins)
    return {part for part, origin in origins if any(answers[code] for code in origin.steps)}


def without_unfinished_text(tally: list[Row], origins: list[SourceInfo]) -> list[Row]:
    """Return a tally whose examples have no text where a step has yet to see them.

    The examples go to MLflow, and a later step might have masked something in them.
    """
    rows = []
    for row in tally:
        steps = origins[row["part"]].steps
        examples = row["examples"]
        earlier_rules = ["untranslated", *(step_rule(step.name) for step in steps[:-1])]
        if steps and row["rule"] in earlier_rules:
            examples = [example | {"source": "", "target": ""} for example in examples]
        rows.append(row | {"examples": examples})
    return rows
