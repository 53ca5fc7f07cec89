"""register: a model folder -> a version in MLflow's registry, and perhaps the alias `champion`."""

import time
from functools import partial
from typing import TYPE_CHECKING

from ... import InputError
from ...infra.home import Home
from ...infra.storage.artifact import ArtifactWriter
from ...infra.tracking.tracker import Point
from ...model.folder import UntrustedCode
from ...model.scoring import Scores
from ...model.settings import DecodeSettings
from ...model.tasks import TRANSLATE, Task
from ...model.tasks.metrics import METRICS, headline
from ..context.stage import current_context, stage
from ..passes.models import read_model, write_model
from ..recipe.schema import RegistrySettings
from ..references import PARENT, find
from .average import Model
from .evaluate import VERSION as SCORING
from .evaluate import Evaluation
from .evaluate.scorer import Scorer, loader_of

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion

    from ...infra.tracking.registry import Registry

OUTAGE_SECONDS = 600


@stage(version=SCORING, always="it always asks the registry")  # it stores the champion's scores
def register(
    model: Model,
    evaluation: Evaluation,
    name: str,
    decode: DecodeSettings,
    settings: RegistrySettings,
) -> None:
    from ...infra.tracking.client import connect, outages_as_connection_errors
    from ...infra.tracking.registry import Registry
    from ..serving import save_pyfunc

    context, digest = current_context(), model.folder.digest()
    tracker, deadline = context.tracker, time.monotonic() + OUTAGE_SECONDS
    while tracker.pending and time.monotonic() < deadline:  # it empties only when MLflow answers
        context.stop.check()
        time.sleep(0.1)
    with context.cache.lock(f"registry-{name}"), outages_as_connection_errors():
        registry = Registry(connect(Home(context.run.home)), name)
        _check_task(model.task, registry)
        if (version := registry.find(digest)) is None:
            context.cache.made_something = True
            save = partial(save_pyfunc, read_model(model.folder), decode)
            tags = {PARENT: parent.model_dump_json()} if (parent := context.pins.parent) else {}
            version = registry.add(digest, tracker.run_id, save, **tags, task=model.task.name)
        registry.link(version, tracker.run_id)
        promoted, decision = _contest(registry, version, evaluation, settings.margin)
    uri = context.log.results["registered"] = f"models:/{name}/{version.version}"
    tracker.tags({"registered": uri, "champion.decision": decision})
    summary = f"{name} version {version.version}, {decision}"
    context.log.report(summary, version=int(version.version), champion=promoted)
    context.log.entry.path = uri


def _check_task(task: Task, registry: "Registry") -> None:
    champion = registry.champion()
    if champion and (theirs := champion.tags.get("task", TRANSLATE.name)) != task.name:
        raise InputError(
            f"name: {registry.name} is registered for the task {theirs}, and this model's is "
            f"{task.name}. Run it again with name=ANOTHER; its training is kept."
        )


def _contest(
    registry: "Registry", version: "ModelVersion", evaluation: Evaluation, margin: float
) -> tuple[bool, str]:
    """Move the alias if this model beats the champion. Returns whether it has it now, and why."""
    champion, scores, scorer = registry.champion(), evaluation.valid, evaluation.scorer
    if champion is None:
        registry.promote(version)
        return True, "the first champion"
    if str(champion.version) == str(version.version):
        return True, "already the champion"
    figure = METRICS[main := headline(scores)]
    try:
        theirs = _rescore(champion, scorer)
    except UntrustedCode:
        return False, f"not the champion: version {champion.version} holds code from elsewhere"
    if scorer.task.noise and theirs["signature"] != scores["signature"]:  # other tokens were hidden
        other = "another vocabulary, noise or model.max_length"
        return False, f"not the champion: version {champion.version} has {other}"
    ours, rival = scores[main], theirs[main]
    numbers = {f"challenger_{main}": ours, f"holder_{main}": rival, "margin": margin}
    current_context().tracker.points(
        Point(f"champion/{key}", value) for key, value in numbers.items()
    )
    figures = f"valid {figure.title} {figure.written(ours)} against {figure.written(rival)}"
    figures += f" for version {champion.version}"
    figures += f", margin {margin:g}" if margin else ""
    if figure.sign * (ours - rival) > margin:
        registry.promote(version)
        return True, f"the new champion: {figures}"
    return False, f"not the champion: {figures}"


def _rescore(champion: "ModelVersion", scorer: Scorer) -> Scores:
    """Its scores on today's validation text, decoded in today's way."""
    from ...infra.tracking.registry import DIGEST

    cache, uri = current_context().cache, f"models:/{champion.name}/{champion.version}"

    def make(writer: ArtifactWriter) -> None:
        # A copy in the store, since the workers have no way to MLflow.
        found = find(uri, Home(current_context().run.home))
        model = cache.build({"model": digest}, lambda to: write_model(found.read()[0], to))
        scorer.write(loader_of(model), ["valid"], writer, only_main=True)

    digest = champion.tags.get(DIGEST, str(champion.source))
    results = cache.build(scorer.spec(digest, ["valid"]), make)
    return dict(results.json("scores.json")["scores"]["valid"])
