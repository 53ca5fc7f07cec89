"""Fast paths on a CPU. The C files here are compiled for this processor on first use.

Without a C compiler the plain PyTorch code runs instead, and gives the same within rounding.
"""
