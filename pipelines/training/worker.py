"""What each training worker runs: the loop of `model.training`, tied to its checkpoints."""

import faulthandler
import logging
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial

import torch

from ... import RunError
from ...infra.processes import repeating
from ...model.backends.transformers.memory import require_memory_to_train
from ...model.network.base import Network
from ...model.tokens import Example
from ...model.training import hardware
from ...model.training.augmentation import Augmenter
from ...model.training.distributed import ProcessGroup
from ...model.training.loop import train
from ...model.training.lora import adapt
from ...model.training.parent_check import ParentCheck
from ...model.training.setup import new_trainer
from ...model.training.trainer import Trainer
from ...model.training.validation import Validator, by_direction
from ...model.vocabulary.tokenizer import load_tokenizer
from ..models.storage import read_model
from ..recipe.inheritance import frozen
from .job import Job, batch_plan, trainer_options

HEARTBEAT_SECONDS = 0.5
TRIAL_TEXTS = 32  # on which a fast path proves itself


def work(job: Job, device: torch.device) -> None:
    """Train until the end or until asked to stop."""
    settings, tokenizer = job.settings, load_tokenizer(job.vocabulary)
    examples, group = job.task.examples_for(tokenizer, job.backend.max_length), ProcessGroup()
    plan = batch_plan(
        job.tokens, settings.batch_tokens, settings.seed, job.weights, examples.window
    )
    plan = replace(plan, rank=group.rank, world_size=group.world_size)
    try:
        (_, language), first = next(iter(job.valid.items()))
        trial, _ = examples.held_out(*(side[:TRIAL_TEXTS] for side in first))
        trainer = _new_trainer(job, tokenizer.vocab_size, device, trial)
        if group.rank == 0:
            stored = sum(weight.numel() for weight in trainer.model.state_dict().values())
            job.checkpoints.require_room(stored, settings)
        hooks = CheckpointHooks(job, trainer, earlier=_resume(job, trainer))
        show = hooks.log_samples
        one = Validator(tokenizer, *first, language, show, job.task)
        validate = by_direction(tokenizer, job.valid, show) if job.multilingual else one
        batches = examples.batches(plan.batches(trainer.progress.position), settings.seed)
        augmenter = Augmenter(tokenizer, settings, job.backend.max_length)
        batches = augmenter.batches(batches, trainer.progress.step)
        try:
            with repeating(hooks.heartbeat, HEARTBEAT_SECONDS):
                train(trainer, batches, validate, hooks)
        finally:
            hooks.close()
    except torch.OutOfMemoryError:
        raise RunError("The model, or its validation, does not fit in the GPU's memory.") from None


def _new_trainer(job: Job, vocab_size: int, device: torch.device, trial: list[Example]) -> Trainer:
    return new_trainer(
        job.backend,
        job.settings,
        vocab_size,
        device,
        task=job.task,
        prepare=partial(_start_from_parent, job, device),
        trial=trial,
        **trainer_options(job.compute),
    )


def _start_from_parent(job: Job, device: torch.device, model: Network) -> None:
    """Only the weights are the parent's: the step count, the optimiser and the schedule are new."""
    if job.parent:
        parent = read_model(job.parent)
        texts, _ = next(iter(job.valid.values()))
        check = ParentCheck(parent, model, job.task, texts)
        model.start_from(parent.weights, parent.task.labels == job.task.labels)
        weights = model.state_dict(keep_vars=True)
        for name in frozen(weights, job.freeze):
            weights[name].requires_grad_(False)
        if job.lora:
            adapt(model, job.lora)
        if device.type == "cpu":
            require_memory_to_train(model)
        check.verify()


def _resume(job: Job, trainer: Trainer) -> dict[int, str]:
    """Restore the checkpoint that the first worker picks, and return the names of its weights."""
    choice = job.checkpoints.newest(job.settings) if trainer.group.rank == 0 else None
    if (checkpoint := trainer.group.gather(choice)[0]) is None:
        return {}
    checkpoint.load_into(trainer)
    return checkpoint.names()


class CheckpointHooks:
    """Only the first worker writes, and in the background, so that no step waits for storage."""

    def __init__(self, job: Job, trainer: Trainer, earlier: dict[int, str]) -> None:
        self.job, self.trainer, self.earlier = job, trainer, earlier
        self.is_main_process = trainer.group.rank == 0
        self.writer = ThreadPoolExecutor(max_workers=1)  # one, so that writes keep their order
        self.saving: Future[None] | None = None
        self.failure: Exception | None = None
        self.stop = False

    def before_step(self, trainer: Trainer) -> bool:
        # A stall may be deep in native code. This shows where, and exits so that Ray restarts us.
        seconds = self.job.compute.stall_seconds
        faulthandler.dump_traceback_later(seconds, exit=True, file=sys.__stderr__ or 2)
        return self.stop or self.failure is not None

    def log(self, step: int, kind: str, values: dict[str, float]) -> None:
        if self.is_main_process:
            self._write(lambda: self.job.checkpoints.log(step, kind, values))

    def log_samples(self, step: int, samples: list[list[str]]) -> None:
        if self.is_main_process:
            self._write(lambda: self.job.checkpoints.log_samples(step, samples))

    def save(self, trainer: Trainer) -> None:
        if not self.is_main_process:
            return
        if self.saving:
            self.saving.result()  # so that at most one copy waits in memory
        snapshot = trainer.snapshot()

        def publish() -> None:
            self.earlier = self.job.checkpoints.save(snapshot, self.earlier, trainer.settings)

        self.saving = self._write(publish)

    def heartbeat(self) -> None:
        if self.is_main_process:
            trainer = self.trainer
            self.stop = self.stop or self.job.checkpoints.stop_asked()
            with suppress(OSError):
                self.job.checkpoints.set_status(
                    time=time.time(),
                    step=trainer.progress.step,
                    workers=trainer.group.world_size,
                    parameters=trainer.model.size,
                    device=hardware.describe(trainer.model.device),
                    precision=trainer.precision,
                    notes=trainer.notes,
                    warnings=trainer.warnings,
                )

    def close(self) -> None:
        self.writer.shutdown()
        self.heartbeat()
        faulthandler.cancel_dump_traceback_later()
        if self.failure:
            raise self.failure

    def _write(self, action: Callable[[], None]) -> Future[None]:
        """After a failure nothing more is written, as a later checkpoint would hide the gap."""

        def guarded() -> None:
            try:
                if self.failure is None:
                    action()
            except Exception as error:
                logging.getLogger(__name__).exception("Could not write to the store")
                self.failure = error

        return self.writer.submit(guarded)
