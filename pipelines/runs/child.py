"""The process in which the flow runs, when a command or `attnflow.run` starts it."""

import os
import signal
import sys
from pathlib import Path

from ...infra.home import Home
from ...infra.processes import collect_rarely, repeating
from ...infra.servers import PrefectServer
from .record import Record


def main(folder: Path) -> None:
    collect_rarely()
    record = Record.load(folder)

    def stop_if_orphaned() -> None:
        if not record.owner.alive():
            os.kill(os.getpid(), signal.SIGTERM)

    with repeating(stop_if_orphaned, 1):
        from ...infra.prefect_api import send_logs
        from ...infra.tracking.client import warm_up
        from ..flow import text_to_model
        from ..sweeps.flow import sweep

        warm_up(Home(record.home))  # while the Prefect server starts
        PrefectServer(Home(record.home)).wait(os.environ["PREFECT_API_URL"])
        flow = (sweep if record.is_sweep else text_to_model).with_options(flow_run_name=record.name)
        flow(record.recipe, str(record.home), record.name, return_state=True)
        send_logs()
    os._exit(0)  # the engines' exit handlers take seconds, and the supervisor does their work


if __name__ == "__main__":
    main(Path(sys.argv[1]))
