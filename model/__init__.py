"""The Transformer, its training and its decoding. Needs PyTorch and no engine."""
