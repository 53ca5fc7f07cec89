"""The architecture of "Attention Is All You Need". Section numbers are the paper's."""
