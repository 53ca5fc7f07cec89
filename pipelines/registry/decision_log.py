"""How the decision of a contest for `champion` appears on runs and versions in MLflow."""

from ...infra import offline  # noqa: F401

# isort: split
from mlflow import MlflowClient
from mlflow.entities import RunTag
from mlflow.entities.model_registry import ModelVersion

from ...infra.tracking.client import is_active
from ...infra.tracking.registry import DECISION, Registry
from ...infra.tracking.standings import Standing, Title, record_contest
from ...infra.tracking.tracker import Point
from ..records.decision import Decision, Match, Outcome
from ..reports.presentation import as_markdown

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


def tag_version(registry: Registry, version: ModelVersion, decision: Decision) -> None:
    """Store on a version that it has won, lost or been rejected, and why.

    The champion keeps the reason for which it has the alias, and a rollback tells its own.
    """
    champion = registry.champion()
    is_champion = champion and int(champion.version) == int(version.version)
    if is_champion or decision.outcome is Outcome.ROLLED_BACK:
        return
    title = Title.WON if decision.promotes else Title.LOST
    if decision.outcome is Outcome.REJECTED:
        title = Title.REJECTED
    reason = as_markdown(decision.sentence(int(version.version)))
    record_contest(registry, version, Standing(title, reason))


def tag_replaced(registry: Registry, former: ModelVersion, why: str) -> None:
    """Store on the former champion that another version has won its place, and why."""
    record_contest(registry, former, Standing(Title.REPLACED, as_markdown(why)))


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
