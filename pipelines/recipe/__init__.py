"""The recipe: what it holds, how it is read, and what can be checked before a run."""
