"""Our own Transformer, a user's network, and Marian models on our layers."""
