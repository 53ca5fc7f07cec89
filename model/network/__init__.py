"""The architecture of "Attention Is All You Need". Section numbers are the paper's.

Shapes: N tokens in all, B sentences, T queries and S keys in the longest sentence, W hypotheses for
each sentence, D = d_model, H heads, K = d_k or d_v, V pieces. A mask is True at real tokens.
"""
