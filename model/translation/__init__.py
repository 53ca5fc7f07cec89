"""The translator: it prepares a text, searches, checks the result and falls back if need be."""
