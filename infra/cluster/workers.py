"""How many training workers there are to be, and what each of them gets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ... import InputError

WORKERS_PER_CORE = 2  # slower than one, but a small machine can then try a larger layout
MOST_THREADS = 16  # more rarely help, and slow a small model down
LEAST_PROBE_SECONDS = 120


@dataclass(frozen=True, kw_only=True)
class ComputeSettings:
    """Where a run is made. None of it changes the result, beyond rounding and the dropout draw."""

    workers: int | tuple[int, int] | None = None
    """Training workers, or `[least, most]` to use what there is. Left out: every GPU, else one."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes GPUs if there are any, busy or not, and asks an autoscaler for them. Each worker
    gets one. A GPU that does not work ends the run."""
    threads: int | None = None
    """Threads for each worker. Left out: its share of the cores."""
    precision: Literal["auto", "fp32", "bf32", "bf16", "fp16"] = "auto"
    """The type of the matrix products. `auto` takes the fastest that suits the device and the
    model. `bf32` keeps tensors in fp32, and lets a CPU with bf16 instructions round products."""
    sharding: Literal["auto", "none", "full"] = "auto"
    """`full` divides the weights, gradients and optimizer among the workers, with FSDP2. `none`
    gives each worker a copy. `auto` shards only a model that would not fit otherwise."""
    micro_batch_tokens: int | None = None
    """Tokens a side that a worker takes at once. Left out: sized to the device."""
    activation_checkpointing: bool = False
    """Recompute each layer in the backward pass, to save memory."""
    compile: bool | None = None
    """Use our C kernels on a CPU, and `torch.compile` on a GPU. Left out: where it pays."""
    cuda_kernels: bool = False
    """With `compile`, add flash attention and CUDA graphs. No GPU has run them yet."""
    storage: str | None = None
    """The store: a path or a URI such as `s3://bucket/prefix`. Left out: in the home."""
    time_limit_minutes: float | None = None
    """Save and exit with status 75 after this long."""
    stall_seconds: float = 900
    """Restart the workers if one step, or one validation, takes longer."""
    wait_seconds: float = 15
    """How long a cluster that is too small may take to begin to grow. One that is busy, or whose
    autoscaler is starting nodes, is waited for."""
    restarts: int = 5
    """How often lost or stalled workers are restarted in one try of the stage."""

    def __post_init__(self) -> None:
        if self.workers is not None:
            least, most = _as_range(self.workers)
            if not 1 <= least <= most:
                raise ValueError(
                    f"workers must be at least 1, or [least, most], not {self.workers}"
                )
        for name in ("threads", "micro_batch_tokens", "time_limit_minutes", "stall_seconds"):
            value = getattr(self, name)
            if value is not None and not value > 0:
                raise ValueError(f"{name} must be above 0, not {value}")
        if self.restarts < 0 or self.wait_seconds < 0:
            raise ValueError("restarts and wait_seconds cannot be negative")

    def worker_range(self, default: int) -> tuple[int, int]:
        """Return the least and the most workers, which are `default` if `workers` is left out."""
        return _as_range(self.workers or default)

    @property
    def probe_seconds(self) -> float:
        """How long a node's GPUs may take to run their first kernel."""
        return max(self.stall_seconds, LEAST_PROBE_SECONDS)


@dataclass(frozen=True)
class Workers:
    """The plan for a group of training workers: how many, on what device, with how many threads."""

    least: int
    most: int
    on_gpu: bool
    cpus: float  # reserved for each
    threads: int

    @property
    def resources(self) -> dict[str, float]:
        """The Ray resources that each worker reserves."""
        return {"CPU": self.cpus, "GPU": 1} if self.on_gpu else {"CPU": self.cpus}

    @property
    def kind(self) -> str:
        """The Ray resource that limits the number of workers: "GPU" or "CPU"."""
        return "GPU" if self.on_gpu else "CPU"

    def room_on(self, node: dict[str, float]) -> int:
        """Return how many workers fit on a node with these resources."""
        return int(node.get(self.kind, 0) / self.resources[self.kind])


def plan_workers(
    settings: ComputeSettings, nodes: Sequence[dict[str, float]], *, can_grow: bool
) -> Workers:
    """Return the workers' number, device and threads for these settings and nodes' resources.

    Raise InputError if the nodes are too small, unless the cluster `can_grow`.
    """
    gpus = int(sum(node.get("GPU", 0) for node in nodes))
    on_gpu = settings.device == "cuda" or (settings.device == "auto" and gpus > 0)
    default_count = max(1, gpus) if on_gpu else 1
    least, most = settings.worker_range(default_count)
    kind = "GPU" if on_gpu else "CPU"
    cores = [node.get("CPU", 0) for node in nodes if node.get(kind)] or [1]  # of each usable node
    if not can_grow and on_gpu and least > gpus:
        raise InputError(
            f"compute asks for {least} GPUs, one for each worker, and this machine has {gpus}. "
            "Lower compute.workers, set compute.device=cpu, or set RAY_ADDRESS to a cluster."
        )
    if not can_grow and not on_gpu and least > WORKERS_PER_CORE * sum(cores):
        raise InputError(
            f"compute.workers is {least}, and this machine has {gpus} GPUs and {sum(cores):g} "
            "cores. Lower it, or set RAY_ADDRESS to a cluster."
        )
    if not can_grow and on_gpu:
        most = min(most, gpus)
    workers_per_node = math.ceil(most / len(cores))
    cores_per_worker = min(cores) / workers_per_node
    most_threads = 4 if on_gpu else MOST_THREADS
    threads = settings.threads or max(1, min(int(cores_per_worker), most_threads))
    cpus = max(1 / WORKERS_PER_CORE, min(threads, math.floor(cores_per_worker * 100) / 100))
    return Workers(least, most, on_gpu, 0 if on_gpu else cpus, threads)


def _as_range(count: int | tuple[int, int]) -> tuple[int, int]:
    """Return a number of workers as (least, most), which it may be already."""
    return count if isinstance(count, tuple) else (count, count)
