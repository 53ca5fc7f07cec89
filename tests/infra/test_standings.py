"""What the pages of versions and runs say of `champion`, on a real MLflow database."""

import pytest
import released

from attnflow.infra.home import Home
from attnflow.infra.tracking import rollbacks
from attnflow.infra.tracking.client import pointing_at
from attnflow.infra.tracking.descriptions import NOTE
from attnflow.infra.tracking.registry import DIGEST, Registry
from attnflow.infra.tracking.standings import refresh_pages
from attnflow.infra.tracking.tracker import Tracker
from attnflow.pipelines.records.decision import Decision, Match, Outcome
from attnflow.pipelines.registry.decision_log import tag_replaced, tag_version

WON = Decision(Outcome.WON, 1, match=Match("bleu", 30, 20, 0))
LOST = Decision(Outcome.LOST, 2, match=Match("bleu", 10, 30, 0))


@pytest.fixture
def registry(tmp_path):
    """Its champion is version 1, which an earlier release registered."""
    from mlflow import MlflowClient

    with pointing_at(Home(released.unpack(tmp_path))):
        yield Registry(MlflowClient(), "small")


def enter(registry, weights, decision):
    """A run that registers these weights, and whose contest ends so."""
    client = registry.client
    run_id = client.create_run(registry.experiment().experiment_id).info.run_id
    tags = {DIGEST: run_id, "weights_digest": weights}
    version = client.create_model_version("small", "file:///a", run_id, tags)
    client.set_tag(run_id, "registered", f"models:/small/{version.version}")
    tag_version(registry, version, decision)
    sentence = decision.sentence(int(version.version))
    if decision.promotes:
        former = registry.champion()
        rollbacks.promote(registry, version)
        tag_replaced(registry, former, sentence)
    tracker = Tracker(client, run_id)
    tracker.describe(f"scores  \nlinks\n\n{sentence}")
    assert tracker.wait(60)
    return run_id


def openings(registry):
    refresh_pages(registry)
    return {int(each.version): each.description.splitlines()[0] for each in registry.versions()}


def note_of(registry, run_id):
    return registry.client.get_run(run_id).data.tags[NOTE]


def test_the_pages_follow_wins_losses_a_rollback_its_end_and_a_deletion(registry):
    client, old_run = registry.client, registry.champion().run_id
    assert openings(registry) == {1: "Won. A run made version 1 the champion."}
    winner, loser = enter(registry, "B", WON), enter(registry, "C", LOST)
    win = "Version 2 became the new champion: valid BLEU 30.00 against 20.00 for version 1."
    loss = "Version 3 did not become the champion: valid BLEU 10.00 against 30.00 for version 2."
    assert openings(registry) == {1: f"Replaced. {win}", 2: f"Won. {win}", 3: f"Lost. {loss}"}
    assert note_of(registry, loser).startswith(f"Lost · scores  \nlinks\n\n{loss}\n\n<!--")

    enter(registry, "B", LOST)  # the same weights, with another glossary
    client.update_model_version("small", "2", f"Mine.\n\n{registry.champion().description}")
    client.set_registered_model_alias("small", "champion", "1")
    taken = "A person took `champion` from version 2, so no run promotes it again."
    for _ in ("before a run has recorded the move", "afterwards"):
        said = openings(registry)
        assert said[1] == (
            "Chosen. A person gave `champion` to version 1, and has rolled back version 2."
        )
        assert said[2] == f"Rolled back. {taken}" and "whose weights version 4 has" in said[4]
        rollbacks.record_rollbacks(registry)
    assert note_of(registry, winner).startswith(
        f"Rolled back · scores  \nlinks\n\nAs it stands: {taken}\n\n{win}"
    )
    assert note_of(registry, old_run).count("Chosen · ") == 1

    client.set_registered_model_alias("small", "champion", "2")
    said = openings(registry)
    assert said[2] == f"Won. {win}" and said[1].startswith("Rolled back.")
    assert "Mine." in registry.champion().description
    assert "took" not in registry.champion().description + note_of(registry, winner)

    client.delete_model_version("small", "3")
    refresh_pages(registry)
    assert note_of(registry, loser).startswith("Deleted · scores")


def test_a_stale_note_and_an_earlier_releases_line_on_a_rollback_are_put_right(registry):
    client = registry.client
    tracker = Tracker(client, client.create_run(registry.experiment().experiment_id).info.run_id)
    tracker.describe("still running")
    assert tracker.wait(60)
    stale = note_of(registry, tracker.run_id)
    tracker.describe("BLEU 30")
    assert tracker.wait(60)
    client.set_tag(tracker.run_id, NOTE, f"{stale}\n\nMy note.")
    old_line = "A person took `champion` from it, so no run promotes it again."
    client.update_model_version("small", "1", f"{old_line}\n\nMy words.")

    refresh_pages(registry)
    assert note_of(registry, tracker.run_id).split("\n\n")[:-1] == ["BLEU 30", "My note."]
    assert registry.champion().description.split("\n\n")[1:-1] == ["My words."]
