"""Everything about corpora: fetching, reading and cleaning text, and making tokens and batches."""
