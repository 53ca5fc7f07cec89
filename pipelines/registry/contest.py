"""The contest that decides whether a registered version takes the alias `champion`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ...infra import offline  # noqa: F401

# isort: split
from mlflow.entities.model_registry import ModelVersion

from ...infra.tracking.registry import Registry
from ...infra.tracking.rollbacks import is_rolled_back
from ...model.folder import UntrustedCode
from ...model.metrics import Scores, signature_key
from ...model.metrics.names import main_key, metric_for
from ...model.tasks import TRANSLATE, Task
from ..records.decision import Decision, Match, Outcome
from .gates import best_standing


@dataclass(frozen=True)
class Contest:
    """A challenger's contest for `champion`, on the validation text of the challenger's run."""

    registry: Registry
    challenger: ModelVersion
    folder_digest: str  # of the challenger's files, as earlier releases wrote them
    scores: Scores  # the challenger's
    rescore: Callable[[ModelVersion], Scores]  # a rival's, on the same text and in the same metric
    margin: float = 0.0
    task: Task = field(default_factory=lambda: TRANSLATE)

    def decide(self) -> Decision:
        """Return whether the challenger is to be the champion, and why. The alias is not moved.

        It must beat the champion, or where there is none, each version that was not rolled back.
        """
        registry = self.registry
        champion = registry.champion()
        # This comes first, since it also takes note of an alias that a person has moved.
        was_rolled_back = is_rolled_back(registry, self.challenger, self.folder_digest)
        if champion and int(champion.version) == int(self.challenger.version):
            return Decision(Outcome.ALREADY_CHAMPION)
        if was_rolled_back:
            return Decision(Outcome.ROLLED_BACK)
        if champion is None:
            return self._meet_standing_versions() or Decision(Outcome.UNOPPOSED)
        if not registry.is_deleted(champion):
            return self._meet(champion)
        deleted = int(champion.version)
        if registry.weights_of(champion) == registry.weights_of(self.challenger):
            return Decision(Outcome.RESTORED, deleted)
        return self._meet_standing_versions() or Decision(Outcome.UNOPPOSED, deleted)

    def _meet_standing_versions(self) -> Decision | None:
        """Meet each version that could be champion. Return the first loss, or the closest win.

        If no version has other weights than the challenger's, the result is None.
        """
        weights_met = {self.registry.weights_of(self.challenger)}
        wins = []
        # Logged scores may be of other text, so they only say whom to meet first.
        for rival in best_standing(self.registry):
            weights = self.registry.weights_of(rival)
            if weights is None or weights in weights_met:
                continue
            weights_met.add(weights)
            decision = replace(self._meet(rival), rival_is_champion=False)
            if not decision.promotes:
                return decision
            wins.append(decision)
        return min(wins, key=lambda win: win.match.lead if win.match else 0, default=None)

    def _meet(self, rival: ModelVersion) -> Decision:
        """Score one rival afresh, and return whether the challenger beats it by the margin."""
        number = int(rival.version)
        try:
            rival_scores = self.rescore(rival)
        except UntrustedCode:
            return Decision(Outcome.RIVAL_UNTRUSTED, number)
        key = main_key(self.scores)
        ours = self.scores[signature_key(key)]
        theirs = rival_scores[signature_key(key)]
        counts_other_tokens = metric_for(key).is_per_token and ours != theirs
        if counts_other_tokens or not self.task.are_comparable(ours, theirs):
            return Decision(Outcome.NOT_COMPARABLE, number)
        match = Match(key, self.scores[key], rival_scores[key], self.margin)
        return Decision(Outcome.WON if match.is_won else Outcome.LOST, number, match=match)
