"""Vocabularies, their tokenizers, and extending one so that it gives back every training target.

In an extension every token keeps its id, and text that came back before keeps its tokens.
"""
