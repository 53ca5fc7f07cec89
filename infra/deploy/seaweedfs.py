"""SeaweedFS as an S3 server on loopback, with one bucket and a key of its own."""

import secrets
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pyarrow import fs

from .service import LOOPBACK, START_SECONDS, Service

PARTS = ("master", "volume", "filer", "s3")
REGION = "us-east-1"


@dataclass(frozen=True)
class S3:
    """The address, the bucket and the credentials of a local S3 server."""

    url: str
    bucket: str = "attnflow"
    key: str = "attnflow"
    secret: str = field(default_factory=secrets.token_hex, repr=False)

    @property
    def environment(self) -> dict[str, str]:
        """The AWS variables that point a client at this server."""
        return {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ENDPOINT_URL_S3": self.url,
            "AWS_REGION": REGION,
            "AWS_DEFAULT_REGION": REGION,
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
        }

    @property
    def filesystem(self) -> fs.S3FileSystem:
        """A `pyarrow` file system for this server, which retries nothing."""
        return fs.S3FileSystem(
            endpoint_override=self.url,
            region=REGION,
            access_key=self.key,
            secret_key=self.secret,
            allow_bucket_creation=True,
            request_timeout=START_SECONDS,
            retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),
        )

    def put(self, key: str, body: bytes) -> str:
        """Store an object in the bucket, and return its address."""
        with self.filesystem.open_output_stream(f"{self.bucket}/{key}", compression=None) as file:
            file.write(body)
        return f"s3://{self.bucket}/{key}"

    def ready(self) -> bool:
        """Try to create the bucket and write to it, and return whether that worked."""
        try:
            self.filesystem.create_dir(self.bucket)
            # A new server takes one write, then holds the next for some 13 s while it warms up.
            for _ in range(2):
                self.put("ready", b"ready")
        except OSError:
            return False
        return True


@contextmanager
def seaweedfs(folder: Path, host: str = LOOPBACK) -> Iterator[tuple[Service, S3]]:
    """Run SeaweedFS for the block, and yield its service and its S3 access.

    The server may not answer yet: wait for the service.
    """
    ports = _free_ports([f"{part}.{kind}" for part in PARTS for kind in ("port", "port.grpc")])
    s3 = S3(f"http://{host}:{ports['s3.port']}")
    command = [
        *("weed", "server", "-s3", "-dir=.", f"-ip={host}", f"-ip.bind={host}"),
        *("-master.telemetry=false", "-master.peers=none"),
        *("-master.volumeSizeLimitMB=1024", "-volume.max=100"),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock", "-s3.port.iceberg=0"),
        *(f"-{flag}={port}" for flag, port in ports.items()),
    ]
    # A new master makes a bucket's first volume at once, and further ones after ten seconds.
    environment = s3.environment | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
    service = Service(folder, command, environment, s3.ready)
    service.start()
    try:
        yield service, s3
    finally:
        service.kill()
        for part in PARTS:  # no flag moves these
            port = ports[f"{part}.port.grpc"]
            Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)


def _free_ports(names: list[str]) -> dict[str, int]:
    """Return a different free port of loopback for each name."""
    ports = {}
    with ExitStack() as held:  # All are held until the end, so that no port is given twice.
        for name in names:
            listener = held.enter_context(socket.create_server(("127.0.0.1", 0)))
            ports[name] = listener.getsockname()[1]
    return ports
