"""register: a model folder -> a version in MLflow's registry, and perhaps the alias `champion`."""

from functools import partial
from typing import TYPE_CHECKING

from ...infra.home import Home
from ...infra.storage.artifact import ArtifactWriter, digest_of
from ...infra.tracking.tracker import OUTAGE_SECONDS, Point
from ...model.folder import UntrustedCode
from ...model.scoring import Scores
from ...model.tasks.metrics import METRICS, headline
from ..context.stage import current_context, stage
from ..gates import Rejected, breaches, check_registered_name, open_registry
from ..passes.models import read_model, write_model
from ..recipe.registry import RegistrySettings
from ..recipe.schema import Recipe
from ..references import PARENT, find
from ..reports.directions import with_means
from ..reports.presentation import as_markdown, version_line
from .average import Model
from .evaluate import VERSION as SCORING
from .evaluate import Evaluation
from .evaluate.scorer import Scorer, loader_of

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion

    from ...infra.tracking.registry import Registry

DECISION = "champion.decision"
WON = ("the first champion", "the new champion")


@stage(version=SCORING, always="it always asks the registry")  # it stores the champion's scores
def register(model: Model, evaluation: Evaluation, name: str, settings: RegistrySettings) -> None:
    from ..serving import save_pyfunc

    context, digest = current_context(), model.folder.digest()
    if terms := evaluation.decode.glossary:  # so that other terms make another version
        digest = digest_of([digest, terms])
    tracker, run = context.tracker, context.run
    recipe, breached = Recipe.model_validate(run.recipe), breaches(run.scores, settings.require)
    tracker.wait(OUTAGE_SECONDS, context.stop.check)
    with context.cache.lock(f"registry-{name}"), open_registry(Home(run.home), name) as registry:
        check_registered_name(recipe, registry)  # another may have taken the name since
        if (version := registry.find(digest)) is None:
            context.cache.made_something = True
            save = partial(save_pyfunc, read_model(model.folder), evaluation.decode)
            version = registry.add(digest, tracker.run_id, save, **_tags(recipe, evaluation))
        if version.run_id == tracker.run_id:
            registry.add_note(version, version_line(run, "Registered by"))
        tracker.call(lambda _: registry.link(version, tracker.run_id))
        if breached:
            promoted, decision = False, f"rejected by registry.require: {'; '.join(breached)}"
            registry.add_note(version, as_markdown(f"It was {decision}."))
        else:
            promoted, decision = _challenge(registry, version, evaluation, settings.margin)
        if decision.startswith(WON):
            _promote(registry, version, decision)
    uri = context.log.results["registered"] = f"models:/{name}/{version.version}"
    tracker.tags({"registered": uri})
    tracker.call(partial(_log_decision, tracker.run_id, decision, run.attempt))
    summary = f"{name} version {version.version}, {decision}"
    context.log.report(summary, version=int(version.version), champion=promoted)
    context.log.entry.path = uri
    if breached:
        raise Rejected(f"{name} version {version.version} is {decision}. `champion` has not moved.")


def _tags(recipe: Recipe, evaluation: Evaluation) -> dict[str, str]:
    from ...infra.tracking.registry import DIRECTION, KEPT

    kept, parent = evaluation.scorer.corpus.report.kept, current_context().pins.parent
    tags = {"task": recipe.task, DIRECTION: recipe.direction or "", KEPT: str(kept)}
    return tags | ({PARENT: parent.model_dump_json()} if parent else {})


def _promote(registry: "Registry", version: "ModelVersion", decision: str) -> None:
    """The reason is written first, so that no champion is ever without one."""
    from ...infra.tracking.rollbacks import PROMOTED_BY, promote

    context = current_context()
    won = context.log.results["won"] = f"Version {version.version} became {decision}."
    registry.add_note(version, version_line(context.run, f"{won} {PROMOTED_BY}"))
    promote(registry, version)
    context.log.results["verdict"] = "promoted"
    if (source := version.run_id) and source != context.tracker.run_id:
        context.tracker.call(partial(_log_later_win, source, decision, context.run.name))


def _log_decision(run_id: str, decision: str, attempt: int, client: "MlflowClient") -> None:
    """A retry leaves the reason why the run once won."""
    before = client.get_run(run_id).data.tags.get(DECISION, "")
    kept = before.startswith(WON) and before != decision
    client.set_tag(run_id, f"attempt_{attempt}.{DECISION}" if kept else DECISION, decision)


def _log_later_win(source: str, decision: str, winner: str, client: "MlflowClient") -> None:
    """The version's page links to the run that registered it, which may have lost its contest."""
    from ...infra.tracking.client import is_active

    if is_active(client, source):
        before = client.get_run(source).data.tags.get(DECISION, "")
        if not before.startswith(WON):
            client.set_tag(source, f"at_first.{DECISION}", before)
            client.set_tag(source, DECISION, f"{decision}, in the later run {winner}")


def _challenge(
    registry: "Registry", version: "ModelVersion", evaluation: Evaluation, margin: float
) -> tuple[bool, str]:
    """Whether this model is to be the champion, and why."""
    from ...infra.tracking.rollbacks import is_rolled_back

    champion, scores, scorer = registry.champion(), evaluation.valid, evaluation.scorer
    rolled_back = is_rolled_back(registry, version)
    if champion and str(champion.version) == str(version.version):
        return True, "already the champion"
    if rolled_back:
        registry.add_note(version, "A person took `champion` from it, so no run promotes it again.")
        return False, "not the champion: a person rolled it back, so no run promotes it again"
    if champion is None:
        return True, "the first champion"
    if registry.is_deleted(champion):
        return True, f"the new champion: the model of version {champion.version} was deleted"
    metric = METRICS[main := headline(scores)]
    try:
        theirs = _rescore(champion, scorer)
    except UntrustedCode:
        return False, f"not the champion: version {champion.version} holds code from elsewhere"
    if scorer.task.noise and theirs["signature"] != scores["signature"]:  # other tokens were hidden
        other = "another vocabulary, noise or model.max_length"
        return False, f"not the champion: version {champion.version} has {other}"
    ours, rival = scores[main], theirs[main]
    numbers = {f"challenger_{main}": ours, f"holder_{main}": rival, "margin": margin}
    tracker, step = current_context().tracker, current_context().run.attempt - 1
    tracker.points(Point(f"champion/{key}", value, step) for key, value in numbers.items())
    figures = f"valid {metric.title} {metric.written(ours)} against {metric.written(rival)}"
    figures += f" for version {champion.version}"
    figures += f", margin {margin:g}" if margin else ""
    if metric.sign * (ours - rival) > margin:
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
        scorer.write(loader_of(model), names, writer, only_main=True)

    digest = champion.tags.get(DIGEST, str(champion.source))
    results = cache.build(scorer.spec(digest, names := scorer.corpus.validation_sets), make)
    return with_means(results.json("scores.json")["scores"])["valid"]
