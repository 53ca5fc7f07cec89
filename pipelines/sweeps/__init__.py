"""Sweeps: variants of one recipe, run side by side and ranked on validation."""
