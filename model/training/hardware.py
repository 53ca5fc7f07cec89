"""The precision, the micro-batch size and the peak speed of the device at hand."""

import time
from collections.abc import Collection

import torch

from ..settings import NetworkShape

DTYPES = {
    "fp32": torch.float32,
    "bf32": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
}
# Dense half-precision TFLOP/s, by the first of these words that is in the card's name.
RATED = {"H100 PCIe": 756, "H100 NVL": 835, "H100": 989, "H200": 989, "A100": 312, "V100": 125}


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


def choose_micro_batch(device: torch.device, model: NetworkShape) -> int:
    """Return how many tokens a side one forward pass takes. Running out of memory halves it."""
    if device.type != "cuda":
        return 2048  # as fast as more, in less memory
    per_layer = 12 * model.d_model + model.d_ff  # activations kept for each token, roughly
    per_token = 4 * per_layer * (model.encoder_layers + 2 * model.decoder_layers)
    return max(256, int(torch.cuda.mem_get_info(device)[0] * 0.7 / per_token))


def peak_flops(device: torch.device, dtype: torch.dtype) -> float:
    """Return the device's peak FLOP/s: a known card's rating, or else a timed matrix product."""
    rated = [tera for name, tera in RATED.items() if name in describe(device)]
    if rated and dtype != torch.float32:
        return rated[0] * 1e12
    cpu_size = 128 if dtype == torch.float16 else 512
    size = 8192 if device.type == "cuda" else cpu_size
    matrix = torch.ones(size, size, dtype=dtype, device=device)
    seconds = []
    for _ in range(30):  # They are brief and many, so that one gets through undisturbed.
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        seconds.append(time.perf_counter() - started)
    return 2 * size**3 / min(seconds)


def is_out_of_memory(error: RuntimeError) -> bool:
    """Return whether an error says that a GPU or the CPU has run out of memory."""
    return isinstance(error, torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error)


def describe(device: torch.device) -> str:
    """Return the name of a GPU, or of the CPU with its number of threads."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    name = torch.cpu.get_capabilities().get("cpu_name", "CPU")
    return f"{name}, {torch.get_num_threads()} threads"
