"""The precision and the peak speed of the device at hand."""

import time
from collections.abc import Collection

import torch

from ..planning.cards import card_named
from ..settings import NetworkShape

DTYPES = {
    "fp32": torch.float32,
    "bf32": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
}
# The most tokens a side in one forward pass. On a CPU, a larger micro-batch is no faster. A GPU
# takes all that it has room for.
MOST_MICRO_BATCH_TOKENS = {"cpu": 2048, "cuda": 1 << 20}


def choose_dtype(precision: str, device: torch.device, model: NetworkShape) -> torch.dtype:
    """Return the type for the matrix products. Weights, sums and the optimizer stay in fp32."""
    if precision != "auto":
        return DTYPES[precision]
    if device.type == "cuda":
        generation, _ = torch.cuda.get_device_capability(device)
        if generation >= 8:
            return torch.bfloat16
        return torch.float16 if generation == 7 else torch.float32
    # Without matrix units a CPU is several times slower in bf16, and small products cannot
    # repay the conversions.
    has_units = torch.cpu.get_capabilities().get("amx_bf16", False)
    return torch.bfloat16 if has_units and model.d_model >= 512 else torch.float32


def agree_on(choices: Collection[torch.dtype]) -> torch.dtype:
    """Return the one type that all workers use, given the type that each would choose.

    They must agree, as only those in fp16 scale their loss. Any card with bf16 has fp16 too.
    """
    safest_first = torch.float32, torch.float16, torch.bfloat16
    return next(dtype for dtype in safest_first if dtype in choices)


def round_products(wanted: bool) -> None:
    """Let a CPU that has instructions for bf16 multiply fp32 matrices in it, in the whole process.

    Unlike autocast, this leaves every tensor in fp32, where our C kernels can work on it.
    """
    able = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))
    torch.backends.mkldnn.matmul.fp32_precision = "bf16" if wanted and able else "none"  # type: ignore[attr-defined]


def peak_flops(device: torch.device, dtype: torch.dtype) -> float:
    """Return the device's peak FLOP/s: a known card's rating, or else a timed matrix product."""
    card = card_named(describe(device)) if device.type == "cuda" else None
    if card and dtype != torch.float32:
        return card.teraflops * 1e12
    cpu_size = 128 if dtype == torch.float16 else 512
    size = 8192 if device.type == "cuda" else cpu_size
    matrix = torch.ones(size, size, dtype=dtype, device=device)
    seconds = []
    for _ in range(30):  # They are brief and many, so that one gets through undisturbed.
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        seconds.append(time.perf_counter() - started)
    return 2 * size**3 / min(seconds)


def describe(device: torch.device) -> str:
    """Return the name of a GPU, or of the CPU with its number of threads."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    name = torch.cpu.get_capabilities().get("cpu_name", "CPU")
    return f"{name}, {torch.get_num_threads()} threads"
