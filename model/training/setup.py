"""Building a trainer that gets the most from its device."""

from collections.abc import Callable, Iterable, Sequence

import torch

from ..description import Backend
from ..network.base import LinearOutputNetwork, Network
from ..settings import TrainSettings
from ..tasks import TRANSLATE, Task
from ..tokens import Example
from . import hardware
from .compiling import speed_up, will_use_c_kernels
from .distributed import ProcessGroup
from .overflow import fits_fp16
from .parallelism.base import Parallelism
from .parallelism.replicated import Replicated
from .sampled_softmax import CandidateSampler
from .trainer import Trainer


def new_trainer(
    backend: Backend,
    train_settings: TrainSettings,
    vocab_size: int,
    device: torch.device,
    *,
    task: Task = TRANSLATE,
    sharded: bool = False,
    precision: str = "auto",
    micro_batch_tokens: int | None = None,
    recompute: bool = False,
    compile: bool | None = None,
    cuda_kernels: bool = False,
    prepare: Callable[[Network], None] = lambda model: None,
    trial: Sequence[Example] = (),
    typical: Iterable[Example] = (),
) -> Trainer:
    """Build a backend's network on a device, and return its trainer on the fastest sound path.

    Every worker calls this alike. `prepare` may load weights into the network, and freeze some.
    A fast path has to give the plain path's loss and gradients on the `trial` examples.
    A sampled softmax counts its tokens in the first of the `typical` examples.
    """
    # cuDNN's attention makes a plan for each new shape, and nearly every batch has another.
    torch.backends.cuda.enable_cudnn_sdp(False)
    torch.set_flush_denormal(True)  # Tiny probabilities would slow some CPUs a hundredfold.
    torch.manual_seed(train_settings.seed)
    group = ProcessGroup()
    spreading = _parallelism_class(sharded and group.world_size > 1)
    with spreading.building():
        model = backend.new_network(vocab_size, len(task.labels))
        prepare(model)
    if recompute:
        model.recompute_activations()

    has_kernels = spreading.allows_fast_paths and will_use_c_kernels(model, device, compile)
    own_choice = hardware.choose_dtype(precision, device, backend.shape, has_kernels)
    choices = set(group.gather(own_choice))
    dtype = hardware.agree_on(choices)
    may_overflow = precision == "auto" and dtype == torch.float16 and backend.may_overflow_in_fp16
    overflows = may_overflow and not _fits_fp16_on_first_worker(model, task, trial)
    if overflows:
        dtype = torch.float32
    # Each worker makes Muon's update by itself, so their weights would drift apart if one rounded.
    all_have_bf16 = all(group.gather(hardware.cpu_has_bf16()))
    wants_bf32 = hardware.wants_bf32(precision, device, backend.shape)
    is_bf32 = hardware.use_bf32(wants_bf32 and all_have_bf16)
    # oneDNN generates code for each new size of product, which can take longer than the product.
    model.rounds_token_counts = has_kernels and (is_bf32 or dtype == torch.bfloat16)

    tokens = micro_batch_tokens or hardware.MOST_MICRO_BATCH_TOKENS[device.type]
    model.quantize_frozen(device)
    parallelism = spreading.place(model, device, dtype)
    trainer = Trainer(model, train_settings, tokens, dtype, task, parallelism)
    trainer.peak_flops = sum(group.gather(hardware.peak_flops(device, dtype)))
    if len(choices) > 1:
        trainer.notes.append(f"the workers' devices differ, so all compute in {trainer.precision}")
    if overflows:
        trainer.notes.append("this checkpoint could overflow in fp16, so it computes in float32")
    if train_settings.sampled_softmax:
        _sample_softmax(trainer, vocab_size, typical)
    speed_up(trainer, compile, cuda_kernels, trial)
    return trainer


def _sample_softmax(trainer: Trainer, vocab_size: int, typical: Iterable[Example]) -> None:
    """Make a trainer sample its softmax, or else note that its network cannot."""
    if isinstance(trainer.model, LinearOutputNetwork):
        trainer.sampler = CandidateSampler(trainer.settings, vocab_size, typical)
    else:
        trainer.notes.append("this network computes all its logits, so its softmax is not sampled")


def _parallelism_class(sharded: bool) -> type[Parallelism]:
    """Return the way of spreading a network over the workers. FSDP takes seconds to import."""
    if not sharded:
        return Replicated
    from .parallelism.sharded import Sharded

    return Sharded


def _fits_fp16_on_first_worker(model: Network, task: Task, trial: Sequence[Example]) -> bool:
    """Return on every worker whether the first one finds the network fit for fp16.

    The network is still on the CPU, where it is whole even if it is to be sharded.
    """
    group = ProcessGroup()
    return group.gather(group.rank == 0 and fits_fp16(model, task, trial))[0]
