"""How much memory one worker needs to train a network, and for what."""

from dataclasses import astuple, dataclass
from heapq import nlargest

from ..tasks.fused_loss import CHUNK_ROWS
from .outline import FP32, Outline, Part
from .workload import Devices, Workload

# On a CPU this is Python with PyTorch and Ray. On a GPU it is CUDA's context with NCCL's buffers.
RUNTIME_BYTES = {"cpu": 400_000_000, "cuda": 1_500_000_000}
# The loss's backward pass holds the log-probabilities, their gradient and that of the logits.
LOGIT_COPIES = 3
GATHERED_LAYERS = 3


@dataclass(frozen=True, kw_only=True)
class Memory:
    """The bytes that one worker holds at its peak, by what they are for."""

    weights: int
    gradients: int
    optimizer: int  # with the moving average of the weights
    working_copies: int  # of weights that are gathered or cast, and of a gradient on its way
    activations: int
    logits: int
    checkpoint: int  # the copy that is being written, if it lies on the worker's device
    runtime: int
    # On a CPU, frozen weights are pages of the parent's files, which a machine's workers share.
    # They are not among `weights`, and the system can drop them and read them again.
    mapped: int

    @property
    def total(self) -> int:
        """The estimated peak of the worker's own memory."""
        return sum(astuple(self)) - self.mapped

    @property
    def certain(self) -> int:
        """The part of the peak that is counted and not estimated. With less, nothing can run."""
        return self.weights + self.gradients + self.optimizer


def worker_memory(
    workload: Workload, devices: Devices, *, sharded: bool, micro_batch_tokens: int
) -> Memory:
    """Return what each worker holds at its peak, sharded or not, with micro-batches of a size."""
    outline = workload.outline
    shards = devices.workers if sharded else 1
    tokens = min(micro_batch_tokens, workload.share_of(devices.workers))
    examples = workload.passes * max(1, tokens / workload.lengths.longer_side)
    frozen_bytes = sum(part.frozen_bytes for part in outline.parts)
    is_mapped = devices.kind == "cpu" and not sharded
    mapped = sum(part.mapped_bytes for part in outline.parts) if is_mapped else 0
    return Memory(
        weights=(FP32 * outline.trained + frozen_bytes - mapped) // shards,
        gradients=FP32 * outline.trained // shards,
        optimizer=optimizer_bytes(workload) // shards,
        working_copies=_working_copies(workload, devices, sharded),
        activations=round(examples * _example_activations(workload, devices)),
        logits=_logit_bytes(workload, devices, examples),
        checkpoint=checkpoint_bytes(workload) // shards if devices.kind == "cpu" else 0,
        runtime=RUNTIME_BYTES[devices.kind],
        mapped=mapped,
    )


def host_bytes(workload: Workload, devices: Devices, *, sharded: bool) -> int:
    """Return the most that a worker on a GPU needs of its machine's own memory. On a CPU it is 0.

    A checkpoint is copied there before it is written.
    """
    if devices.kind == "cpu":
        return 0
    shards = devices.workers if sharded else 1
    return RUNTIME_BYTES["cpu"] + checkpoint_bytes(workload) // shards


def scoring_bytes(outline: Outline, devices: Devices) -> int:
    """Return the least that one device needs to search with the finished model, which is whole."""
    return RUNTIME_BYTES[devices.kind] + outline.model_bytes


def optimizer_bytes(workload: Workload) -> int:
    """Return the size of the optimizer's whole state, and of any moving average of the weights.

    Adam has two moments for each weight. Muon has one, for the matrices of the layers.
    """
    outline = workload.outline
    values = 2 * outline.trained
    if workload.settings.optimizer == "muon":
        values -= sum(min(layer.trained, layer.matrices) for layer in outline.layers)
    if workload.settings.ema_decay:
        values += outline.checkpointed
    return FP32 * values


def checkpoint_bytes(workload: Workload) -> int:
    """Return the size of one checkpoint, with all that a resume needs."""
    return FP32 * workload.outline.checkpointed + optimizer_bytes(workload)


def _working_copies(workload: Workload, devices: Devices, sharded: bool) -> int:
    """Return the bytes of the weights and gradients that exist a second time during a step."""
    outline = workload.outline
    if sharded:
        # The embeddings stay gathered, beside their gradient and the buffer in which that is
        # summed. So it is with the layer at work, while its neighbours are gathered too.
        outside = outline.outside
        total = 3 * FP32 * outside.trained + outside.frozen_bytes
        largest = nlargest(GATHERED_LAYERS, outline.layers, key=lambda layer: layer.size)
        total += sum(devices.value_bytes * layer.trained + layer.frozen_bytes for layer in largest)
        total += 2 * FP32 * max((layer.trained for layer in largest), default=0)
        return total + FP32 * outline.largest_trained
    # Autograd makes a weight's gradient whole before it adds that to the sum. A tied embedding
    # has two at once.
    total = 2 * FP32 * outline.largest_trained
    # Autocast keeps a converted copy of each matrix, and our own adapters a merged one.
    if devices.value_bytes < FP32 or outline.lora:
        copied = sum(max(0, part.matrices - part.as_stored) for part in outline.parts)
        total += devices.value_bytes * copied
    return total


def _example_activations(workload: Workload, devices: Devices) -> float:
    """Return the bytes that the forward pass keeps of one example for the backward pass."""
    outline = workload.outline

    def tokens(part: Part) -> float:
        return outline.tokens_through(part, workload.lengths)

    def kept(part: Part) -> float:
        token_bytes = devices.value_bytes * part.matrix_activations + FP32 * part.norm_activations
        return tokens(part) * token_bytes

    if not workload.recomputes:
        return sum(map(kept, outline.parts))
    # Each layer keeps only its input, and one at a time runs again.
    inputs = FP32 * outline.network.settings.d_model * sum(map(tokens, outline.layers))
    return inputs + max(map(kept, outline.layers), default=0) + kept(outline.outside)


def _logit_bytes(workload: Workload, devices: Devices, examples: float) -> int:
    """Return the bytes that the loss takes for a micro-batch of so many examples."""
    rows = examples * workload.lengths.predicted
    if workload.outline.fuses_loss:
        rows = min(rows, CHUNK_ROWS[devices.kind])
    return round(LOGIT_COPIES * FP32 * rows * workload.outline.outputs)
