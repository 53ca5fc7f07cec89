"""What each training worker runs: the loop of `model.training`, tied to its checkpoints."""

import faulthandler
import logging
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial

import torch

from ... import RunError
from ...infra.processes import repeating
from ...model.network.base import Network
from ...model.tokens import Example
from ...model.training import hardware
from ...model.training.augmentation import Augmenter
from ...model.training.distributed import ProcessGroup
from ...model.training.loop import Batch, train
from ...model.training.parent_check import ParentCheck
from ...model.training.setup import new_trainer
from ...model.training.trainer import Trainer
from ...model.training.validation import Show, Validator, by_direction
from ...model.vocabulary.tokenizer import Tokenizer
from ..models.storage import read_model
from ..recipe.inheritance import frozen
from .checkpoints import Writers
from .job import Job, batch_plan, trainer_options
from .placement import place

HEARTBEAT_SECONDS = 0.5
TRIAL_TEXTS = 32  # on which a fast path proves itself


def work(job: Job, device: torch.device) -> None:
    """Train from the job's newest checkpoint until its end, or until asked to stop."""
    tokenizer = job.vocabulary.tokenizer()
    try:
        trainer = _new_trainer(job, tokenizer, device)
        if trainer.group.rank == 0:
            stored = sum(weight.numel() for weight in trainer.model.checkpoint_tensors().values())
            job.checkpoints.require_room(stored, job.settings)
        hooks = CheckpointHooks(job, trainer, earlier=_resume(job, trainer))
        validate = _validator(job, tokenizer, hooks.log_samples)
        try:
            with repeating(hooks.heartbeat, HEARTBEAT_SECONDS):
                train(trainer, _batches(job, tokenizer, trainer), validate, hooks)
        finally:
            hooks.close()
    except torch.OutOfMemoryError:
        raise RunError("The model, or its validation, does not fit in the GPU's memory.") from None


def _new_trainer(job: Job, tokenizer: Tokenizer, device: torch.device) -> Trainer:
    """Return the job's trainer before its first step, with the parent's weights if it has one."""
    sources, targets = next(iter(job.valid.values()))
    examples = job.task.examples_for(tokenizer, job.backend.max_length)
    trial, _ = examples.held_out(sources[:TRIAL_TEXTS], targets[:TRIAL_TEXTS])
    placement = place(job, device, tokenizer.vocab_size, trial)
    compute = replace(job.compute, micro_batch_tokens=placement.micro_batch_tokens)
    return new_trainer(
        job.backend,
        job.settings,
        tokenizer.vocab_size,
        device,
        task=job.task,
        sharded=placement.sharded,
        prepare=partial(_start_from_parent, job),
        trial=trial,
        typical=_first_examples(job),
        **trainer_options(compute),
    )


def _first_examples(job: Job) -> Iterator[Example]:
    """Yield the examples of whole batches from step 1 on, which are the same for every worker."""
    settings = job.settings
    plan = batch_plan(job.tokens, settings.batch_tokens, settings.seed, job.source_weights, None)
    for batch in plan.batches():
        yield from batch.examples


def _start_from_parent(job: Job, model: Network) -> None:
    """Give a network the weights of the job's parent, if any, and freeze or adapt them as asked.

    Only the weights are the parent's: the step count, the optimizer and the schedule are new.
    """
    if job.parent is None:
        return
    parent = read_model(job.parent)
    texts, _ = next(iter(job.valid.values()))
    # The other workers will be given the first one's weights.
    check = ParentCheck(parent, model, job.task, texts) if ProcessGroup().rank == 0 else None
    model.start_from(parent.weights, parent.task.labels == job.task.labels)
    weights = model.state_dict(keep_vars=True)
    for name in frozen(weights, job.freeze):
        weights[name].requires_grad_(False)
    if job.lora:
        model.add_adapters(job.lora)
    if check:
        check.verify()


def _resume(job: Job, trainer: Trainer) -> dict[int, str]:
    """Restore the checkpoint that the first worker picks, and return the names of its weights."""
    choice = job.checkpoints.newest(job.settings) if trainer.group.rank == 0 else None
    checkpoint = trainer.group.gather(choice)[0]
    if checkpoint is None:
        return {}
    checkpoint.load_into(trainer)
    return checkpoint.names()


def _validator(job: Job, tokenizer: Tokenizer, show: Show) -> Callable[[Trainer], dict[str, float]]:
    """Return the function that scores a trainer on the job's validation sets."""
    if job.multilingual:
        return by_direction(tokenizer, job.valid, show, job.valid_metric)
    (_, language), (sources, targets) = next(iter(job.valid.items()))
    return Validator(tokenizer, sources, targets, language, show, job.task, metric=job.valid_metric)


def _batches(job: Job, tokenizer: Tokenizer, trainer: Trainer) -> Iterator[Batch]:
    """Return this worker's share of each batch from the trainer's step on, with noise added."""
    settings = job.settings
    examples = job.task.examples_for(tokenizer, job.backend.max_length)
    plan = batch_plan(
        job.tokens, settings.batch_tokens, settings.seed, job.source_weights, examples.window
    )
    plan = replace(plan, rank=trainer.group.rank, world_size=trainer.group.world_size)
    batches = examples.batches(plan.batches(trainer.progress.position), settings.seed)
    augmenter = Augmenter(tokenizer, settings, job.backend.max_length)
    return augmenter.batches(batches, trainer.progress.step)


class CheckpointHooks:
    """The training loop's hooks, which write its checkpoints, curves and status to the store.

    They write in the background, so that no step waits for storage. Only the first worker writes,
    except that each stores its own shards of a checkpoint.
    """

    def __init__(self, job: Job, trainer: Trainer, earlier: dict[int, str]) -> None:
        self.job = job
        self.trainer = trainer
        self.earlier = earlier  # the names of the stored weights, by step
        self.is_main_process = trainer.group.rank == 0
        self.writers = Writers(trainer.parallelism.gather_among_writers, self.is_main_process)
        self.writer = ThreadPoolExecutor(max_workers=1)  # one, so that writes keep their order
        self.saving: Future[None] | None = None
        self.failure: Exception | None = None
        self.stop = False

    def before_step(self, trainer: Trainer) -> bool:
        """Restart the watchdog for stalls, and return whether to stop after the coming step."""
        # A stall may be deep in native code. This shows where, and exits so that Ray restarts us.
        seconds = self.job.compute.stall_seconds
        faulthandler.dump_traceback_later(seconds, exit=True, file=sys.__stderr__ or 2)
        return self.stop or self.failure is not None

    def log(self, step: int, kind: str, values: dict[str, float]) -> None:
        """Store one point of the curves, in the background."""
        if self.is_main_process:
            self._write(lambda: self.job.checkpoints.log(step, kind, values))

    def log_samples(self, step: int, samples: list[list[str]]) -> None:
        """Store a validation's sample answers, in the background."""
        if self.is_main_process:
            self._write(lambda: self.job.checkpoints.log_samples(step, samples))

    def save(self, trainer: Trainer) -> None:
        """Copy the trainer's state, and publish it as a checkpoint in the background."""
        if not trainer.parallelism.writes_checkpoints:
            return
        if self.saving:
            self.saving.result()  # So at most one copy waits in memory.
        snapshot = trainer.snapshot()

        def publish() -> None:
            """Write the copy to the store, and remember which weights are now there."""
            # A writer that has failed must say so, or the others would wait for it.
            self.writers.each(self._raise_any_failure)
            checkpoints = self.job.checkpoints
            self.earlier = checkpoints.save(snapshot, self.earlier, trainer.settings, self.writers)

        self.saving = self.writer.submit(self._keeping_failure, publish)

    def heartbeat(self) -> None:
        """Store the training's status for the flow's process, and see if that asks it to stop."""
        if not self.is_main_process:
            return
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
                sharding=trainer.parallelism.name,
                notes=trainer.notes,
                warnings=trainer.warnings,
            )

    def close(self) -> None:
        """Wait for the writes in the background, and raise the error of one that failed."""
        self.writer.shutdown()
        self.heartbeat()
        faulthandler.cancel_dump_traceback_later()
        self._raise_any_failure()

    def _write(self, action: Callable[[], None]) -> None:
        """Queue a write to the store on the background thread.

        After a failure nothing more is written, as a later checkpoint would hide the gap.
        """

        def unless_failed() -> None:
            self._raise_any_failure()
            action()

        self.writer.submit(self._keeping_failure, unless_failed)

    def _keeping_failure(self, action: Callable[[], None]) -> None:
        """Do a write, and if it is the first to fail, keep its error for `close`."""
        try:
            action()
        except Exception as error:
            if self.failure is None:
                logging.getLogger(__name__).exception("Could not write to the store")
                self.failure = error

    def _raise_any_failure(self) -> None:
        """Raise the error of the first write that has failed, if one has."""
        if self.failure:
            raise self.failure
