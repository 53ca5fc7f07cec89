"""The data report's earlier address."""

from .reports.data import DataReport

__all__ = ["DataReport"]
