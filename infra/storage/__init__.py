"""Immutable, verified folders on a disk or in object storage."""
