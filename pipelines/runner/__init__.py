"""What a stage is given and what it returns, and the runner that records it."""

from ...infra import offline  # noqa: F401
