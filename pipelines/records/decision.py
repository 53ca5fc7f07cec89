"""How a model's contest for `champion` came out, and the sentence that says so."""

from dataclasses import dataclass
from enum import StrEnum
from typing import assert_never

from ...model.metrics.names import metric_for


class Outcome(StrEnum):
    """The ways in which a model's contest for `champion` can end."""

    UNOPPOSED = "unopposed"  # no version could be the champion in its place
    RESTORED = "restored"  # it has the weights of a champion whose logged model was deleted
    WON = "won"
    ALREADY_CHAMPION = "already-champion"
    LOST = "lost"
    ROLLED_BACK = "rolled-back"
    REJECTED = "rejected"
    RIVAL_UNTRUSTED = "rival-untrusted"
    NOT_COMPARABLE = "not-comparable"


@dataclass(frozen=True)
class Match:
    """The main validation scores of a model and its rival, on the same text."""

    metric: str
    challenger: float
    rival: float
    margin: float

    @property
    def lead(self) -> float:
        """The amount by which the challenger's score beats the rival's. It may be negative."""
        return metric_for(self.metric).sign * (self.challenger - self.rival)

    @property
    def is_won(self) -> bool:
        """Whether the challenger leads by more than the margin."""
        return self.lead > self.margin


@dataclass(frozen=True)
class Decision:
    """The outcome of a contest for `champion`, with the rival and the figures behind it."""

    outcome: Outcome
    rival: int | None = None  # a version's number
    rival_is_champion: bool = True
    match: Match | None = None
    breaches: tuple[str, ...] = ()

    @property
    def promotes(self) -> bool:
        """Whether the model is to become the champion now."""
        return self.outcome in (Outcome.UNOPPOSED, Outcome.RESTORED, Outcome.WON)

    @property
    def is_champion(self) -> bool:
        """Whether the model is the champion afterwards, newly or as before."""
        return self.promotes or self.outcome is Outcome.ALREADY_CHAMPION

    def __str__(self) -> str:
        match self.outcome:
            case Outcome.UNOPPOSED if self.rival is None:
                return "the first champion"
            case Outcome.UNOPPOSED | Outcome.RESTORED:
                return f"the new champion: the model of version {self.rival} was deleted"
            case Outcome.WON:
                return f"the new champion: {self._figures()}"
            case Outcome.ALREADY_CHAMPION:
                return "already the champion"
            case Outcome.LOST:
                return f"not the champion: {self._figures()}"
            case Outcome.ROLLED_BACK:
                return "not the champion: a person rolled it back, so no run promotes it again"
            case Outcome.REJECTED:
                return f"rejected by registry.require: {'; '.join(self.breaches)}"
            case Outcome.RIVAL_UNTRUSTED:
                return f"not the champion: version {self.rival} holds code from elsewhere"
            case Outcome.NOT_COMPARABLE:
                other = "another vocabulary, noise or model.max_length"
                return f"not the champion: version {self.rival} has {other}"
            case _:
                assert_never(self.outcome)

    def sentence(self, number: int) -> str:
        """Return the sentence that says what this decision made of the version with this number."""
        if str(self).startswith("not "):
            return f"Version {number} did not become {str(self).removeprefix('not ')}."
        return f"Version {number} {'became' if self.promotes else 'was'} {self}."

    def _figures(self) -> str:
        """Return a phrase with both validation scores, the rival's version and any margin."""
        assert self.match is not None
        metric = metric_for(self.match.metric)
        ours = metric.written(self.match.challenger)
        theirs = metric.written(self.match.rival)
        phrase = f"valid {metric.title} {ours} against {theirs} for version {self.rival}"
        if not self.rival_is_champion:
            phrase += ", which was not rolled back"
        if self.match.margin:
            phrase += f", margin {self.match.margin:g}"
        return phrase
