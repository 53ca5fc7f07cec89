"""A real S3 server on loopback: SeaweedFS, if its `weed` is on PATH.

with s3_server(folder) as s3:
    os.environ.update(s3.environment)
    address = s3.put("corpus/train.en", b"Hello\\n")
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from attnflow.infra.deploy.seaweedfs import S3, seaweedfs


@contextmanager
def s3_server(folder: Path) -> Iterator[S3]:
    """Run a server that keeps its data in `folder`, or skip the test if there is none to run."""
    if not shutil.which("weed"):
        pytest.skip("needs an S3 server: put SeaweedFS's `weed` on PATH")
    with seaweedfs(folder) as (service, s3):
        service.wait()
        yield s3
