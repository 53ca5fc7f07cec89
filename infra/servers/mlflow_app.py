"""`mlflow server`, for as long as the process that started it lives, however that one ends."""

import os
import signal
import sys
import threading
import time


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os.killpg(os.getpid(), signal.SIGKILL)  # the group that it leads holds only it and its workers


if __name__ == "__main__":
    threading.Thread(target=_end_with, args=[int(sys.argv[1])], daemon=True).start()
    from mlflow.cli import cli

    cli(["server", *sys.argv[2:]])
