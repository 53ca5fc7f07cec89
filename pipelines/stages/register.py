"""register: a model folder -> a version in MLflow's registry, and perhaps the alias `champion`.

MLflow is imported only inside the functions, since a dry run imports every stage.
"""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from ...infra.storage.artifact import ArtifactWriter
from ...model.metrics import Scores
from ...model.metrics.names import headline, main_key
from ..models.references import PARENT, find, is_same_model
from ..models.storage import older_digest, read_description, read_model, weights_digest, write_model
from ..recipe.schema import Recipe
from ..records.decision import Decision, Outcome
from ..registry.gates import Rejected, breaches, check_registered_name, locked_registry
from ..reports.directions import with_means
from ..reports.presentation import version_line
from ..reports.views import run_page
from ..runner.report import Report, Results, StageResult
from ..runner.stage import stage
from ..runner.workspace import Workspace
from .average import Model
from .evaluate import VERSION as SCORING_VERSION
from .evaluate import Evaluation
from .evaluate.scorer import SCORES, loader_of

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion

    from ...infra.tracking.registry import Registry


@dataclass(frozen=True)
class Registration:
    """The version that a model is registered as, and how its contest for `champion` came out."""

    uri: str
    decision: Decision


# The version is that of `evaluate`, since this stage stores the scores of a model's rivals.
@stage(version=SCORING_VERSION, always="it always asks the registry")
def register(
    workspace: Workspace, model: Model, evaluation: Evaluation, recipe: Recipe
) -> StageResult[Registration]:
    """Register a model under the recipe's name, and make it the champion if it deserves that.

    A model that breaches `registry.require` is registered too, and the run is then rejected.
    """
    breached = breaches(evaluation.scores, recipe.registry.require)
    with locked_registry(workspace, recipe.name) as registry:
        check_registered_name(recipe, registry)  # Another run may have taken the name meanwhile.
        entry = _Entry(workspace, registry, model, evaluation, recipe)
        version, is_new = entry.find_or_add("breached" if breached else "passed")
        if breached:
            decision = Decision(Outcome.REJECTED, breaches=tuple(breached))
        else:
            decision = entry.hold_contest(version)
        if decision.promotes and not is_new:
            # Reading a version holds its files to their digest.
            find(_uri(version), workspace.home, trust_code=True).read()
        entry.carry_out(decision, version)
        report = entry.report(decision, version)
    rejection = None
    if breached:
        named = f"{recipe.name} version {version.version}"
        rejection = Rejected(f"{named} is {decision}. `champion` has not moved.")
    return StageResult(Registration(_uri(version), decision), report, rejection)


@dataclass(frozen=True)
class _Entry:
    """A run's model on its way into the registry, whose lock is held meanwhile."""

    workspace: Workspace
    registry: "Registry"
    model: Model
    evaluation: Evaluation
    recipe: Recipe

    def find_or_add(self, gates: str) -> tuple["ModelVersion", bool]:
        """Return the model's version, tagged with its result at the gates, and if it is new."""
        from ...infra.tracking.registry import GATES
        from ..serving.mlflow_model import save_pyfunc

        run_id = str(self.workspace.run.run_id)
        digest = self.model.finished.digest()
        version = self.registry.find(digest) or self._find_in_older_format()
        is_new = version is None
        if version is None:
            self.workspace.cache.made_something = True
            save = partial(save_pyfunc, read_model(self.evaluation.model))
            version = self.registry.add(digest, run_id, save, **self._tags(), **{GATES: gates})
        else:
            self.registry.tag(version, GATES, gates)
        if version.run_id == run_id:
            self._note_deed(version, "Registered by")
        return version, is_new

    def _find_in_older_format(self) -> "ModelVersion | None":
        """Return the version under which an earlier release registered this very model, if any."""
        # Its files, and so its digest, were others then.
        weights = weights_digest(self.model.finished)
        description = read_description(self.model.finished)
        for version in self.registry.versions():
            if self.registry.weights_of(version) != weights or self.registry.is_deleted(version):
                continue
            if is_same_model(_uri(version), description, self.workspace.home):
                return version
        return None

    def hold_contest(self, version: "ModelVersion") -> Decision:
        """Return whether the model's version is to be the champion, and why."""
        from ..registry.contest import Contest

        contest = Contest(
            self.registry,
            version,
            folder_digest=older_digest(self.model.finished),
            scores=self.evaluation.scores["valid"],
            rescore=self._rescore,
            margin=self.recipe.registry.margin,
            task=self.model.task,
        )
        return contest.decide()

    def carry_out(self, decision: Decision, version: "ModelVersion") -> None:
        """Note the decision on the version, and move `champion` to it if it has won."""
        from ..registry.decision_log import tag_version

        tag_version(self.registry, version, decision)
        if decision.promotes:
            self._promote(version, decision)

    def report(self, decision: Decision, version: "ModelVersion") -> Report:
        """Return what is shown, logged and recorded of the version and the decision."""
        from ...infra.tracking.registry import REGISTERED
        from ...infra.tracking.standings import refresh_pages
        from ..registry.decision_log import match_points, tag_decision, tag_later_win

        run = self.workspace.run
        registry = self.registry
        uri = _uri(version)
        sentence = decision.sentence(int(version.version))
        report = Report(
            summary=f"{registry.name} version {version.version}, {decision}",
            path=uri,
            facts={"version": int(version.version), "champion": decision.is_champion},
            tags={REGISTERED: uri},
            results=Results(registered=uri, decision=sentence),
        )
        report.requests.append(lambda _, run_id: registry.link(version, run_id))
        if decision.match:
            report.metrics += match_points(decision.match, run.attempt)
        if decision.promotes:
            report.results.won = sentence
            report.results.verdict = "promoted"
        if decision.promotes and version.run_id:
            report.requests.append(partial(tag_later_win, version.run_id, decision, run.name))
        report.requests.append(partial(tag_decision, decision, run.attempt, run.has_won))
        report.requests.append(lambda _client, _run_id: refresh_pages(registry))
        return report

    def _tags(self) -> dict[str, str]:
        """Return the tags that say what a new version is: its task, corpus, weights and parent."""
        from ...infra.tracking import registry

        tags = {
            "task": self.recipe.task,
            registry.DIRECTION: self.recipe.direction or "",
            registry.KEPT: str(self.evaluation.scorer.corpus.report.kept),
            registry.WEIGHTS: weights_digest(self.model.finished),
        }
        if parent := self.workspace.resolved.parent:
            tags[PARENT] = parent.model_dump_json()
        return tags

    def _promote(self, version: "ModelVersion", decision: Decision) -> None:
        """Give the version the alias `champion`, after writing down why it gets that.

        The record hears of both steps at once. If the stage failed after them, its next try would
        find the model already the champion, and could not tell that this run had made it so.
        """
        from ...infra.tracking.history import PROMOTED_BY
        from ...infra.tracking.rollbacks import promote
        from ..registry.decision_log import tag_replaced

        former = self.registry.champion()
        reason = decision.sentence(int(version.version))
        self.workspace.live.send(Report(results=Results(won=reason)))
        self._note_deed(version, f"{reason} {PROMOTED_BY}")
        promote(self.registry, version)
        self.workspace.live.send(Report(results=Results(verdict="promoted")))
        if former:
            tag_replaced(self.registry, former, reason)

    def _note_deed(self, version: "ModelVersion", deed: str) -> None:
        """Add to a version's description what this run did for it, with a link and its scores."""
        run = self.workspace.run
        page = run_page(run.experiment_id, run.run_id)
        self.registry.add_note(version, version_line(deed, run.name, page, self.evaluation.scores))

    def _rescore(self, rival: "ModelVersion") -> Scores:
        """Return a version's main score on this run's validation text, decoded as this run does.

        A version with this model's weights differs in nothing but its decoding, and so keeps that.
        """
        from ...infra.tracking.registry import DIGEST

        workspace = self.workspace
        scorer = self.evaluation.scorer
        names = scorer.corpus.validation_sets
        valid = self.evaluation.scores["valid"]
        metrics = list(dict.fromkeys([headline(valid), main_key(valid)]))
        keeps_decoding = self.registry.weights_of(rival) == weights_digest(self.model.finished)
        digest = rival.tags.get(DIGEST, str(rival.source))

        def make(writer: ArtifactWriter) -> None:
            # The model is copied into the store, since the workers have no way to MLflow.
            found = find(_uri(rival), workspace.home)
            copy = workspace.cache.build(
                {"model": digest}, lambda folder: write_model(found.read(), folder)
            )
            decode = read_description(copy).decode if keeps_decoding else scorer.decode
            scorer.decoding(decode).write(workspace, loader_of(copy), names, metrics, writer)

        spec = scorer.spec(digest, names) | scorer.metrics_spec(metrics)
        if keeps_decoding:
            spec |= {"decode": "its own"}
        results = workspace.cache.build(spec, make)
        return with_means(results.json(SCORES)["scores"])["valid"]


def _uri(version: "ModelVersion") -> str:
    """Return the URI of a registered version, such as `models:/name/3`."""
    return f"models:/{version.name}/{version.version}"
