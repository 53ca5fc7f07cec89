"""The precision and the peak speed of the device at hand."""

import time
from collections.abc import Collection

import torch

from ..devices import is_fast_in
from ..kernels import onednn
from ..planning.cards import card_named
from ..shape import NetworkShape

DTYPES = {
    "fp32": torch.float32,
    "bf32": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
}
# The most tokens a side in one forward pass. On a CPU, a larger micro-batch is no faster. A GPU
# takes all that it has room for.
MOST_MICRO_BATCH_TOKENS = {"cpu": 2048, "cuda": 1 << 20}
# Below this d_model, the matrix products are not what a CPU spends its time on.
WIDTH_FOR_FAST_PRODUCTS = 128
# Without our C kernels, a CPU converts every activation to fp32 and back, which only wide products
# repay.
WIDTH_FOR_BF16_WITHOUT_KERNELS = 512


def choose_dtype(
    precision: str, device: torch.device, model: NetworkShape, has_kernels: bool = False
) -> torch.dtype:
    """Return the type for the matrix products. Weights, sums and the optimizer stay in fp32.

    `has_kernels` says whether the network runs on our C kernels. The choice follows from the
    device's instructions and not from a timing, so a resumed run makes the same one.
    """
    if precision != "auto":
        return DTYPES[precision]
    if device.type == "cuda":
        generation, _ = torch.cuda.get_device_capability(device)
        if generation >= 8:
            return torch.bfloat16
        return torch.float16 if generation == 7 else torch.float32
    least_width = WIDTH_FOR_FAST_PRODUCTS if has_kernels else WIDTH_FOR_BF16_WITHOUT_KERNELS
    is_faster = cpu_has_bf16() and model.d_model >= least_width
    return torch.bfloat16 if is_faster else torch.float32


def cpu_has_bf16() -> bool:
    """Return whether this processor has AMX or AVX-512 BF16. Without, bf16 is many times slower."""
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


def agree_on(choices: Collection[torch.dtype]) -> torch.dtype:
    """Return the one type that all workers use, given the type that each would choose.

    They must agree, as only those in fp16 scale their loss. Any card with bf16 has fp16 too.
    """
    safest_first = torch.float32, torch.float16, torch.bfloat16
    return next(dtype for dtype in safest_first if dtype in choices)


def wants_bf32(precision: str, device: torch.device, model: NetworkShape) -> bool:
    """Return whether the products of fp32 tensors should go to oneDNN, which may round to bf16."""
    is_wide = model.d_model >= WIDTH_FOR_FAST_PRODUCTS
    return device.type == "cpu" and (precision == "bf32" or (precision == "auto" and is_wide))


def use_bf32(wanted: bool) -> bool:
    """Hand the whole process's fp32 products to oneDNN or take them back; return if it has them.

    Only a CPU with instructions for bf16 can. Unlike autocast, this leaves every tensor in fp32.
    """
    is_used = wanted and cpu_has_bf16()
    onednn.set_rounding(is_used)
    return is_used


def peak_flops(device: torch.device, dtype: torch.dtype) -> float:
    """Return the device's peak FLOP/s: a known card's rating, or else a timed matrix product."""
    card = card_named(describe(device)) if device.type == "cuda" else None
    if card and dtype != torch.float32:
        return card.teraflops * 1e12
    cpu_size = 512 if is_fast_in(dtype, device) else 128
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
