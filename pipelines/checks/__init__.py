"""Checks of a recipe and its inputs, made before any engine starts."""
