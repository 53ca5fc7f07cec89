"""The process's switch by which oneDNN rounds the matrix products of fp32 tensors to bf16."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

_PRODUCTS: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]


def rounds_products() -> bool:
    """Return whether the products of fp32 tensors are rounded."""
    return bool(_PRODUCTS.fp32_precision == "bf16")


def set_rounding(is_on: bool) -> None:
    """Switch the rounding on or off."""
    _PRODUCTS.fp32_precision = "bf16" if is_on else "none"


@contextmanager
def exact_products() -> Iterator[None]:
    """Multiply in fp32 within the block, even in the validation of a training in bf16."""
    before = _PRODUCTS.fp32_precision
    _PRODUCTS.fp32_precision = "ieee"
    try:
        with torch.autocast("cpu", enabled=False):
            yield
    finally:
        _PRODUCTS.fp32_precision = before
