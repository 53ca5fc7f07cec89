"""The peak memory and the time of averaging checkpoints, as the `average` stage does it.

    python benchmarks/averaging.py path/to/model.safetensors

The checkpoints are copies of that file, which are hard links where the disk allows it.
"""

import argparse
import os
import resource
import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from attnflow.model.averaging import average
from attnflow.model.weights import Weights, write_weights


def linked_copy(file: Path, copy: Path) -> Weights:
    """Return the weights of a file under another name."""
    try:
        os.link(file, copy)
    except OSError:
        shutil.copyfile(file, copy)
    return Weights.of_file(copy)


def main() -> None:
    """Average the checkpoints, and print the most memory that the whole process ever held."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path, help="a safetensors file")
    parser.add_argument("--checkpoints", type=int, default=5)
    arguments = parser.parse_args()
    file = arguments.weights.resolve()
    with TemporaryDirectory() as scratch:
        copies = [Path(scratch, f"{number}.safetensors") for number in range(arguments.checkpoints)]
        checkpoints = [linked_copy(file, copy) for copy in copies]
        started = time.perf_counter()
        mean = write_weights(Path(scratch, "mean"), average(checkpoints))
        seconds = time.perf_counter() - started
        peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # Linux counts KiB.
        print(f"{len(mean)} tensors, {file.stat().st_size / 1e9:.2f} GB a checkpoint")
        print(f"{seconds:.1f} s, and at most {peak_bytes / 1e9:.2f} GB of resident memory")


if __name__ == "__main__":
    main()
