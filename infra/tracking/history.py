"""What can be learnt of versions that earlier releases registered, and of deleted ones.

Those releases kept some facts only in sentences, which this module alone reads.
"""

import os

from mlflow.entities import Run, ViewType
from mlflow.entities.model_registry import ModelVersion

from .registry import DECISION, DIGEST, GATES, Registry

PROMOTED_BY = "Promoted by"  # in the description of each version that a run has promoted
REJECTED_BY = "rejected by registry.require"
WON = ("the first champion", "the new champion")


def was_rejected(version: ModelVersion) -> bool:
    """Whether a version breached `registry.require` when a run last checked it."""
    if GATES in version.tags:
        return bool(version.tags[GATES] == "breached")
    description = version.description or ""
    return REJECTED_BY in description and PROMOTED_BY not in description


def last_promoted(registry: Registry) -> tuple[int, str] | None:
    """The number and the digest of the newest version that a run made the champion."""
    digests = {}
    for number, run in _registering_runs(registry):
        if run.data.tags.get(DECISION, "").startswith(WON):
            digests[number] = run.data.tags.get(DIGEST, str(number))
    for version in registry.versions():
        if PROMOTED_BY in (version.description or ""):
            digests[int(version.version)] = version.tags.get(DIGEST, str(version.version))
    return max(digests.items(), default=None)


def weights_of(registry: Registry, number: int) -> str | None:
    """The digest of a version's weights. A deleted version leaves its logged model behind."""
    for version in registry.versions():
        if int(version.version) == number:
            return registry.weights_of(version)
    for run in _runs_of(registry, number):
        made_by_it = f"source_run_id = '{run.info.run_id}'"
        for model in registry.client.search_logged_models([run.info.experiment_id], made_by_it):
            if weights := registry.weights_at(model.artifact_location):
                return weights
    return None


def folder_digest_of(registry: Registry, number: int) -> str | None:
    """The digest of a version's model folder, which unlike the version's ignores its glossary."""
    return next((run.data.tags.get(DIGEST) for run in _runs_of(registry, number)), None)


def _runs_of(registry: Registry, number: int) -> list[Run]:
    return [run for registered, run in _registering_runs(registry) if registered == number]


def _registering_runs(registry: Registry) -> list[tuple[int, Run]]:
    """The runs, deleted ones too, that came to a version of this model, each with its number."""
    client, prefix = registry.client, f"models:/{registry.name}/"
    # Numbers start again if the whole registered model is deleted.
    created = client.get_registered_model(registry.name).creation_timestamp
    title = os.environ.get("MLFLOW_EXPERIMENT_NAME") or registry.name
    if (experiment := client.get_experiment_by_name(title)) is None:
        return []
    query = f"tags.registered LIKE '{prefix}%' and attributes.end_time >= {created}"
    found = []
    for run in client.search_runs([experiment.experiment_id], query, ViewType.ALL):
        number = run.data.tags["registered"].removeprefix(prefix)
        if number.isdigit():  # to LIKE, an underscore in the name is any character
            found.append((int(number), run))
    return found
