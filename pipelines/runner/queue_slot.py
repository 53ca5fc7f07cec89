"""A run's place in the queue for a cluster, or for a machine's GPUs."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from ...infra.cluster.connection import Cluster
from ...infra.cluster.workers import Workers, plan_workers
from ...infra.prefect_api import shown_as_queued
from ..recipe.schema import Recipe
from ..records.record import Record
from .stop import StopRequest

# The stages that need the resource that training needs. The others do not wait for it.
WITH_A_MODEL = ("synthesize", "pretrain", "train", "evaluate")
NEEDING = {"GPU": WITH_A_MODEL, "CPU": ("ingest", "clean", "vocab", "tokenize", *WITH_A_MODEL)}


class QueueSlot(ExitStack):
    """A run's hold on a cluster or on GPUs, from its first need of them until it is closed.

    Closing it lets the next run in.
    """

    def __init__(self, record: Record, cluster: Cluster, stop: StopRequest) -> None:
        super().__init__()
        self.record = record
        self.cluster = cluster
        self.stop = stop
        self.compute = Recipe.model_validate(record.recipe).compute
        self.is_held = False
        self._waited = 0.0  # seconds

    def clock(self) -> float:
        """Return a time in seconds that stands still while the run waits in the queue."""
        return time.monotonic() - self._waited

    def wait(self, stage: str, note: Callable[[str], None]) -> None:
        """Wait for the run's turn, if this stage needs the resource that runs queue for.

        It is called before a stage makes anything, and so before it holds a lock that others may
        need.
        """
        if self.is_held:
            return
        if not self.cluster.is_local:
            self._wait_on_cluster(stage, note)
        elif stage in NEEDING["GPU"] and self.compute.device != "cpu":
            workers = plan_workers(self.compute, self.cluster.nodes(), can_grow=False)
            if workers.on_gpu:
                self.wait_for_local_gpus(workers.least, workers.most, note)

    def wait_for_local_gpus(self, least: int, most: int, note: Callable[[str], None]) -> None:
        """Claim some of this machine's GPUs, unless the run's sweep has claimed them."""
        if self.cluster.claim is None:
            with self._shown_as_waiting(note) as waiting:
                claiming = self.cluster.claiming_gpus(least, most, self.record.asked, waiting)
                self.enter_context(claiming)
        self.is_held = True

    def _wait_on_cluster(self, stage: str, note: Callable[[str], None]) -> None:
        """Wait for the run's turn on an existing cluster, if this stage needs one."""
        # Asking for the nodes connects, so a cluster that will not do is refused before any work.
        workers = plan_workers(self.compute, self.cluster.nodes(), can_grow=True)
        if workers.on_gpu:  # The cluster may lose its GPUs before the later stages.
            self.compute = replace(self.compute, device="cuda")
        if stage in NEEDING[workers.kind]:
            from ...infra.cluster.queue import take_turn

            record = self.record
            seconds = self.compute.wait_seconds
            with self._shown_as_waiting(note) as waiting:
                place = take_turn(record.name, record.asked, workers, seconds, waiting)
                self.callback(place.leave)
            self.is_held = True
            self.cluster.check_new_nodes()

    def wait_for_room(self, workers: Workers, note: Callable[[str], None]) -> None:
        """Wait until an existing cluster has room for these training workers.

        A job that is not ours may have taken it since the run's turn came.
        """
        if not self.cluster.is_local:
            from ...infra.cluster.checks import check_resources

            with self._shown_as_waiting(note) as waiting:
                check_resources(workers, self.compute.wait_seconds, waiting)
            self.cluster.check_new_nodes()

    @contextmanager
    def _shown_as_waiting(self, note: Callable[[str], None]) -> Iterator[Callable[[str], None]]:
        """Yield a callback that shows why the run waits, and heeds a request to stop."""

        def waiting(why: str) -> None:
            self.stop.check()
            if why != self.record.waiting:
                self.record.waiting = why
                self.record.save()
                message = f"Waiting: {why}"
                note(message)
                show(message)

        began = time.monotonic()
        with shown_as_queued(self.record.flow_run_id) as show:
            try:
                yield waiting
            finally:
                self._waited += time.monotonic() - began
                self.record.waiting = None
                self.record.save()
