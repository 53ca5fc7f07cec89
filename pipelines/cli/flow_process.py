"""The process in which the flow runs. `runs.launcher` starts it, with the stop signals blocked."""

import os
import signal
import sys
import threading
from pathlib import Path

from ...infra.cluster.connection import Cluster
from ...infra.home import Home
from ...infra.processes import STOP_SIGNALS, Process, collect_rarely, repeating
from ...infra.servers.prefect_server import PrefectServer
from ..console.terminal import Terminal
from ..recipe.schema import Recipe
from ..records.record import Record
from ..runner.stop import StopRequest
from ..runs.recovery import end_leftovers


def main(folder: Path, terminal: Terminal) -> None:
    """Make an attempt at the run whose record is in this folder, and then end the process."""
    collect_rarely()
    record = Record.load(folder)
    stop = StopRequest()
    home = Home(record.home)
    record.process = Process.current()
    record.save()

    def hear_signals() -> None:
        """Wait for a stop signal, and turn it into a request to stop.

        The signals are blocked, so they reach no handler of Ray's or Prefect's, which would crash.
        """
        number = signal.Signals(signal.sigwait(STOP_SIGNALS))
        stop.make(f"Stopped by {'Ctrl-C' if number == signal.SIGINT else number.name}.")

    def stop_if_orphaned() -> None:
        """Ask the run to stop if the process that launched it has died."""
        if not record.owner.alive():
            stop.make("Stopped, since the process that started it is gone.")

    threading.Thread(target=hear_signals, daemon=True).start()
    with repeating(stop_if_orphaned, 2):
        from prefect.logging.handlers import APILogWorker

        from ...infra.tracking.client import warm_up
        from ...model.weights import Scratch
        from ..flow import execute
        from ..runner.runner import StageRunner

        warm_up(home)  # while the Prefect server starts
        PrefectServer(home).wait(os.environ["PREFECT_API_URL"])
        compute = Recipe.model_validate(record.recipe).compute
        cluster = Cluster(Path(str(record.scratch)), record.store(), compute, stop.check)
        execute(StageRunner(record, cluster, terminal, stop))
        cluster.close()
        Scratch.delete_all()  # A failed stage's traceback may still hold a downloaded model.
        APILogWorker.drain_all(timeout=5)
    if not record.owner.alive():  # Otherwise the launcher does this.
        end_leftovers(record)
        record.settled = True
        record.save()
        PrefectServer(home).release(record.process)
    os._exit(0)  # The engines' exit handlers take seconds.


if __name__ == "__main__":
    # Its own output goes to the log. What is meant for people goes to the launcher's terminal.
    main(Path(sys.argv[1]), Terminal(os.fdopen(int(sys.argv[2]), "w", errors="replace")))
