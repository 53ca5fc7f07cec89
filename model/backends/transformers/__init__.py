"""Any checkpoint for `transformers`, as one more network and tokenizer.

The library's own model does the arithmetic. Only a Marian model runs on our layers instead.
"""
