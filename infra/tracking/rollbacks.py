"""Which weights a person has taken `champion` from.

MLflow keeps no history of an alias. So a tag of the registered model says where we last saw it, and
if it is elsewhere now, a person has moved it. A rollback is kept under the digest of the weights
alone, so that neither another glossary, nor other labels, nor deleting the version undoes it.
"""

import json
from typing import NamedTuple

from mlflow.entities.model_registry import ModelVersion

from . import history
from .registry import DIGEST, Registry

LAST_SEEN = "champion.last_seen"
# A rollback's tag goes on with one of the next two, or else with a model folder's digest.
TAKEN_FROM = "champion.taken_from."
OF_WEIGHTS = "weights-"
OF_VERSION = "version-"  # the alias went to another version of the same weights


class Holder(NamedTuple):
    """A version that had the alias. Number 0 stands for none."""

    number: int
    digest: str
    weights: str | None = None


NOBODY = Holder(0, "none")


def is_rolled_back(registry: Registry, version: ModelVersion, folder_digest: str = "") -> bool:
    """`folder_digest` finds an earlier release's rollback of a model whose files are gone."""
    keys = _keys_of(_holder(registry, version)) | {folder_digest}
    return bool(keys & _rollbacks(registry))


def standing_versions(registry: Registry) -> list[ModelVersion]:
    """The versions that could be the champion: not rolled back, rejected or deleted."""
    if not (versions := registry.versions()):
        return []
    rollbacks = _rollbacks(registry)
    return [
        version
        for version in versions
        if DIGEST in version.tags
        and not history.was_rejected(version)
        and not registry.is_deleted(version)
        and not rollbacks & _keys_of(_holder(registry, version))
    ]


def promote(registry: Registry, version: ModelVersion) -> None:
    """While the alias moves, both models count as seen. A crash is then taken for no person."""
    before = _notice_a_move(registry)
    after = _holder(registry, version)
    _remember(registry, before, after)
    registry.promote(version)
    _remember(registry, after)


def _keys_of(holder: Holder) -> set[str]:
    return {f"{OF_WEIGHTS}{holder.weights}", f"{OF_VERSION}{holder.number}", holder.digest}


def _rollbacks(registry: Registry) -> set[str]:
    """The keys of all rollbacks. One that an earlier release noted is moved to its weights."""
    _notice_a_move(registry)
    keys = set()
    for tag, words in _tags(registry).items():
        if not tag.startswith(TAKEN_FROM):
            continue
        key = tag.removeprefix(TAKEN_FROM)
        number = words.removeprefix("version ")
        if not key.startswith((OF_WEIGHTS, OF_VERSION)) and number.isdigit():
            earlier = key
            key = _lasting_key(registry, Holder(int(number), earlier))
            if key != earlier:
                registry.client.set_registered_model_tag(registry.name, TAKEN_FROM + key, words)
                registry.client.delete_registered_model_tag(registry.name, tag)
        keys.add(key)
    return keys


def _lasting_key(registry: Registry, holder: Holder) -> str:
    if weights := holder.weights or history.weights_of(registry, holder.number):
        return OF_WEIGHTS + weights
    return history.folder_digest_of(registry, holder.number) or holder.digest


def _notice_a_move(registry: Registry) -> Holder:
    """Note a rollback if a person has moved the alias, and return who has it now."""
    champion = registry.champion()
    now = _holder(registry, champion) if champion else NOBODY
    tags = _tags(registry)
    seen = _last_seen(registry, tags)
    if now.number not in [each.number for each in seen]:
        client, name = registry.client, registry.name
        own_key = f"{OF_WEIGHTS}{now.weights}"
        if seen[0].number:
            key = _lasting_key(registry, seen[0])
            if key == own_key:
                key = f"{OF_VERSION}{seen[0].number}"
            client.set_registered_model_tag(name, TAKEN_FROM + key, f"version {seen[0].number}")
        for key in _keys_of(now):
            if TAKEN_FROM + key in tags:  # the person has given the alias back
                client.delete_registered_model_tag(name, TAKEN_FROM + key)
    if seen != [now] or LAST_SEEN not in tags:
        _remember(registry, now)
    return now


def _last_seen(registry: Registry, tags: dict[str, str]) -> list[Holder]:
    if LAST_SEEN not in tags:
        promoted = history.last_promoted(registry)
        return [Holder(*promoted) if promoted else NOBODY]
    holders = []
    for digests, number in json.loads(tags[LAST_SEEN]).items():
        digest, _, weights = digests.partition(" ")
        holders.append(Holder(number, digest, weights or None))
    return holders


def _remember(registry: Registry, *holders: Holder) -> None:
    seen = {f"{each.digest} {each.weights or ''}".strip(): each.number for each in holders}
    registry.client.set_registered_model_tag(registry.name, LAST_SEEN, json.dumps(seen))


def _holder(registry: Registry, version: ModelVersion) -> Holder:
    digest = str(version.tags.get(DIGEST, version.version))
    return Holder(int(version.version), digest, registry.weights_of(version))


def _tags(registry: Registry) -> dict[str, str]:
    return dict(registry.client.get_registered_model(registry.name).tags)
