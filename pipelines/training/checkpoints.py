"""The checkpoints and curves of one model's training, shared by runs of any length.

weights/<step>-<hash>/    an artifact: the weights alone
states/<step>/            an artifact: all else that a resume needs, and which weights go with it
curves/<step>-<kind>      one point on the curves
samples/<step>            a few translations from that validation
status, stop              the first worker's heartbeat, and the flow's request to stop
"""

import hashlib
import json
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ... import RunError
from ...infra.storage.artifact import Artifact, CacheEntry
from ...infra.storage.folder import Folder
from ...infra.tracking.tracker import Point
from ...model.settings import TrainSettings
from ...model.training.progress import Progress
from ..console.terminal import size
from ..reports.samples import Samples

WEIGHTS = "weights.safetensors"
RESUMABLE = 2  # so that a damaged checkpoint has another behind it


@dataclass(frozen=True)
class Checkpoint:
    progress: Progress
    state: Artifact
    weights: dict[int, Artifact]  # by step: its own, and the earlier ones that averaging may need

    def files(self) -> tuple[bytes, dict[str, bytes]]:
        """The weights and the state, as they were given to `CheckpointManager.save`."""
        state = {name: self.state.read(name) for name in self.state.names()}
        return self.weights[self.progress.step].read(WEIGHTS), state

    def names(self) -> dict[int, str]:
        return {step: weights.entry.folder.name for step, weights in self.weights.items()}


@dataclass(frozen=True)
class CheckpointManager:
    folder: Folder

    def save(
        self,
        weights: bytes,
        state: dict[str, bytes],
        earlier: dict[int, str],
        settings: TrainSettings,
    ) -> dict[int, str]:
        """Publish a checkpoint, and only then prune. Returns `earlier` for the next one."""
        progress = Progress.from_json(state["progress.json"])
        # Named by content as well: a GPU that does a step again does not get the same bits.
        name = f"{progress.step:09}-{hashlib.sha256(weights).hexdigest()[:8]}"
        names = {step: earlier[step] for step in progress.kept(settings) if step in earlier}
        names[progress.step] = name
        _publish(self.folder / "weights" / name, {WEIGHTS: weights}, {})
        _publish(self._state(progress.step).folder, state, {"weights": list(names.items())})
        self._prune(progress.step)
        return names

    def require_room(self, parameters: int, settings: TrainSettings) -> None:
        if not self.folder.on_disk:
            return
        saves = -(-settings.steps // settings.checkpoint_every)
        weights = min(saves, settings.keep_last + settings.keep_best + RESUMABLE)
        states = min(saves, RESUMABLE + 1) * (3 if settings.ema_decay else 2)
        copies = weights + states + 2  # and the averaged model, here and in MLflow
        needed = 4 * parameters * copies - self.folder.size()
        if (free := shutil.disk_usage(self.folder.path).free) < needed:
            raise RunError(
                f"Training needs {size(needed)} for checkpoints, and the store has {size(free)} "
                "free. Try `attnflow gc`, a lower train.keep_last, or another compute.storage."
            )

    def is_intact(self, step: int) -> bool:
        """Whether the checkpoint of a step is whole, with all the weights that it names."""
        state = self._state(step).find()
        if state is None:
            return False
        names = (name for _, name in state.spec["weights"])
        return all(CacheEntry(self.folder / "weights" / name).find() for name in names)

    def newest(self, settings: TrainSettings) -> Checkpoint | None:
        """The latest intact checkpoint from which this run goes on as if it had never stopped."""
        for step in reversed(self.steps()):
            if step > settings.steps or not (state := self._state(step).find()):
                continue
            progress = Progress.from_json(state.read("progress.json"))
            names, needed = dict(state.spec["weights"]), {step, *progress.kept(settings)}
            if step > progress.last_step(settings) or not needed <= names.keys():
                continue
            found = {
                each: CacheEntry(self.folder / "weights" / names[each]).find() for each in needed
            }
            if all(found.values()):
                return Checkpoint(progress, state, {s: w for s, w in found.items() if w})
        return None

    def steps(self) -> list[int]:
        return [int(name) for name in (self.folder / "states").children()]

    def _state(self, step: int) -> CacheEntry:
        return CacheEntry(self.folder / "states" / f"{step:09}")

    def _prune(self, step: int) -> None:
        """What lies beyond `step` belongs to a longer run, and is left to it."""
        states = {each: self._state(each).published() for each in self.steps()}
        resumable = [each for each, state in states.items() if state and each <= step][-RESUMABLE:]
        needed = set()
        for each, state in states.items():
            if state and (each in resumable or each > step):
                needed |= {name for _, name in state.spec["weights"]}
            else:
                self._state(each).delete()
        for name in set((self.folder / "weights").children()) - needed:
            CacheEntry(self.folder / "weights" / name).delete()

    def log(self, step: int, kind: str, values: dict[str, float]) -> None:
        point = json.dumps({"time": time.time(), "values": values})
        (self.folder / "curves").write(f"{step:09}-{kind}", point.encode(), durable=False)

    def points(self, settings: TrainSettings, last: int, seen: set[str]) -> Iterator[Point]:
        """This run's points up to step `last`, from the files not yet `seen`."""
        grids = {"train": settings.log_every, "valid": settings.checkpoint_every}
        for name in (self.folder / "curves").children():
            number, kind = name.split("-")
            step = int(number)
            if name in seen or step > last or (step % grids[kind] and step != settings.steps):
                continue
            with suppress(ValueError):
                point = json.loads((self.folder / "curves").read(name))
                seen.add(name)
                for key, value in point["values"].items():
                    yield Point(f"{kind}/{key}", value, step, point["time"])

    def log_samples(self, step: int, sentences: list[list[str]]) -> None:
        (self.folder / "samples").write(f"{step:09}", json.dumps(sentences).encode(), durable=False)

    def samples(self, settings: TrainSettings, last: int, after: int = 0) -> Iterator[Samples]:
        """Those of this run's validations, between two steps."""
        for name in (self.folder / "samples").children():
            step = int(name)
            counts = step % settings.checkpoint_every == 0 or step == settings.steps
            if counts and after < step <= last:
                with suppress(ValueError):
                    sentences = json.loads((self.folder / "samples").read(name))
                    yield Samples(step=step, sentences=sentences)

    def set_status(self, **status: object) -> None:
        self.folder.write("status", json.dumps(status).encode(), durable=False)

    def status(self) -> dict[str, Any]:
        with suppress(FileNotFoundError, ValueError):
            return dict(json.loads(self.folder.read("status")))
        return {}

    def ask_to_stop(self) -> None:
        self.folder.write("stop", b"", durable=False)

    def stop_asked(self) -> bool:
        return bool(self.folder.info("stop").is_file)

    def clear_signals(self) -> None:
        self.folder.remove("stop")
        self.folder.remove("status")


def _publish(folder: Folder, files: dict[str, bytes], spec: dict[str, Any]) -> None:
    with CacheEntry(folder).writer() as writer:
        for name, data in files.items():
            writer.write(name, data)
        writer.publish(spec)
