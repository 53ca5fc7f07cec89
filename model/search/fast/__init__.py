"""Searching with our own Transformer in C, on a CPU. It gives what the plain search gives.

The weights are packed once, a whole step runs without Python's lock, and a batch is refilled as
its sentences end. `searcher.py` says when the plain search runs instead.
"""
