"""Rollbacks: the record of which weights a person has taken the alias `champion` from.

MLflow keeps no history of an alias. So a tag of the registered model says where we last saw it, and
if it is elsewhere now, a person has moved it. A rollback is kept under the digest of the weights
alone, so that neither another glossary, nor other labels, nor deleting the version undoes it.
"""

import json
from typing import NamedTuple

from mlflow.entities.model_registry import ModelVersion

from . import history
from .errors import ABSENT, ignoring
from .registry import DIGEST, Registry

LAST_SEEN = "champion.last_seen"
# A rollback's tag goes on with one of the next two, or else with a model folder's digest.
TAKEN_FROM = "champion.taken_from."
OF_WEIGHTS = "weights-"
OF_VERSION = "version-"  # the alias went to another version of the same weights


class Holder(NamedTuple):
    """A version that has or had the alias `champion`. Number 0 stands for none."""

    number: int
    digest: str
    weights: str | None = None


NOBODY = Holder(0, "none")


def is_rolled_back(registry: Registry, version: ModelVersion, folder_digest: str = "") -> bool:
    """Return whether a person has taken `champion` away from this version or from its weights.

    `folder_digest` finds an earlier release's rollback of a model whose files are gone.
    """
    keys = _keys_of(_holder(registry, version)) | {folder_digest}
    return bool(keys & _rollbacks(registry))


def standing_versions(registry: Registry) -> list[ModelVersion]:
    """Return the versions that could be the champion: not rolled back, rejected or deleted."""
    versions = registry.versions()
    if not versions:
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


def known_rollbacks(registry: Registry) -> dict[str, str]:
    """Return the version, as in "version 2", that each rollback's key stands for.

    A move of the alias that no run has recorded yet counts, but is not recorded: that needs the
    registry's lock.
    """
    current = _current(registry)
    tags = _tags(registry)
    rollbacks = {
        tag.removeprefix(TAKEN_FROM): value
        for tag, value in tags.items()
        if tag.startswith(TAKEN_FROM)
    }
    last_seen = _last_seen(registry, tags)
    if current.number not in [holder.number for holder in last_seen]:
        rollbacks |= _rollback(registry, last_seen[0], current)
        for key in _keys_of(current):
            rollbacks.pop(key, None)
    return rollbacks


def rollback_of(registry: Registry, version: ModelVersion, rollbacks: dict[str, str]) -> str | None:
    """Return the version whose rollback holds for this one, among `known_rollbacks`, if any."""
    keys = _keys_of(_holder(registry, version)) & rollbacks.keys() if rollbacks else set()
    return rollbacks[max(keys)] if keys else None


def record_rollbacks(registry: Registry) -> None:
    """Store every rollback under its lasting key, so that it outlives the version's files."""
    with ignoring(ABSENT):  # The whole registered model may have been deleted.
        _rollbacks(registry)


def promote(registry: Registry, version: ModelVersion) -> None:
    """Make a version the champion, and record the move so that it is not taken for a rollback.

    While the alias moves, both models count as seen, so a crash in between is harmless.
    """
    before = _notice_a_move(registry)
    after = _holder(registry, version)
    _remember(registry, before, after)
    registry.promote(version)
    _remember(registry, after)


def _keys_of(holder: Holder) -> set[str]:
    """Return every key under which a rollback from this version may be recorded."""
    return {f"{OF_WEIGHTS}{holder.weights}", f"{OF_VERSION}{holder.number}", holder.digest}


def _rollbacks(registry: Registry) -> set[str]:
    """Return the keys of all rollbacks, after recording a new one and migrating old ones.

    A rollback that an earlier release noted is moved to the key of its weights.
    """
    _notice_a_move(registry)
    keys = set()
    for tag, value in _tags(registry).items():
        if not tag.startswith(TAKEN_FROM):
            continue
        key = tag.removeprefix(TAKEN_FROM)
        number = value.removeprefix("version ")
        if not key.startswith((OF_WEIGHTS, OF_VERSION)) and number.isdigit():
            earlier = key
            key = _lasting_key(registry, Holder(int(number), earlier))
            if key != earlier:
                registry.client.set_registered_model_tag(registry.name, TAKEN_FROM + key, value)
                registry.client.delete_registered_model_tag(registry.name, tag)
        keys.add(key)
    return keys


def _lasting_key(registry: Registry, holder: Holder) -> str:
    """Return the key for a version's rollback: its weights' digest, or else its folder's."""
    if weights := holder.weights or history.weights_of(registry, holder.number):
        return OF_WEIGHTS + weights
    return history.folder_digest_of(registry, holder.number) or holder.digest


def _notice_a_move(registry: Registry) -> Holder:
    """Record a rollback if a person has moved `champion`, and return the version that has it."""
    current = _current(registry)
    tags = _tags(registry)
    last_seen = _last_seen(registry, tags)
    if current.number not in [holder.number for holder in last_seen]:
        for key, value in _rollback(registry, last_seen[0], current).items():
            registry.client.set_registered_model_tag(registry.name, TAKEN_FROM + key, value)
        for key in _keys_of(current):
            if TAKEN_FROM + key in tags:  # the person has given the alias back
                registry.client.delete_registered_model_tag(registry.name, TAKEN_FROM + key)
    if last_seen != [current] or LAST_SEEN not in tags:
        _remember(registry, current)
    return current


def _current(registry: Registry) -> Holder:
    """Return the version that has the alias now."""
    champion = registry.champion()
    return _holder(registry, champion) if champion else NOBODY


def _rollback(registry: Registry, former: Holder, current: Holder) -> dict[str, str]:
    """Return the key and the version of the rollback from `former`, if that is a version."""
    if not former.number:
        return {}
    key = _lasting_key(registry, former)
    if key == f"{OF_WEIGHTS}{current.weights}":
        key = f"{OF_VERSION}{former.number}"
    return {key: f"version {former.number}"}


def _last_seen(registry: Registry, tags: dict[str, str]) -> list[Holder]:
    """Return the version that attnflow last saw as the champion, or both during a promotion."""
    if LAST_SEEN not in tags:
        promoted = history.last_promoted(registry)
        return [Holder(*promoted) if promoted else NOBODY]
    holders = []
    for digests, number in json.loads(tags[LAST_SEEN]).items():
        digest, _, weights = digests.partition(" ")
        holders.append(Holder(number, digest, weights or None))
    return holders


def _remember(registry: Registry, *holders: Holder) -> None:
    """Record these versions, in a tag of the registered model, as the champions last seen."""
    seen = {}
    for holder in holders:
        digests = f"{holder.digest} {holder.weights or ''}".strip()
        seen[digests] = holder.number
    registry.client.set_registered_model_tag(registry.name, LAST_SEEN, json.dumps(seen))


def _holder(registry: Registry, version: ModelVersion) -> Holder:
    """Return a version's number, model digest and weights digest as a `Holder`."""
    digest = str(version.tags.get(DIGEST, version.version))
    return Holder(int(version.version), digest, registry.weights_of(version))


def _tags(registry: Registry) -> dict[str, str]:
    """Fetch the tags of the registered model."""
    return dict(registry.client.get_registered_model(registry.name).tags)
