"""Hosts made of Linux namespaces: each has its own address, name, processes, /tmp and home.

They hang on a switch that has no way out. The test itself is on one more host, with the servers.
"""

import ctypes
import json
import os
import shlex
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
from commands import wait_until
from prefect_server import Prefect

import attnflow
from attnflow.infra.deploy import engines
from attnflow.infra.deploy.seaweedfs import S3, seaweedfs
from attnflow.infra.deploy.service import clean_environment
from attnflow.infra.storage.folder import Folder

NETWORK, SERVERS = "10.77.0", "10.77.0.1"
CLONE_NEWNET = 0x40000000
# A user's attention, which dawdles while its host has the file /tmp/slow. So a run lasts for as
# long as a test needs it, and costs little meanwhile.
DAWDLING = """
import os, time, torch

class Dawdling(torch.nn.Module):
    supports_causal = False

    def __init__(self, *_):
        super().__init__()

    def forward(self, q, k, v, key_mask, causal):
        time.sleep(0.5 * (torch.is_grad_enabled() and os.path.exists("/tmp/slow")))
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, key_mask[:, None, None])
"""


def ip(words):
    subprocess.run(["ip", *words.split()], check=True)


class Host:
    def __init__(self, folder, number, environment, shared=()):
        """`folder` is its /tmp. Of the machine's, it sees the code and the `shared` folders."""
        self.folder, self.name, self.address = folder, f"host{number}", f"{NETWORK}.{number}"
        self.environment = environment | {"HOME": "/tmp", "ATTNFLOW_HOME": "/tmp/home"}
        folder.mkdir()
        (folder / "hosts").write_text(f"127.0.0.1 localhost\n127.0.1.1 {self.name}\n")  # Debian's
        (folder / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks three clouds
        (folder / "dawdling.py").write_text(DAWDLING)
        mounts = [("--bind", folder / "hosts", "/etc/hosts"), ("-t", "tmpfs", "shm", "/dev/shm")]
        for path in (Path(attnflow.__file__).parent, Path(sys.prefix), *shared):
            if path.is_relative_to("/tmp"):
                (within := folder / path.relative_to("/tmp")).mkdir(parents=True, exist_ok=True)
                mounts.append(("--bind", path, within))
        mounts.append(("--rbind", folder, "/tmp"))
        script = [f"hostname {self.name}", *(shlex.join(["mount", *map(str, m)]) for m in mounts)]
        script += ["echo up", "while true; do sleep 1000 & wait; done"]  # it reaps all orphans
        spaces = "unshare --net --uts --mount --pid --fork --mount-proc --kill-child bash -ec"
        self.machine = psutil.Popen([*spaces.split(), "\n".join(script)], stdout=subprocess.PIPE)
        assert self.machine.stdout.readline() == b"up\n"
        (self.init,) = self.machine.children()
        ip(f"link add name {self.name} master switch up type veth peer eth0 netns {self.init.pid}")
        wire = f"ip link set lo up; ip addr add {self.address}/24 dev eth0; ip link set eth0 up"
        assert self.start("sh", "-ec", wire).wait() == 0

    def start(self, *command, log="log.txt", **environment):
        enter = "nsenter", f"--target={self.init.pid}", "--net", "--uts", "--mount", "--pid"
        with (self.folder / log).open("w") as errors:
            return subprocess.Popen(
                [*enter, "env", "--chdir=/tmp", *map(str, command)],
                env=self.environment | environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )

    def serve(self, *command, log):
        """Start it again whenever it ends, as systemd or Kubernetes would."""
        self.start("sh", "-c", 'while true; do "$@" >&2; sleep 2; done', "sh", *command, log=log)

    def said(self, log="log.txt"):
        return (self.folder / log).read_text()

    def processes(self, named):
        space, found = Path(f"/proc/{self.init.pid}/ns/pid").readlink(), []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                here = Path(f"/proc/{process.pid}/ns/pid").readlink() == space
                found += [process] * (here and named in " ".join(process.cmdline()))
        return found

    def dawdle(self, wanted=True):
        (self.folder / "slow").touch() if wanted else (self.folder / "slow").unlink(missing_ok=True)

    def connect(self, wanted):
        ip(f"link set {self.name} {'up' if wanted else 'down'}")

    def kill(self):
        """As in a power cut, it tells nobody."""
        if self.machine.poll() is None:
            self.connect(False)
            self.machine.kill()
            self.machine.wait()


@dataclass
class Site:
    folder: Path
    s3: S3
    stack: ExitStack
    hosts: int = 1

    def __post_init__(self):
        self.prefect = Prefect(f"http://{SERVERS}:4200")
        self.storage = f"compute.storage=s3://{self.s3.bucket}/store"
        self.servers = {
            "MLFLOW_TRACKING_URI": f"http://{SERVERS}:5000",
            "PREFECT_API_URL": f"{self.prefect.address}/api",
        }

    def new_host(self, shared=(), **environment):
        """It knows of the store, but not of MLflow or Prefect."""
        self.hosts += 1
        direct = {k: v for k, v in clean_environment().items() if "proxy" not in k.lower()}
        direct["PATH"] = f"{Path(sys.executable).parent}:{direct['PATH']}"
        environment = direct | self.s3.environment | environment
        host = Host(self.folder / f"host{self.hosts}", self.hosts, environment, shared)
        self.stack.callback(host.kill)
        return host

    def training(self):
        """The newest heartbeat of any training."""
        found, store = [], Folder(self.s3.filesystem, self.s3.bucket) / "store/trajectories"
        for name in store.children():
            with suppress(OSError, ValueError):  # not begun, or being replaced
                found.append(json.loads(store.read(f"{name}/status")))
        return max(
            found, key=lambda each: each["time"], default={"workers": 0, "step": 0, "time": 0}
        )

    def trains_on(self, workers, alive, steps=7):
        """Wait until so many workers have made so many steps. Returns the step."""
        since, seen = self.training()["time"], set()

        def far_enough():
            assert alive()
            now = self.training()
            seen.update([now["step"]] * (now["workers"] == workers and now["time"] > since))
            return max(seen, default=0) - min(seen, default=0) >= steps and now["step"]

        return wait_until(far_enough, 900, every=1)

    def check_each_metric_once(self, run_id, steps):
        from mlflow import MlflowClient

        client = MlflowClient(self.servers["MLFLOW_TRACKING_URI"])
        run = client.get_run(run_id)
        history = (client.get_metric_history(run_id, name) for name in run.data.metrics)
        logged = Counter((point.key, point.step) for points in history for point in points)
        assert run.info.status == "FINISHED" and set(logged.values()) == {1}
        for name, every in {"train/loss": 1, "valid/loss": 5}.items():
            assert sorted(n for key, n in logged if key == name) == [
                *range(every, steps + 1, every)
            ]


@contextmanager
def site(folder):
    libc = ctypes.CDLL(None)
    with ExitStack() as stack:
        outside = stack.enter_context(Path("/proc/thread-self/ns/net").open())
        if os.geteuid() or libc.unshare(CLONE_NEWNET):
            pytest.skip("needs the right to make network namespaces")
        stack.callback(libc.setns, outside.fileno(), CLONE_NEWNET)
        for words in ("link set lo up", "link add switch up type bridge"):
            ip(words)
        ip(f"addr add {SERVERS}/24 dev switch")
        ip(
            "link set switch address 02:00:00:00:00:01"
        )  # or it takes that of a host, while it lives
        for name in ("s3", "mlflow", "prefect"):
            (folder / name).mkdir()
        weed, s3 = stack.enter_context(seaweedfs(folder / "s3", SERVERS))
        mlflow = engines.mlflow(folder / "mlflow", 5000, "", s3, SERVERS)
        mlflow.environment["MLFLOW_BACKEND_STORE_URI"] = "sqlite:///mlflow.db"
        prefect = engines.prefect(folder / "prefect", 4200, "", SERVERS)
        del prefect.environment["PREFECT_SERVER_DATABASE_CONNECTION_URL"]
        for server in (mlflow, prefect):
            server.start()
            stack.callback(server.kill)
        for server in (weed, mlflow, prefect):
            server.wait()
        yield Site(folder, s3, stack)
