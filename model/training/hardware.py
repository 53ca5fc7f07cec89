"""What suits the device at hand."""

import time
from collections.abc import Collection

import torch

from ..settings import ModelSettings

DTYPES = {
    "fp32": torch.float32,
    "bf32": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
}
# Dense half-precision TFLOP/s, by the first of these words that is in the card's name.
RATED = {"H100 PCIe": 756, "H100 NVL": 835, "H100": 989, "H200": 989, "A100": 312, "V100": 125}


def choose_dtype(precision: str, device: torch.device, model: ModelSettings) -> torch.dtype:
    """The type of the matrix products. Weights, sums and the optimiser stay in fp32."""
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
    """One type for all workers, as only those in fp16 scale their loss. Any bf16 card has fp16."""
    return next(each for each in (torch.float32, torch.float16, torch.bfloat16) if each in choices)


def round_products(wanted: bool) -> None:
    """Let a CPU that has instructions for bf16 multiply fp32 matrices in it, in the whole process.

    Unlike autocast, this leaves every tensor in fp32, where our C kernels can work on it.
    """
    able = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))
    torch.backends.mkldnn.matmul.fp32_precision = "bf16" if wanted and able else "none"  # type: ignore[attr-defined]


def choose_micro_batch(device: torch.device, model: ModelSettings) -> int:
    """Tokens a side to take at once. Running out of memory halves it."""
    if device.type != "cuda":
        return 2048  # as fast as more, in less memory
    per_layer = 12 * model.d_model + model.d_ff  # activations kept for each token, roughly
    per_token = 4 * per_layer * (model.encoder_layers + 2 * model.decoder_layers)
    return max(256, int(torch.cuda.mem_get_info(device)[0] * 0.7 / per_token))


def peak_flops(device: torch.device, dtype: torch.dtype) -> float:
    """What utilisation is a share of: a known card's rating, or else a measured matrix product."""
    rated = [tera for name, tera in RATED.items() if name in describe(device)]
    if rated and dtype != torch.float32:
        return rated[0] * 1e12
    size = 8192 if device.type == "cuda" else 512 if dtype != torch.float16 else 128
    matrix, seconds = torch.ones(size, size, dtype=dtype, device=device), []
    for _ in range(30):  # brief and many, so that one gets through undisturbed
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        seconds.append(time.perf_counter() - started)
    return 2 * size**3 / min(seconds)


def is_out_of_memory(error: RuntimeError) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    name = torch.cpu.get_capabilities().get("cpu_name", "CPU")
    return f"{name}, {torch.get_num_threads()} threads"
