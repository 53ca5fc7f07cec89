"""The stages, and nothing else: each module here is one, and has its name."""
