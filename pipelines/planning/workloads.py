"""Turning what a recipe says into the workload whose memory and time are estimated."""

from ...infra.cluster.workers import ComputeSettings
from ...model.planning.outline import Lengths, Outline
from ...model.planning.workload import Workload
from ...model.settings import TrainSettings


def workload_of(
    outline: Outline, lengths: Lengths, settings: TrainSettings, compute: ComputeSettings
) -> Workload:
    """Return the workload of training a network with a recipe's `train` and `compute`."""
    return Workload(
        outline=outline,
        lengths=lengths,
        settings=settings,
        sharding=compute.sharding,
        micro_batch_tokens=compute.micro_batch_tokens,
        activation_checkpointing=compute.activation_checkpointing,
    )
