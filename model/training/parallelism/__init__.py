"""The ways of spreading a network over the workers: a copy on each, or a shard on each."""
