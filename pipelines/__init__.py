"""Recipes, stages, the flow and the command line."""

from .. import infra  # noqa: F401 (it switches the engines' call-outs off, before any is imported)
