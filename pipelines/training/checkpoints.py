"""The checkpoints and curves of one model's training, shared by runs of any length.

weights/<step>-<hash>/    an artifact: the weights alone
states/<step>/            an artifact: all else that a resume needs, and which weights go with it
curves/<step>-<kind>      one point on the curves
samples/<step>            a few translations from that validation
spec.json                 what is being trained, which the folder's name is a hash of
status, stop              the first worker's heartbeat, and the flow's request to stop

In a sharded training, every worker adds its own files to the two artifacts.
"""

import json
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ... import RunError
from ...infra.storage.artifact import Artifact, CacheEntry, Spec, digest_of, new_attempt
from ...infra.storage.folder import Entry, Folder
from ...infra.tracking.tracker import Point
from ...model.settings import TrainSettings
from ...model.training.progress import (
    EMA_FILE,
    OPTIMIZER_FILE,
    PROGRESS_FILE,
    Progress,
    is_checkpoint_step,
)
from ..console.terminal import size
from ..models.storage import read_weights
from ..planning.storage import BYTES_PER_WEIGHT, RESUMABLE, checkpoints_bytes
from ..reports.samples import Samples

if TYPE_CHECKING:
    from ...model.training.snapshot import Snapshot
    from ...model.training.trainer import Trainer

WEIGHTS = "weights.safetensors"


@dataclass(frozen=True)
class Writers:
    """The workers that write a checkpoint together. By default this process writes it alone."""

    gather: Callable[[Any], list[Any]] = lambda value: [value]  # every writer's value, by rank
    is_first: bool = True

    def each(self, action: Callable[[], Any]) -> list[Any]:
        """Return what an action gives on each writer. If it raises on one, it raises on all."""
        try:
            result = action()
        except Exception as error:
            self.gather(error)
            raise
        results = self.gather(result)
        for outcome in results:
            if isinstance(outcome, Exception):
                raise outcome
        return results

    def first(self, action: Callable[[], Any]) -> Any:
        """Return on every writer what an action gives on the first, or raise its error on all."""
        return self.each(action if self.is_first else lambda: None)[0]

    def publish(self, entry: CacheEntry, write: Callable[[Path], None], spec: Spec) -> None:
        """Publish the files that `write` puts into a directory on each writer, as one artifact."""
        with entry.writer(self.first(new_attempt)) as writer:

            def store_own_files() -> dict[str, Entry]:
                with writer.local_folder() as directory:
                    write(directory)
                return dict(writer.files)

            for files in self.each(store_own_files):
                writer.files |= files
        self.first(lambda: writer.publish(spec).spec)


ALONE = Writers()


@dataclass(frozen=True)
class Checkpoint:
    """The stored state of a training at one step, from which it can resume."""

    progress: Progress
    state: Artifact
    weights: dict[int, Artifact]  # by step: its own, and the earlier ones that averaging may need

    def load_into(self, trainer: "Trainer") -> None:
        """Restore a trainer to this checkpoint, reading one tensor at a time from its files."""
        from ...model.training.snapshot import TrainingState  # Only a worker imports PyTorch.

        weights = read_weights(self.weights[self.progress.step], WEIGHTS)
        optimizer = read_weights(self.state, OPTIMIZER_FILE)
        ema = read_weights(self.state, EMA_FILE)
        trainer.restore(weights, TrainingState(self.progress, optimizer, ema))

    def names(self) -> dict[int, str]:
        """Return the name of each step's folder under `weights/`."""
        return {step: weights.entry.folder.name for step, weights in self.weights.items()}


@dataclass(frozen=True)
class CheckpointManager:
    """The folder of one training, through which its workers and the flow's process communicate."""

    folder: Folder

    def save(
        self,
        snapshot: "Snapshot",
        earlier: dict[int, str],
        settings: TrainSettings,
        writers: Writers = ALONE,
    ) -> dict[int, str]:
        """Publish a snapshot as a checkpoint, and only then delete those no longer needed.

        `earlier` names the stored weights by step. The result is `earlier` for the next call.
        Each of the `writers` calls this with its own snapshot.
        """
        step = snapshot.progress.step
        names = {
            kept: earlier[kept] for kept in snapshot.progress.kept(settings) if kept in earlier
        }
        # The name holds a hash too, since a GPU that does a step again does not get the same bits.
        digests = writers.each(snapshot.weights_digest)
        names[step] = f"{step:09}-{digest_of(digests)[:8]}"

        def write_weights(directory: Path) -> None:
            snapshot.write_weights(directory / WEIGHTS)

        writers.publish(self._weights(names[step]), write_weights, {})
        writers.publish(self._state(step), snapshot.write_state, {"weights": list(names.items())})
        writers.first(partial(self._prune, step))
        return names

    def require_room(self, parameters: int, settings: TrainSettings) -> None:
        """Raise RunError if the store's disk is too small for the checkpoints of this training."""
        if not self.folder.on_disk:
            return
        finished = 2 * BYTES_PER_WEIGHT * parameters  # It is stored here, and in MLflow.
        needed = checkpoints_bytes(parameters, settings) + finished - self.folder.size()
        free = shutil.disk_usage(self.folder.path).free
        if free < needed:
            raise RunError(
                f"Training needs {size(needed)} for checkpoints, and the store has {size(free)} "
                "free. Try `attnflow gc`, a lower train.keep_last, or another compute.storage."
            )

    def is_intact(self, step: int) -> bool:
        """Return whether the checkpoint of a step is whole, with all the weights that it names."""
        state = self._state(step).find()
        if state is None:
            return False
        return all(self._weights(name).find() for _, name in state.spec["weights"])

    def newest(self, settings: TrainSettings) -> Checkpoint | None:
        """Return the latest intact checkpoint from which this run can go on, if there is one."""
        for step in reversed(self.steps()):
            checkpoint = self._resumable(step, settings)
            if checkpoint:
                return checkpoint
        return None

    def steps(self) -> list[int]:
        """Return the steps of the stored checkpoints, in order, whether or not they are intact."""
        return [int(name) for name in (self.folder / "states").children()]

    def _resumable(self, step: int, settings: TrainSettings) -> Checkpoint | None:
        """Return a step's checkpoint, if this run goes on from it as if it had never stopped."""
        state = self._state(step).find() if step <= settings.steps else None
        if state is None:
            return None
        progress = Progress.from_json(state.read(PROGRESS_FILE))
        names = dict(state.spec["weights"])
        needed = {step, *progress.kept(settings)}
        if step > progress.last_step(settings) or not needed <= names.keys():
            return None
        weights = {}
        for needed_step in needed:
            artifact = self._weights(names[needed_step]).find()
            if artifact is None:
                return None
            weights[needed_step] = artifact
        return Checkpoint(progress, state, weights)

    def _state(self, step: int) -> CacheEntry:
        """Return the place of a step's progress, optimizer state and moving average."""
        return CacheEntry(self.folder / "states" / f"{step:09}")

    def _weights(self, name: str) -> CacheEntry:
        """Return the place of the weights with this name."""
        return CacheEntry(self.folder / "weights" / name)

    def _prune(self, current: int) -> None:
        """Delete all but the newest checkpoints up to this step, and the weights that none needs.

        What lies beyond the current step belongs to a longer run, and is left to it.
        """
        states = {step: self._state(step).published() for step in self.steps()}
        behind = [step for step, state in states.items() if state and step <= current]
        needed = set()
        for step, state in states.items():
            if state and (step in behind[-RESUMABLE:] or step > current):
                needed |= {name for _, name in state.spec["weights"]}
            else:
                self._state(step).delete()
        for name in set((self.folder / "weights").children()) - needed:
            self._weights(name).delete()

    def log(self, step: int, kind: str, values: dict[str, float]) -> None:
        """Store one point of the curves. `kind` is "train" or "valid"."""
        point = json.dumps({"time": time.time(), "values": values})
        (self.folder / "curves").write(f"{step:09}-{kind}", point.encode(), durable=False)

    def points(self, settings: TrainSettings, last: int, seen: set[str]) -> Iterator[Point]:
        """Yield this run's points up to step `last` from the files not in `seen`, and add those."""
        intervals = {"train": settings.log_every, "valid": settings.checkpoint_every}
        for name in (self.folder / "curves").children():
            number, kind = name.split("-")
            step = int(number)
            is_of_this_run = step % intervals[kind] == 0 or step == settings.steps
            if name in seen or step > last or not is_of_this_run:
                continue
            with suppress(ValueError):
                point = json.loads((self.folder / "curves").read(name))
                seen.add(name)
                for key, value in point["values"].items():
                    yield Point(f"{kind}/{key}", value, step, point["time"])

    def log_samples(self, step: int, sentences: list[list[str]]) -> None:
        """Store the sample texts, right answers and answers of the validation at this step."""
        (self.folder / "samples").write(f"{step:09}", json.dumps(sentences).encode(), durable=False)

    def samples(self, settings: TrainSettings, last: int, after: int = 0) -> Iterator[Samples]:
        """Yield the samples of this run's validations after step `after` and up to step `last`."""
        for name in (self.folder / "samples").children():
            step = int(name)
            if is_checkpoint_step(step, settings) and after < step <= last:
                with suppress(ValueError):
                    sentences = json.loads((self.folder / "samples").read(name))
                    yield Samples(step=step, sentences=sentences)

    def set_spec(self, spec: Spec) -> None:
        """Store what is being trained, so that another run can tell how its own differs."""
        self.folder.write("spec.json", json.dumps(spec).encode(), durable=False)

    def spec(self) -> Spec:
        """Return what `set_spec` has stored, which is empty if there is nothing."""
        return self._read_json("spec.json")

    def set_status(self, **status: object) -> None:
        """Store the first worker's heartbeat: its step, its hardware and its messages."""
        self.folder.write("status", json.dumps(status).encode(), durable=False)

    def status(self) -> dict[str, Any]:
        """Return the first worker's last heartbeat, which is empty if there is none."""
        return self._read_json("status")

    def _read_json(self, name: str) -> dict[str, Any]:
        """Return the object in a JSON file, or an empty one if that is missing or cut short."""
        with suppress(FileNotFoundError, ValueError):
            return dict(json.loads(self.folder.read(name)))
        return {}

    def ask_to_stop(self) -> None:
        """Ask the workers to save a checkpoint and stop."""
        self.folder.write("stop", b"", durable=False)

    def stop_asked(self) -> bool:
        """Return whether the workers have been asked to stop."""
        return bool(self.folder.info("stop").is_file)

    def clear_signals(self) -> None:
        """Delete the heartbeat and any request to stop that an earlier attempt left."""
        self.folder.remove("stop")
        self.folder.remove("status")
