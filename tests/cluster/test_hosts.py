"""Training on separate hosts, which share only the S3 store: by hand, from a pool, under Slurm."""

import json
import secrets
import shutil
import sys
import time
from pathlib import Path

import hosts
import pytest
from commands import SMALL, wait_until

import attnflow

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not all(map(shutil.which, ["weed", "ip"])), reason="needs `weed` and `ip`"),
]

STEPS = 150
RECIPE = "demo", *SMALL, f"train.steps={STEPS}", "model.attention=/tmp/dawdling.py:Dawdling"
SLURM_CONF = """
ClusterName=test
SlurmctldHost={0.name}({0.address})
AuthType=auth/none
AuthInfo=cred_expire=30
CredType=cred/none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
GresTypes=gpu
SlurmdParameters=config_overrides
SlurmUser=root
StateSaveLocation=/tmp/state
SlurmdSpoolDir=/tmp/spool
SlurmctldPidFile=/tmp/slurmctld.pid
SlurmdPidFile=/tmp/slurmd.pid
NodeName={1.name} NodeAddr={1.address} CPUs=1 RealMemory=8000
NodeName={2.name} NodeAddr={2.address} CPUs=1 RealMemory=8000
PartitionName=all Nodes=ALL Default=YES
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with hosts.site(tmp_path_factory.mktemp("site")) as site:
        yield site


class RayCluster:
    def __init__(self, site):
        self.site, self.token, self.nodes = site, secrets.token_hex(), []

    def add(self, gpus=0):
        keys = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": self.token, "RAY_worker_niceness": "0"}
        self.nodes.append(host := self.site.new_host(PYTHONUNBUFFERED="1", **keys))
        self.head, self.address = self.nodes[0], f"{self.nodes[0].address}:6379"
        role = (
            "--head --include-dashboard=false" if host is self.head else f"--address={self.address}"
        )
        size = f"--num-cpus=1 --num-gpus={gpus} --object-store-memory={256 << 20}"
        start = f"ray start --block {role} {size} --node-ip-address={host.address}"
        host.serve(*start.split(), log="ray.txt")
        wait_until(lambda: "Ray runtime started" in host.said("ray.txt"), every=1)
        return host

    def start(self, *command, log="log.txt"):
        return self.head.start(*command, log=log, RAY_ADDRESS=self.address, **self.site.servers)

    def result(self, command, status=0):
        output, _ = command.communicate(timeout=900)
        print(self.head.said())
        assert command.returncode == status
        return json.loads(output)

    def is_idle(self):
        return not any(node.processes("RayTrainWorker") for node in self.nodes)


@pytest.fixture(scope="module")
def cluster(site):
    cluster = RayCluster(site)
    for _ in range(3):
        cluster.add()
    return cluster


def test_doctor_sums_across_the_hosts(site, cluster):
    result = cluster.result(cluster.start("attnflow", "doctor", site.storage, "--json"))
    said = {check["name"]: check["detail"] for check in result["checks"]}
    assert said["workers"].startswith("3 workers") and "B/s" in said["all-reduce"]


def test_a_pools_scheduled_run_is_cancelled_on_every_host_and_finishes_on_retry(site, cluster):
    prefect = site.prefect
    for node in cluster.nodes:
        node.dawdle()
    worker = sys.executable, "-m", "prefect", "worker", "start", "--type=process", "--pool=gpus"
    cluster.start("sh", "-c", 'exec "$@" >&2', "sh", *worker, log="worker.txt")
    wait_until(lambda: prefect.api.get("work_pools/gpus").is_success, every=1)
    recipe = *RECIPE, site.storage, "compute.workers=3", "train.seed=2"
    schedule = cluster.start("attnflow", "schedule", *recipe, "--cron=* * * * *", "--pool=gpus")
    assert schedule.wait() == 0, cluster.head.said()

    def in_state(*states):
        wanted = {"state": {"type": {"any_": states}}}
        return prefect.post("flow_runs/filter", flow_runs=wanted, sort="START_TIME_ASC")

    run, *_ = wait_until(lambda: in_state("RUNNING"), every=1)
    prefect.api.post(f"deployments/{run['deployment_id']}/pause_deployment")
    site.trains_on(3, alive=lambda: prefect.run(run["id"])["state_type"] == "RUNNING")
    assert all(node.processes("RayTrainWorker") for node in cluster.nodes)
    prefect.set_state(run["id"], "CANCELLING")
    forgotten = time.monotonic() + 75  # a pool's worker replays the last minute's events
    prefect.reach(run["id"], "CANCELLED")
    wait_until(cluster.is_idle, 60, every=1)

    for node in cluster.nodes:
        node.dawdle(False)
    (path,) = (
        p for p in cluster.head.folder.glob("home/runs/*/run.json") if run["id"] in p.read_text()
    )
    wait_until(lambda: json.loads(path.read_text())["settled"], every=1)
    time.sleep(max(0, forgotten - time.monotonic()))
    prefect.set_state(run["id"], "SCHEDULED")
    ended = prefect.reach(run["id"], "COMPLETED", "CANCELLED", "FAILED", "CRASHED")
    assert ended["state_type"] == "COMPLETED" and "carrying on from step" in prefect.log(run["id"])
    site.check_each_metric_once(json.loads(path.read_text())["run_id"], STEPS)


def test_a_run_outlasts_a_host_that_is_cut_off_and_healed_and_one_that_dies(site, cluster):
    _, second, third = cluster.nodes
    for node in cluster.nodes:
        node.dawdle()
    run = cluster.start("attnflow", "run", *RECIPE, site.storage, "compute.workers=[2,3]", "--json")

    def then(workers, event):
        started, step = time.monotonic(), site.trains_on(workers, lambda: run.poll() is None)
        print(f"{event}: {time.monotonic() - started:.0f} s to step {step} on {workers} workers")

    then(3, "started")
    second.connect(False)
    then(2, "cut off")
    second.connect(True)
    then(3, "healed")
    third.kill()
    cluster.nodes.remove(third)
    then(2, "killed")
    for node in cluster.nodes:
        node.dawdle(False)
    site.check_each_metric_once(cluster.result(run)["run_id"], STEPS)
    assert cluster.is_idle()


def test_a_sharded_run_goes_on_from_s3_with_fewer_workers_when_a_host_dies(site, cluster):
    while len(cluster.nodes) < 3:
        cluster.add()
    for node in cluster.nodes:
        node.dawdle()
    compute = site.storage, "compute.workers=[2,3]", "compute.sharding=full"
    recipe = *RECIPE, *compute, "train.steps=40", "train.seed=4"
    run = cluster.start("attnflow", "run", *recipe, "--json")
    site.trains_on(3, lambda: run.poll() is None, steps=12)
    assert all(node.processes("RayTrainWorker") for node in cluster.nodes)
    cluster.nodes.pop().kill()
    assert site.trains_on(2, lambda: run.poll() is None, steps=1) > 5  # It has not begun anew.
    for node in cluster.nodes:
        node.dawdle(False)
    result = cluster.result(run)
    assert "sharded over 2 workers" in cluster.head.said()
    site.check_each_metric_once(result["run_id"], 40)
    assert cluster.is_idle()


def test_a_store_that_a_node_lacks_and_a_gpu_that_is_none_are_named_before_any_stage(site, cluster):
    phantom = cluster.add(gpus=1)
    result = cluster.result(cluster.start("attnflow", "doctor", "--json"), status=1)
    failed = {check["name"]: check["detail"] for check in result["checks"] if not check["ok"]}
    assert failed.keys() == {"store", "devices"}
    assert "cannot see the store /tmp/home/store: it is not there" in failed["store"]
    refusal = cluster.result(cluster.start("attnflow", "run", "demo", site.storage, "--json"), 2)
    assert refusal["error"] == failed["devices"] and phantom.address in refusal["error"]
    assert " ran " not in cluster.head.said()
    for node in cluster.nodes:
        node.kill()


@pytest.mark.skipif(not shutil.which("slurmctld"), reason="needs Slurm's slurmctld and slurmd")
def test_a_slurm_job_on_two_nodes_saves_is_requeued_and_finishes(site, tmp_path):
    conf = tmp_path / "slurm.conf"  # the job's folder is all that they share beside the store
    login, *nodes = (site.new_host([tmp_path], SLURM_CONF=str(conf)) for _ in range(3))
    conf.write_text(SLURM_CONF.format(login, *nodes))
    login.serve("slurmctld", "-D", log="slurm.txt")
    for node in nodes:
        node.dawdle()
        node.serve("slurmd", "-D", log="slurm.txt")

    def slurm(*command):
        started = login.start(*command, **site.servers, ATTNFLOW_HOME=str(tmp_path / "home"))
        output, _ = started.communicate(timeout=120)
        assert started.returncode == 0, login.said()
        return output.strip()

    wait_until(lambda: slurm("sinfo", "--noheader", "--format=%T %D") == "idle 2", every=2)
    size = "--nodes=2", "--gpus-per-node=0", "--cpus-per-task=1", "--mem=6G", f"--chdir={tmp_path}"
    script = Path(attnflow.__file__).parent / "infra/deploy/slurm.sbatch"
    recipe = *RECIPE, site.storage, "compute.workers=2", "train.seed=3"
    job = slurm("sbatch", "--parsable", *size, script, *recipe)
    log = tmp_path / f"slurm-{job}.out"

    def is_queued():
        return slurm("squeue", "--noheader")

    site.trains_on(2, alive=is_queued)
    assert all(node.processes("RayTrainWorker") for node in nodes)
    slurm("scancel", "--batch", "--signal=USR1", job)  # as Slurm does when the time runs short
    wait_until(lambda: "Training is saved at step" in log.read_text(), every=1)
    for node in nodes:
        node.dawdle(False)
    wait_until(lambda: not is_queued(), 900, every=3)
    print(log.read_text())
    state = slurm("scontrol", "show", "job", job)
    assert "JobState=COMPLETED" in state and "Restarts=1" in state
    assert "carrying on from step" in log.read_text()
    site.check_each_metric_once(json.loads(log.with_suffix(".json").read_text())["run_id"], STEPS)
    assert not any(node.processes("ray") for node in nodes)
