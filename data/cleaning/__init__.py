"""From pairs as they were read to a training split and held-out sets."""
