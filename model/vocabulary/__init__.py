"""Extending a vocabulary that was learnt elsewhere, so that it gives back every training target.

Every token keeps its id, and text that the vocabulary already gave back keeps its tokens.
"""
