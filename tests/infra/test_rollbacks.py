"""Rollbacks on a real MLflow database, starting from a version that an earlier release made."""

import hashlib
import json

import pytest
import released

from attnflow import InputError
from attnflow.infra.home import Home
from attnflow.infra.tracking import rollbacks
from attnflow.infra.tracking.client import pointing_at
from attnflow.infra.tracking.registry import DIGEST, Registry
from attnflow.pipelines.recipe.loading import load_recipe
from attnflow.pipelines.registry import gates


@pytest.fixture
def home(tmp_path):
    return Home(released.unpack(tmp_path))


@pytest.fixture
def registry(home):
    """Its champion is version 1, which was trained on 560 pairs."""
    from mlflow import MlflowClient

    with pointing_at(home):
        yield Registry(MlflowClient(), "small")


@pytest.fixture
def weights(home):
    (file,) = home.path.glob("store/average/*/*/model.safetensors")
    return hashlib.sha256(file.read_bytes()).hexdigest()


def add(registry, digest, weights, description=None, **tags):
    tags |= {DIGEST: digest, "weights_digest": weights}
    return registry.client.create_model_version(
        "small", "file:///a", tags=tags, description=description
    )


def take_away(registry, how):
    client, version = registry.client, registry.champion()
    if how == "moved":
        client.set_registered_model_alias("small", "champion", add(registry, "b", "B").version)
    elif how == "removed":
        client.delete_registered_model_alias("small", "champion")
    else:
        client.delete_model_version("small", version.version)


@pytest.mark.parametrize("how", ["moved", "removed", "deleted"])
@pytest.mark.parametrize("noted", ["never", "seen", "taken"])
def test_a_rollback_of_an_earlier_releases_version_holds_for_its_weights(
    registry, weights, how, noted
):
    """`noted` is how much the earlier release had written down."""
    client, digest = registry.client, registry.champion().tags[DIGEST]
    take_away(registry, how)
    if noted == "seen":
        client.set_registered_model_tag("small", "champion.last_seen", json.dumps({digest: 1}))
    elif noted == "taken":
        now = {"b": 2} if how == "moved" else {"none": 0}
        client.set_registered_model_tag("small", "champion.last_seen", json.dumps(now))
        client.set_registered_model_tag("small", f"champion.taken_from.{digest}", "version 1")
    relabelled, other = add(registry, "relabelled", weights), add(registry, "other", "C")
    assert rollbacks.is_rolled_back(registry, relabelled)
    assert not rollbacks.is_rolled_back(registry, other)

    (tag,) = (key for key in client.get_registered_model("small").tags if "taken_from" in key)
    client.delete_registered_model_tag("small", tag)
    assert not rollbacks.is_rolled_back(registry, relabelled)


def test_a_rollback_outlives_the_version_and_its_logged_model(registry, weights):
    version = registry.champion()
    registry.client.delete_logged_model(version.source.removeprefix("models:/"))
    take_away(registry, "deleted")
    with_glossary = add(registry, "glossary", weights)
    assert rollbacks.is_rolled_back(registry, with_glossary, version.tags[DIGEST])

    rollbacks.promote(registry, add(registry, "fileless", "B"))
    take_away(registry, "deleted")
    assert rollbacks.is_rolled_back(registry, add(registry, "relabelled", "B"))


def test_going_back_to_an_earlier_glossary_rolls_back_only_the_later_one(registry, weights):
    first, later = registry.champion(), add(registry, "glossary", weights)
    rollbacks.promote(registry, later)
    registry.promote(first)
    assert [rollbacks.is_rolled_back(registry, each) for each in (first, later)] == [False, True]


def test_giving_the_alias_back_ends_a_rollback(registry):
    first = registry.champion()
    take_away(registry, "removed")
    assert rollbacks.is_rolled_back(registry, first)
    registry.promote(first)
    assert not rollbacks.is_rolled_back(registry, first)


def test_only_versions_that_could_be_the_champion_stand(registry):
    rollbacks.promote(registry, add(registry, "bad", "B"))
    add(registry, "bad with a glossary", "B")
    add(registry, "rejected", "C", gates="breached")
    add(registry, "rejected earlier", "D", "It was rejected by registry.require: test BLEU is 1.")
    lost = add(registry, "lost", "E", gates="passed")
    take_away(registry, "removed")
    assert [int(each.version) for each in gates.best_standing(registry)] == [1, int(lost.version)]


def test_without_the_alias_the_corpus_and_the_task_are_still_checked(registry):
    rollbacks.promote(registry, add(registry, "bad", "B", kept="100"))
    take_away(registry, "removed")
    gates.check_shrink_against(registry, 500, "pair", 0.2)
    with pytest.raises(
        gates.Rejected, match="version 1, the best that was not rolled back, had 560"
    ):
        gates.check_shrink_against(registry, 100, "pair", 0.2)
    with pytest.raises(InputError, match="registered for the task translate"):
        gates.check_registered_name(load_recipe("trec", "name=small"), registry)


def test_a_shrink_that_cannot_be_measured_does_not_pass(registry):
    rollbacks.promote(registry, add(registry, "by hand", "B"))
    with pytest.raises(gates.Rejected, match="cannot be checked: the champion, version 2, has no"):
        gates.check_shrink_against(registry, 500, "pair", 0.2)
