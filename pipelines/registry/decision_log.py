"""How the decision of a contest for `champion` appears on the runs in MLflow."""

from ...infra import offline  # noqa: F401

# isort: split
from mlflow import MlflowClient
from mlflow.entities import RunTag

from ...infra.tracking.client import is_active
from ...infra.tracking.registry import DECISION
from ...infra.tracking.tracker import Point
from ..records.decision import Decision, Match

OUTCOME = "champion.outcome"  # a run's tag: the kind of decision
HAS_WON = "champion.won"  # a tag of each run whose model has become the champion


def match_points(match: Match, attempt: int) -> list[Point]:
    """Return a match's two scores and its margin as MLflow metrics, at this attempt's step."""
    values = {
        f"champion/challenger_{match.metric}": match.challenger,
        f"champion/holder_{match.metric}": match.rival,
        "champion/margin": match.margin,
    }
    return [Point(name, value, attempt - 1) for name, value in values.items()]


def tag_decision(
    decision: Decision, attempt: int, had_won: bool, client: MlflowClient, run_id: str
) -> None:
    """Tag a run with its contest's decision.

    If the run has won before, those tags stay, and this attempt's get a prefix.
    """
    earlier = client.get_run(run_id).data.tags
    keeps_earlier = DECISION in earlier and (had_won or HAS_WON in earlier)
    prefix = f"attempt_{attempt}." if keeps_earlier else ""
    tags = {prefix + DECISION: str(decision), prefix + OUTCOME: decision.outcome.value}
    if decision.promotes:
        tags[HAS_WON] = "true"
    client.log_batch(run_id, tags=[RunTag(key, value) for key, value in tags.items()])


def tag_later_win(
    registering_run: str, decision: Decision, winner_name: str, client: MlflowClient, run_id: str
) -> None:
    """Tag the run that registered a version with the win that this version has in another run.

    The version's page links to the run that registered it, which may have lost its own contest.
    """
    if registering_run == run_id or not is_active(client, registering_run):
        return
    tags = client.get_run(registering_run).data.tags
    if HAS_WON in tags:
        return
    if f"at_first.{DECISION}" not in tags:
        client.set_tag(registering_run, f"at_first.{DECISION}", tags.get(DECISION, ""))
    client.set_tag(registering_run, DECISION, f"{decision}, in the later run {winner_name}")
    client.set_tag(registering_run, OUTCOME, decision.outcome.value)
    client.set_tag(registering_run, HAS_WON, "true")
