"""From addresses and files to clean text, tokens and batches."""
