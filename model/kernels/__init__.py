"""Fast paths for fp32 on a CPU. `kernels.c` is compiled for this processor on first use.

Without a C compiler the plain PyTorch code runs instead, and gives the same within rounding.
"""
