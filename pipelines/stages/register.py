"""register: a model folder -> a version in MLflow's registry, and perhaps the alias `champion`."""

import time
from functools import partial
from typing import TYPE_CHECKING

from ... import InputError
from ...infra.storage.artifact import Artifact, Attempt
from ...infra.tracking.tracker import Point
from ...model.folder import ModelFolder
from ...model.scoring import Scores
from ...model.tasks.figures import FIGURES, headline
from ..references import PARENT
from ..runs.context import Run, stage
from .average import write_model
from .clean import Corpus
from .evaluate import VERSION as SCORING
from .evaluate import evaluation_spec, translate_and_score

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion

    from ...infra.tracking.registry import Registry

OUTAGE_SECONDS = 600


@stage(version=SCORING)  # what it stores is the champion's scores
def register(run: Run, model: Artifact, scores: dict[str, Scores], corpus: Corpus) -> None:
    from ...infra.tracking.client import connect, outages_as_connection_errors
    from ...infra.tracking.registry import Registry
    from ..serving import save_pyfunc

    _wait_for_mlflow(run)
    name, run_id = run.recipe.name, run.tracker.run_id
    with run.alone(f"registry-{name}"), outages_as_connection_errors():
        registry = Registry(connect(run.home), name)
        _check_task(run, registry)
        if (version := registry.find(model.digest())) is None:
            run.did_work()
            save = partial(save_pyfunc, ModelFolder.read(model.read), run.recipe.decode)
            tags = {PARENT: parent.model_dump_json()} if (parent := run.record.parent) else {}
            version = registry.add(model.digest(), run_id, save, **tags, task=run.task.name)
        registry.link(version, run_id)
        promoted, decision = _contest(run, registry, version, scores["valid"], corpus)
    run.record.registered = f"models:/{name}/{version.version}"
    run.tracker.tags({"registered": run.record.registered, "champion.decision": decision})
    run.report(
        f"{name} version {version.version}, {decision}",
        version=int(version.version),
        champion=promoted,
    )
    run.record.stages["register"].path = run.record.registered


def _wait_for_mlflow(run: Run) -> None:
    """The tracker's queue empties only when MLflow answers."""
    started = time.monotonic()
    while run.tracker.pending and time.monotonic() - started < OUTAGE_SECONDS:
        run.sleep(0.1)


def _check_task(run: Run, registry: "Registry") -> None:
    champion = registry.champion()
    if champion and (task := champion.tags.get("task", "translate")) != run.task.name:
        raise InputError(
            f"name: {registry.name} is registered for the task {task}, and this model's is "
            f"{run.task.name}. Run it again with name=ANOTHER; its training is kept."
        )


def _contest(
    run: Run, registry: "Registry", version: "ModelVersion", scores: Scores, corpus: Corpus
) -> tuple[bool, str]:
    """Move the alias if this model beats the champion. Returns whether it has it now, and why."""
    champion, margin = registry.champion(), run.recipe.registry.margin
    if champion is None:
        registry.promote(version)
        return True, "the first champion"
    if str(champion.version) == str(version.version):
        return True, "already the champion"
    figure = FIGURES[main := headline(scores)]
    theirs = _rescore(run, champion, corpus)
    if run.task.noise and theirs["signature"] != scores["signature"]:  # other tokens were hidden
        other = "another vocabulary, noise or model.max_length"
        return False, f"not the champion: version {champion.version} has {other}"
    ours, rival = scores[main], theirs[main]
    numbers = {f"challenger_{main}": ours, f"holder_{main}": rival, "margin": margin}
    run.tracker.points(Point(f"champion/{key}", value) for key, value in numbers.items())
    figures = f"valid {figure.title} {figure.written(ours)} against {figure.written(rival)}"
    figures += f" for version {champion.version}"
    figures += f", margin {margin:g}" if margin else ""
    if figure.sign * (ours - rival) > margin:
        registry.promote(version)
        return True, f"the new champion: {figures}"
    return False, f"not the champion: {figures}"


def _rescore(run: Run, champion: "ModelVersion", corpus: Corpus) -> Scores:
    """Its scores on today's validation text, decoded in today's way."""
    from ...infra.tracking.registry import DIGEST
    from ..serving import registered_model

    uri = f"models:/{champion.name}/{champion.version}"

    def make(attempt: Attempt) -> None:
        # A copy in the store, since the workers have no way to MLflow.
        model = run.build({"model": digest}, lambda to: write_model(registered_model(uri)[0], to))
        translate_and_score(run, model, corpus, ["valid"], attempt, only_main=True)

    digest = champion.tags.get(DIGEST, str(champion.source))
    results = run.build(evaluation_spec(run, digest, corpus, ["valid"]), make)
    return dict(results.json("scores.json")["scores"]["valid"])
