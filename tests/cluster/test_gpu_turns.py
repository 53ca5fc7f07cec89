"""Runs and GPUs on real Ray. The GPUs are only counted, and a stand-in answers their probe."""

import json
import secrets
import signal
import sys
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest
from commands import SMALL, Workplace, wait_until

from attnflow.infra.cluster.local_queue import claim_gpus
from attnflow.infra.deploy import engines
from attnflow.infra.processes import free_port

pytestmark = pytest.mark.slow

PROBE = """
import os, time
from attnflow.infra.cluster import checks
from attnflow.infra.cluster.gpus import Gpu

MACHINE, SECONDS = os.environ["TEST_MACHINE"], float(os.environ.get("TEST_PROBE_SECONDS", 0))

def usable_gpus(counted):
    time.sleep(SECONDS)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1,2").split(",")
    return [Gpu("a pretend GPU", f"{MACHINE}-{id}", id) for id in visible[:counted]]

checks.usable_gpus = usable_gpus
"""
# It takes its turn as a run does before it trains, and says which GPUs Ray then hands out.
JOB = f"""
import pathlib, sys, tempfile, time
import attnflow.infra.offline, ray
{PROBE}
from attnflow.infra.cluster.connection import Cluster
from attnflow.infra.cluster.workers import plan_workers
from attnflow.infra.home import Home
from attnflow.pipelines.runner.stop import StopRequest
from attnflow.pipelines.runner.queue_slot import QueueSlot
from attnflow.pipelines.recipe.loading import load_recipe
from attnflow.pipelines.records.record import Record

name, say = sys.argv[1], lambda words: print(words, file=sys.stderr, flush=True)
recipe = load_recipe("demo", sys.argv[2:])
record = Record.new(Home(pathlib.Path(name).absolute()), recipe)
scratch = tempfile.TemporaryDirectory(dir="/tmp")
cluster = Cluster(pathlib.Path(scratch.name), record.store(), recipe.compute)

def visible(_):
    time.sleep(1)
    return os.environ["CUDA_VISIBLE_DEVICES"]

with QueueSlot(record, cluster, StopRequest()) as turn:
    turn.wait("clean", say)
    turn.wait("train", say)
    workers = plan_workers(recipe.compute, cluster.nodes(), can_grow=not cluster.is_local)
    used = cluster.map(visible, range(3), lambda *_: None, 1) if workers.on_gpu else []
    say(f"served: {{workers.most}} x {{workers.kind}} {{sorted(set(used))}}")
    while not pathlib.Path(f"{{name}}.done").exists():
        time.sleep(0.5)
cluster.close()
"""


class Jobs:
    def __init__(self, place):
        self.place = place
        self.processes = {}
        (place.folder / "job.py").write_text(JOB)

    def start(self, name, *overrides, **environment):
        variables = [f"{key}={value}" for key, value in environment.items()]
        command = ["env", *variables, sys.executable, "job.py", name, *overrides]
        self.processes[name] = self.place.spawn(command, f"{name}.txt")
        return self.processes[name]

    def said(self, name):
        return (self.place.folder / f"{name}.txt").read_text()

    def hear(self, name, words):
        def is_over():
            ended = self.processes[name].poll() is not None
            return ended or words in self.said(name) or "served" in self.said(name)

        wait_until(is_over, 240, every=0.5)
        assert words in self.said(name)

    def end(self, name):
        (self.place.folder / f"{name}.done").touch()
        assert self.processes[name].wait(120) == 0, self.said(name)


def with_gpus(count):
    return {"RAY_OVERRIDE_RESOURCES": json.dumps({"GPU": count})}


@pytest.fixture
def machine():
    return uuid.uuid4().hex


def test_local_runs_of_two_homes_share_the_gpus_or_wait_for_them(tmp_path, machine):
    with Workplace(tmp_path, TEST_MACHINE=machine) as place:
        jobs = Jobs(place)
        first = jobs.start("first", CUDA_VISIBLE_DEVICES="1", **with_gpus(1))
        jobs.hear("first", "served: 1 x GPU ['1']")
        jobs.start("beside", "compute.workers=[1,8]", **with_gpus(3))
        jobs.hear("beside", "served: 2 x GPU ['0', '2']")
        jobs.end("beside")
        jobs.start("all", CUDA_VISIBLE_DEVICES="2,1", **with_gpus(2))
        jobs.hear("all", "Waiting: Number 1 in the queue for 2 of this machine's 2 GPU. In use by")
        assert f"process {first.pid}." in jobs.said("all")
        jobs.start("cpu", "compute.device=cpu", **with_gpus(3))
        jobs.hear("cpu", "served: 1 x CPU")
        jobs.end("cpu")
        assert "Waiting" not in jobs.said("cpu") and "served" not in jobs.said("all")
        first.kill()
        jobs.hear("all", "served: 2 x GPU")
        jobs.end("all")


def test_a_slow_probe_is_waited_for(tmp_path, machine):
    with Workplace(tmp_path, TEST_MACHINE=machine, TEST_PROBE_SECONDS="65") as place:
        jobs = Jobs(place)
        jobs.start("slow", **with_gpus(1))
        jobs.hear("slow", "served: 1 x GPU")
        jobs.end("slow")


@pytest.mark.parametrize("words", [("run",), ("sweep", "--seeds", 1, 2)])
def test_a_command_says_what_it_waits_for_and_can_be_stopped(tmp_path, machine, words):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(
        "import sys\n"
        "if 'attnflow.pipelines.cli.flow_process' in sys.orig_argv:\n"
        f"    exec('import attnflow.infra.offline' + {PROBE!r}, {{'__name__': '__main__'}})\n"
    )
    with (
        Workplace(tmp_path, TEST_MACHINE=machine, **with_gpus(1)) as place,
        claim_gpus([f"{machine}-0"], 1, 1, 0, print),
    ):
        paths = [str(tmp_path / "site"), *filter(None, [place.environment.get("PYTHONPATH")])]
        place.environment["PYTHONPATH"] = ":".join(paths)
        command = place.start(words[0], "demo", *SMALL, *words[1:])
        wait_until(lambda: "Waiting:" in place.errors or command.poll() is not None, every=0.5)
        assert "in the queue for 1 of this machine's 1 GPU" in place.errors
        (record,) = place.records()
        assert "In use by" in record["waiting"]
        assert words[0] == "sweep" or record["stages"]["tokenize"]["state"] == "ran"
        command.send_signal(signal.SIGINT)
        assert command.wait(120) == 75


@contextmanager
def autoscaling_cluster(place_folder, machine, version, resources):
    """Ray's own autoscaler, with its provider that starts nodes as processes of this machine."""
    head_id = "fffffffffffffffffffffffffffffffffffffffffffffffffff00000"
    memory = {"object_store_memory": 128 << 20}
    config = {
        "cluster_name": "test",
        "max_workers": 1,
        "provider": {
            "type": "external",
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
            "launch_multiple": True,
            "head_node_id": head_id,
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 1}, "node_config": {}, "max_workers": 0},
            "worker": {"resources": resources | memory, "node_config": {}, "max_workers": 1},
        },
        "auth": {},
        "upscaling_speed": 1.0,
        "idle_timeout_minutes": 5,
        "docker": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        "file_mounts_sync_continuously": False,
        **{f"{kind}_commands": [] for kind in ("initialization", "setup")},
        **{f"{node}_setup_commands": [] for node in ("head", "worker")},
        **{f"{node}_start_ray_commands": [] for node in ("head", "worker")},
    }
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        port = free_port()
        config["provider"]["gcs_address"] = f"127.0.0.1:{port}"
        Path(folder, "autoscaling.json").write_text(json.dumps(config))
        keys = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
        variables = keys | engines.ON_LOOPBACK | {"RAY_ADDRESS": f"127.0.0.1:{port}"}
        with Workplace(place_folder, TEST_MACHINE=machine, **variables) as place:
            of_head = {
                "TEST_MARK": place.mark,
                "SPT_NOENV": "1",
                "RAY_FAKE_CLUSTER": "1",
                "RAY_enable_autoscaler_v2": str(version - 1),
                "RAY_CLOUD_INSTANCE_ID": head_id,
                "RAY_NODE_TYPE_NAME": "ray.head.default",
            }
            head = engines.ray_head(Path(folder), port, keys | of_head)
            head.command = [*head.command, "--autoscaling-config=autoscaling.json"]
            head.start()
            try:
                head.wait()
                yield place
            finally:
                head.kill()


@pytest.mark.parametrize("version", [1, 2])
def test_auto_asks_an_autoscaler_for_a_gpu_when_no_such_node_is_up(tmp_path, machine, version):
    with autoscaling_cluster(tmp_path, machine, version, {"CPU": 1, "GPU": 1}) as place:
        jobs = Jobs(place)
        jobs.start("auto")
        jobs.hear("auto", "served: 1 x GPU")
        jobs.end("auto")


def test_an_autoscaler_that_starts_no_gpu_is_refused_unless_cpus_were_asked_for(tmp_path, machine):
    with autoscaling_cluster(tmp_path, machine, 2, {"CPU": 1}) as place:
        jobs = Jobs(place)
        jobs.start("auto", "compute.wait_seconds=2")
        jobs.hear("auto", "No node has been started for them")
        assert "compute.device=cpu" in jobs.said("auto")
        jobs.start("cpu", "compute.device=cpu")
        jobs.hear("cpu", "served: 1 x CPU")
        jobs.end("cpu")
