"""The doctor's checks of Ray and its nodes. Each returns what it found, or raises."""

import platform
from importlib.metadata import version

from ... import InputError, RunError
from ...infra.cluster import checks
from ...infra.cluster.autoscaler import autoscaler
from ...infra.cluster.connection import Cluster, cluster_address
from ...infra.cluster.gpus import TO_THE_CPU, require_cuda
from ...infra.cluster.workers import ComputeSettings
from ...infra.home import Home
from ...model.devices import gpu_problem
from ..checks.preflight import check_store
from ..console.terminal import near, plural

NODE_LIBRARIES = ("torch", "ray", "pyarrow", "sentencepiece", "safetensors", "sacrebleu")


def probe_ray(cluster: Cluster) -> str:
    """Connect to Ray, and return a line that counts its nodes, CPUs and GPUs."""
    cluster.connect()
    nodes = plural(len(checks.working_nodes()), "node")
    where = f"at {cluster_address()}" if cluster_address() else "on this machine"
    cpus = plural(cluster.total("CPU"), "CPU")
    gpus = plural(cluster.total("GPU"), "GPU")
    return f"{nodes} {where}, with {cpus} and {gpus}"


def probe_versions(on_nodes: bool) -> str:
    """Return a line with the libraries' versions here. If `on_nodes`, every node must have them."""
    if on_nodes:
        _require_same_versions()
    libraries = [f"{name} {version(name)}" for name in (*NODE_LIBRARIES, "prefect", "mlflow")]
    return ", ".join([f"Python {platform.python_version()}", *libraries])


def _require_same_versions() -> None:
    """Raise RunError if a node lacks a library, or has another version of it than this machine."""
    for node, theirs in checks.on_each_node(_library_versions):
        if isinstance(theirs, Exception):
            raise RunError(f"{node}: {theirs}. Install attnflow's dependencies there.")
        for name, ours in _library_versions().items():
            if theirs[name] != ours:
                raise RunError(
                    f"{node} has {name} {theirs[name]}, and this machine {ours}. Install the "
                    "same version on every node."
                )


def _library_versions(*_: object) -> dict[str, str]:
    """Return this machine's version of each library that the nodes need, without its build tag.

    The tag is left out because a head without GPUs may have PyTorch's CPU build.
    """
    return {name: version(name).partition("+")[0] for name in NODE_LIBRARIES}


def probe_store(home: Home, compute: ComputeSettings, on_nodes: bool) -> str:
    """Check that the store can be written and, if `on_nodes`, that every node sees it; say so."""
    store = home.store(compute.storage)
    check_store(store)
    if not on_nodes:
        return f"{near(store)} can be written"
    checks.check_store(store)
    return f"{near(store)} can be written, and every node sees it"


def probe_devices(cluster: Cluster, compute: ComputeSettings) -> str:
    """Try every GPU of the cluster, and return a line that names them or says why there is none."""
    if compute.device == "cpu":
        return "compute.device is cpu, so no GPU was tried"
    if cluster.is_local:
        if compute.device == "cuda":
            require_cuda()
        if problem := gpu_problem():
            raise InputError(f"{problem} {TO_THE_CPU}")
    gpu_nodes = [
        f"{node}: {', '.join(gpu.name for gpu in gpus)}"
        for node, gpus in checks.check_gpus(compute.probe_seconds).items()
    ]
    if not gpu_nodes and not cluster.is_local and autoscaler().manages_nodes:
        return "no GPU node is up, so a run asks the autoscaler for one"
    return "; ".join(gpu_nodes) or "no GPU, so training uses the CPU"
