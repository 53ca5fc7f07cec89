"""MLflow: the record of a run, and the model registry."""

from .. import offline  # noqa: F401
