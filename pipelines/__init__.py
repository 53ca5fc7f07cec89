"""Recipes, stages, the flow and the command line."""
