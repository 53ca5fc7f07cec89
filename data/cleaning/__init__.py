"""Corpus cleaning, which turns the pairs that were read into a training split and held-out sets."""
