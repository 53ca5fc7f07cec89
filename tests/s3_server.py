"""A real S3 server on loopback: SeaweedFS, if its `weed` is on PATH.

with s3_server(folder) as s3:
    os.environ.update(s3.environment)
    address = s3.put("corpus/train.en", b"Hello\\n")
"""

import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from pyarrow import fs

KEY, SECRET, REGION = "test-key", "test-secret", "us-east-1"
SERVICES = ("master", "volume", "filer", "s3")
START_SECONDS = 60


class S3Server:
    bucket = "attnflow"

    def __init__(self, port: int) -> None:
        self.url = f"http://127.0.0.1:{port}"
        self.environment = {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ENDPOINT_URL_S3": self.url,
            "AWS_REGION": REGION,
            "AWS_DEFAULT_REGION": REGION,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
        }
        self.filesystem = fs.S3FileSystem(
            endpoint_override=self.url,
            region=REGION,
            access_key=KEY,
            secret_key=SECRET,
            allow_bucket_creation=True,
            request_timeout=START_SECONDS,
            retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),
        )

    def put(self, key: str, body: bytes) -> str:
        """Store an object in the bucket, and return its address."""
        with self.filesystem.open_output_stream(f"{self.bucket}/{key}", compression=None) as file:
            file.write(body)
        return f"s3://{self.bucket}/{key}"


@contextmanager
def s3_server(folder: Path) -> Iterator[S3Server]:
    """Run a server that keeps its data in `folder`, or skip the test if there is none to run."""
    if not shutil.which("weed"):
        pytest.skip("needs an S3 server: put SeaweedFS's `weed` on PATH")
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    user = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    ports = _free_ports([f"{name}.{kind}" for name in SERVICES for kind in ("port", "port.grpc")])
    command = [
        *("weed", "server", "-s3", "-dir=.", "-s3.config=s3.json"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
        *("-master.peers=none", "-master.volumeSizeLimitMB=64", "-volume.max=100"),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock", "-s3.port.iceberg=0"),
        *(f"-{flag}={port}" for flag, port in ports.items()),
    ]
    # A new master makes a bucket's first volume at once, and further ones after ten seconds.
    environment = os.environ | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
    with (
        (folder / "weed.log").open("wb") as log,
        pytest.MonkeyPatch.context() as patch,
        subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log) as process,
    ):
        try:
            patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
            server = S3Server(ports["s3.port"])
            _await(server, process, folder / "weed.log")
            yield server
        finally:
            process.kill()
            for name in SERVICES:  # no flag moves these
                port = ports[f"{name}.port.grpc"]
                Path(f"/tmp/seaweedfs-{name}-grpc-{port}.sock").unlink(missing_ok=True)


def _free_ports(names: list[str]) -> dict[str, int]:
    with ExitStack() as held:
        return {
            name: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for name in names
        }


def _await(server: S3Server, process: subprocess.Popen, log: Path) -> None:
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        try:
            server.filesystem.create_dir(server.bucket)
            # A new server takes one write, then holds the next for some 13 s while it warms up.
            for _ in range(2):
                server.put("ready", b"ready")
            return
        except OSError:
            time.sleep(0.2)
    pytest.fail(f"the S3 server did not start:\n{log.read_text()[-2000:]}")
