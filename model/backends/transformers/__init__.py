"""The backend of any checkpoint for `transformers`, whose own model does the arithmetic.

Only a Marian model runs on our layers instead.
"""
