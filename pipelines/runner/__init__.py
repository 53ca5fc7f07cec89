"""What makes a function a stage, and how a stage reaches the store, the cluster and the record."""

from ...infra import offline  # noqa: F401
