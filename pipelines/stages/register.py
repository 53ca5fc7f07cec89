"""register: a model folder -> a version in MLflow's registry, and perhaps the alias `champion`."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from ...infra.home import Home
from ...infra.storage.artifact import ArtifactWriter, digest_of
from ...infra.tracking.tracker import OUTAGE_SECONDS, Point
from ...model.folder import WEIGHTS, UntrustedCode
from ...model.metrics import Scores
from ...model.metrics.names import headline
from ..models.references import PARENT, find
from ..models.storage import read_model, write_model
from ..recipe.registry import RegistrySettings
from ..recipe.schema import Recipe
from ..records.decision import Decision, Match, Outcome
from ..registry.gates import Rejected, best_standing, breaches, check_registered_name, open_registry
from ..reports.directions import with_means
from ..reports.presentation import as_markdown, version_line
from ..reports.views import run_page
from ..runner.stage import current_context, stage
from .average import Model
from .evaluate import VERSION as SCORING
from .evaluate import Evaluation
from .evaluate.scorer import Scorer, loader_of

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion

    from ...infra.tracking.registry import Registry

OUTCOME = "champion.outcome"  # a run's tag: the kind of decision
HAS_WON = "champion.won"  # a tag of each run whose model has become the champion


@stage(version=SCORING, always="it always asks the registry")  # it stores the champion's scores
def register(model: Model, evaluation: Evaluation, name: str, settings: RegistrySettings) -> None:
    from ...infra.tracking.registry import GATES
    from ..serving.mlflow_model import save_pyfunc

    context = current_context()
    tracker, run = context.tracker, context.run
    digest = model.folder.digest()
    if terms := evaluation.decode.glossary:  # so that other terms make another version
        digest = digest_of([digest, terms])
    recipe = Recipe.model_validate(run.recipe)
    breached = breaches(run.scores, settings.require)
    gates = "breached" if breached else "passed"
    had_won = bool(run.won)
    tracker.wait(OUTAGE_SECONDS, context.stop.check)
    with context.cache.lock(f"registry-{name}"), open_registry(Home(run.home), name) as registry:
        check_registered_name(recipe, registry)  # another may have taken the name since
        version = registry.find(digest)
        is_new = version is None
        if version is None:
            context.cache.made_something = True
            save = partial(save_pyfunc, read_model(model.folder), evaluation.decode)
            tags = _tags(recipe, model, evaluation) | {GATES: gates}
            version = registry.add(digest, tracker.run_id, save, **tags)
        else:
            registry.tag(version, GATES, gates)
        if version.run_id == tracker.run_id:
            registry.add_note(version, _version_line("Registered by"))
        tracker.call(lambda _: registry.link(version, tracker.run_id))
        if breached:
            decision = Decision(Outcome.REJECTED, breaches=tuple(breached))
        else:
            decision = _contest(registry, version, model, evaluation, settings.margin)
        if decision.promotes and not is_new:
            _check_files(version)
        _carry_out(decision, registry, version)
    uri = context.log.results["registered"] = f"models:/{name}/{version.version}"
    tracker.tags({"registered": uri})
    _log_match(decision.match)
    tracker.call(partial(_log_decision, tracker.run_id, decision, run.attempt, had_won))
    summary = f"{name} version {version.version}, {decision}"
    context.log.report(summary, version=int(version.version), champion=decision.is_champion)
    context.log.entry.path = uri
    if breached:
        raise Rejected(f"{name} version {version.version} is {decision}. `champion` has not moved.")


def _version_line(deed: str) -> str:
    run = current_context().run
    return version_line(deed, run.name, run_page(run.experiment_id, run.run_id), run.scores)


def _tags(recipe: Recipe, model: Model, evaluation: Evaluation) -> dict[str, str]:
    from ...infra.tracking import registry

    tags = {
        "task": recipe.task,
        registry.DIRECTION: recipe.direction or "",
        registry.KEPT: str(evaluation.scorer.corpus.report.kept),
        registry.WEIGHTS: model.folder.files[WEIGHTS].sha256,
    }
    if parent := current_context().pins.parent:
        tags[PARENT] = parent.model_dump_json()
    return tags


def _check_files(version: "ModelVersion") -> None:
    """Reading a version holds its files to their digest."""
    uri = f"models:/{version.name}/{version.version}"
    find(uri, Home(current_context().run.home), trust_code=True).read()


def _contest(
    registry: "Registry",
    version: "ModelVersion",
    model: Model,
    evaluation: Evaluation,
    margin: float,
) -> Decision:
    """A model must beat the champion, or without one, each version that was not rolled back."""
    from ...infra.tracking.rollbacks import is_rolled_back

    champion = registry.champion()
    rolled_back = is_rolled_back(registry, version, model.folder.digest())
    if champion and int(champion.version) == int(version.version):
        return Decision(Outcome.ALREADY_CHAMPION)
    if rolled_back:
        return Decision(Outcome.ROLLED_BACK)
    if champion and not registry.is_deleted(champion):
        return _play(champion, evaluation, margin)

    weights = registry.weights_of(version)
    deleted = int(champion.version) if champion else None
    if champion and registry.weights_of(champion) == weights:
        return Decision(Outcome.RESTORED, deleted)
    played = {weights}
    wins = []
    # Logged scores may be of other text, so they only say whom to meet first.
    for rival in best_standing(registry):
        if (theirs := registry.weights_of(rival)) is None or theirs in played:
            continue
        played.add(theirs)
        decision = replace(_play(rival, evaluation, margin), rival_is_champion=False)
        if not decision.promotes:
            return decision
        wins.append(decision)
    closest = min(wins, key=lambda each: each.match.lead if each.match else 0, default=None)
    return closest or Decision(Outcome.UNOPPOSED, deleted)


def _play(rival: "ModelVersion", evaluation: Evaluation, margin: float) -> Decision:
    number = int(rival.version)
    ours = evaluation.valid
    try:
        theirs = _rescore(rival, evaluation.scorer)
    except UntrustedCode:
        return Decision(Outcome.RIVAL_UNTRUSTED, number)
    if evaluation.scorer.task.noise and theirs["signature"] != ours["signature"]:
        return Decision(Outcome.NOT_COMPARABLE, number)  # other tokens were hidden
    main = headline(ours)
    match = Match(main, ours[main], theirs[main], margin)
    return Decision(Outcome.WON if match.is_won else Outcome.LOST, number, match=match)


def _carry_out(decision: Decision, registry: "Registry", version: "ModelVersion") -> None:
    if decision.outcome is Outcome.REJECTED:
        registry.add_note(version, as_markdown(f"It was {decision}."))
    elif decision.outcome is Outcome.ROLLED_BACK:
        note = "A person took `champion` from these weights, so no run promotes them again."
        registry.add_note(version, note)
    elif decision.promotes:
        _promote(registry, version, decision)


def _promote(registry: "Registry", version: "ModelVersion", decision: Decision) -> None:
    """The reason is written first, so that no champion is ever without one."""
    from ...infra.tracking.history import PROMOTED_BY
    from ...infra.tracking.rollbacks import promote

    context = current_context()
    won = context.log.results["won"] = f"Version {version.version} became {decision}."
    registry.add_note(version, _version_line(f"{won} {PROMOTED_BY}"))
    promote(registry, version)
    context.log.results["verdict"] = "promoted"
    if (source := version.run_id) and source != context.tracker.run_id:
        context.tracker.call(partial(_log_later_win, source, decision, context.run.name))


def _log_match(match: Match | None) -> None:
    if match is None:
        return
    context = current_context()
    numbers = {
        f"champion/challenger_{match.metric}": match.challenger,
        f"champion/holder_{match.metric}": match.rival,
        "champion/margin": match.margin,
    }
    step = context.run.attempt - 1
    context.tracker.points(Point(key, value, step) for key, value in numbers.items())


def _log_decision(
    run_id: str, decision: Decision, attempt: int, had_won: bool, client: "MlflowClient"
) -> None:
    """A retry leaves the reason why the run once won."""
    from mlflow.entities import RunTag

    from ...infra.tracking.registry import DECISION

    tags = client.get_run(run_id).data.tags
    is_kept = DECISION in tags and (had_won or HAS_WON in tags)
    prefix = f"attempt_{attempt}." if is_kept else ""
    tags = {prefix + DECISION: str(decision), prefix + OUTCOME: decision.outcome.value}
    if decision.promotes:
        tags[HAS_WON] = "true"
    client.log_batch(run_id, tags=[RunTag(key, value) for key, value in tags.items()])


def _log_later_win(source: str, decision: Decision, winner: str, client: "MlflowClient") -> None:
    """The version's page links to the run that registered it, which may have lost its contest."""
    from ...infra.tracking.client import is_active
    from ...infra.tracking.registry import DECISION

    if not is_active(client, source):
        return
    tags = client.get_run(source).data.tags
    if HAS_WON in tags:
        return
    if f"at_first.{DECISION}" not in tags:
        client.set_tag(source, f"at_first.{DECISION}", tags.get(DECISION, ""))
    client.set_tag(source, DECISION, f"{decision}, in the later run {winner}")
    client.set_tag(source, OUTCOME, decision.outcome.value)
    client.set_tag(source, HAS_WON, "true")


def _rescore(rival: "ModelVersion", scorer: Scorer) -> Scores:
    """A version's scores on today's validation text, decoded in today's way."""
    from ...infra.tracking.registry import DIGEST

    cache, uri = current_context().cache, f"models:/{rival.name}/{rival.version}"

    def make(writer: ArtifactWriter) -> None:
        # A copy in the store, since the workers have no way to MLflow.
        found = find(uri, Home(current_context().run.home))
        model = cache.build({"model": digest}, lambda to: write_model(found.read()[0], to))
        scorer.write(loader_of(model), names, writer, only_main=True)

    digest = rival.tags.get(DIGEST, str(rival.source))
    results = cache.build(scorer.spec(digest, names := scorer.corpus.validation_sets), make)
    return with_means(results.json("scores.json")["scores"])["valid"]
