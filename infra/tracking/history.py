"""What can be learnt of versions that earlier releases registered, and of deleted ones.

Those releases kept some facts only in sentences, which this module alone reads.
"""

import re

from mlflow.entities import Run, ViewType
from mlflow.entities.model_registry import ModelVersion

from .registry import DECISION, DIGEST, GATES, REGISTERED, Registry

PROMOTED_BY = "Promoted by"  # in the description of each version that a run has promoted
REJECTED_BY = "rejected by registry.require"
WON = ("the first champion", "the new champion")
ROLLBACK_NOTE = re.compile(
    r"(?m)^A person took `champion` from (it|these weights), "
    r"so no run promotes (it|them) again\.\n*"
)


def without_rollback_notes(description: str) -> str:
    """Return a version's description without the line on a rollback, which may since have ended."""
    return ROLLBACK_NOTE.sub("", description)


def was_rejected(version: ModelVersion) -> bool:
    """Return whether a version breached `registry.require` when a run last checked it."""
    if GATES in version.tags:
        return bool(version.tags[GATES] == "breached")
    description = version.description or ""
    return REJECTED_BY in description and PROMOTED_BY not in description


def last_promoted(registry: Registry) -> tuple[int, str] | None:
    """Return the number and digest of the newest version that a run made the champion, if any."""
    digests = {}
    for number, run in _registering_runs(registry):
        if run.data.tags.get(DECISION, "").startswith(WON):
            digests[number] = run.data.tags.get(DIGEST, str(number))
    for version in registry.versions():
        if PROMOTED_BY in (version.description or ""):
            digests[int(version.version)] = version.tags.get(DIGEST, str(version.version))
    return max(digests.items(), default=None)


def weights_of(registry: Registry, number: int) -> str | None:
    """Return the SHA-256 of the weights of a version, even a deleted one, if it can be found.

    A deleted version leaves its logged model behind.
    """
    for version in registry.versions():
        if int(version.version) == number:
            return registry.weights_of(version)
    for run in _runs_of(registry, number):
        query = f"source_run_id = '{run.info.run_id}'"
        for model in registry.client.search_logged_models([run.info.experiment_id], query):
            if weights := registry.weights_at(model.artifact_location):
                return weights
    return None


def folder_digest_of(registry: Registry, number: int) -> str | None:
    """Return the digest of a version's model folder, as the run that registered it recorded it.

    Unlike the version's own digest, this one ignores the glossary.
    """
    runs = _runs_of(registry, number)
    return runs[0].data.tags.get(DIGEST) if runs else None


def _runs_of(registry: Registry, number: int) -> list[Run]:
    """Return the MLflow runs, deleted ones too, whose model was registered as this version."""
    return [run for registered, run in _registering_runs(registry) if registered == number]


def _registering_runs(registry: Registry) -> list[tuple[int, Run]]:
    """Return each MLflow run that ended with a version of this model, with the version's number.

    Deleted runs are included.
    """
    client = registry.client
    prefix = f"models:/{registry.name}/"
    # Numbers start again if the whole registered model is deleted.
    created = client.get_registered_model(registry.name).creation_timestamp
    experiment = registry.experiment()
    if experiment is None:
        return []
    query = f"tags.{REGISTERED} LIKE '{prefix}%' and attributes.end_time >= {created}"
    numbered_runs = []
    for run in client.search_runs([experiment.experiment_id], query, ViewType.ALL):
        number = run.data.tags[REGISTERED].removeprefix(prefix)
        if number.isdigit():  # to LIKE, an underscore in the name is any character
            numbered_runs.append((int(number), run))
    return numbered_runs
