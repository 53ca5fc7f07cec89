"""Beam search, sampling and constrained search. They see tokens and tensors, and no text."""
