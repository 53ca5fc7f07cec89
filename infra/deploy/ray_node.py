"""A second Ray node on loopback, in the current folder: `python -m` this with the head's address.

`ray start --address` insists on listening on every address of the machine. This starts the node
as `ray.cluster_utils` does, which cannot be given a head that it has not started itself.
"""

import signal
import sys
from pathlib import Path

from ray._private.node import Node
from ray._private.parameter import RayParams


def main(head: str) -> None:
    """Start a Ray node with one CPU that joins the address `head`, and wait for a signal."""
    parameters = RayParams(
        gcs_address=head,
        temp_dir=str(Path.cwd() / "ray"),  # Ray opens it to all, so it lies in a private folder
        num_cpus=1,
        num_gpus=0,
        object_store_memory=256 << 20,
        dashboard_agent_listen_port=0,
    )
    Node(parameters, head=False)
    print("Ray runtime started.", flush=True)
    signal.pause()


if __name__ == "__main__":
    main(sys.argv[1])
