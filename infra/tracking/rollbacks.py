"""Which models a person has taken `champion` from.

MLflow keeps no history of an alias. So a tag of the registered model says where we last saw it, and
if it is elsewhere now, a person has moved it. Models are known by their digests, so that deleting a
version and making the same model again changes nothing.
"""

import json

from mlflow.entities.model_registry import ModelVersion

from .registry import DIGEST, Registry

LAST_SEEN, TAKEN_FROM = "champion.last_seen", "champion.taken_from."
PROMOTED_BY = "Promoted by"  # in the description of each version that we have promoted


def is_rolled_back(registry: Registry, version: ModelVersion) -> bool:
    return TAKEN_FROM + _digest(version) in _synced_tags(registry)


def promote(registry: Registry, version: ModelVersion) -> None:
    """While the alias moves, both models count as seen. A crash is then taken for no person."""
    _remember(registry, json.loads(_synced_tags(registry)[LAST_SEEN]) | _seen(version))
    registry.promote(version)
    _remember(registry, _seen(version))


def _synced_tags(registry: Registry) -> dict[str, str]:
    """The registered model's tags, brought up to date with where the alias is."""
    client, name = registry.client, registry.name
    tags, now = dict(client.get_registered_model(name).tags), _seen(registry.champion())
    before = json.loads(tags[LAST_SEEN]) if LAST_SEEN in tags else _seen(_last_promoted(registry))
    digest, number = next(iter(before.items()))
    if number and not before.keys() & now.keys():
        tags[TAKEN_FROM + digest] = words = f"version {number}"
        client.set_registered_model_tag(name, TAKEN_FROM + digest, words)
    if tags.get(LAST_SEEN) != json.dumps(now):
        _remember(registry, now)
    return tags | {LAST_SEEN: json.dumps(now)}


def _last_promoted(registry: Registry) -> ModelVersion | None:
    """For a model that was registered before there was such a tag."""
    promoted = [each for each in registry.versions() if PROMOTED_BY in (each.description or "")]
    return max(promoted, key=lambda each: int(each.version), default=None)


def _remember(registry: Registry, seen: dict[str, int]) -> None:
    registry.client.set_registered_model_tag(registry.name, LAST_SEEN, json.dumps(seen))


def _seen(version: ModelVersion | None) -> dict[str, int]:
    return {_digest(version): int(version.version)} if version else {"none": 0}


def _digest(version: ModelVersion) -> str:
    return str(version.tags.get(DIGEST, version.version))
