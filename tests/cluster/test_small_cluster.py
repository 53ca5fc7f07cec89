"""Runs on a real cluster of two Ray nodes, with the store in S3 and both servers on PostgreSQL."""

import json
import subprocess
import sys
import time
from collections import Counter
from ipaddress import ip_address
from pathlib import Path

import httpx
import psutil
import pytest
from engines import STAGES

from attnflow.infra.deploy import engines
from attnflow.infra.deploy.small_cluster import missing, small_cluster
from attnflow.infra.storage.folder import Folder

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(bool(missing()), reason=f"the cluster needs {', '.join(missing())}"),
]

STEPS, LOG_EVERY, CHECKPOINT_EVERY = 300, 10, 100
OUTAGE_SECONDS = 60
REFUSAL_SECONDS = 60  # most of which is starting up, on a slow machine


@pytest.fixture(scope="module")
def cluster():
    with small_cluster() as cluster:
        yield cluster


def refusal(cluster, folder, *arguments):
    """The message with which a run is turned down."""
    started = time.monotonic()
    run = subprocess.run(
        cluster.command("demo", *arguments, "--json"),
        env=cluster.environment,
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=REFUSAL_SECONDS,
    )
    print(f"refused after {time.monotonic() - started:.0f} s: {run.stdout}")
    assert run.returncode == 2, run.stderr
    assert "Traceback" not in run.stderr
    assert "ingest" not in run.stderr  # before any work on the corpus
    return json.loads(run.stdout)["error"]


def test_a_folder_that_the_nodes_lack_is_reported_in_seconds(cluster, tmp_path):
    # Like a path on a local disk, this names another folder on each node.
    message = refusal(cluster, tmp_path, "compute.storage=/proc/self/cwd/store")
    assert "cannot see the store /proc/self/cwd/store: it is not there" in message


@pytest.mark.parametrize(
    ("setting", "shortage"),
    [
        ("compute.workers=[8,16]", "needs 8 x 0.5 CPU, and the cluster has"),
        ("compute.device=cuda", "needs 1 x 1 GPU, and the cluster has 0"),
    ],
)
def test_resources_that_cannot_be_had_are_reported_in_seconds(cluster, tmp_path, setting, shortage):
    assert shortage in refusal(cluster, tmp_path, setting, "compute.wait_seconds=2")


def test_a_run_survives_the_loss_of_a_node_and_an_outage_of_each_server(cluster, tmp_path):
    overrides = [f"train.steps={STEPS}", "--json"]
    with (tmp_path / "stderr").open("w") as stderr:
        run = subprocess.Popen(
            cluster.command("demo", *overrides),
            env=cluster.environment,
            stdout=subprocess.PIPE,
            stderr=stderr,
        )
    started = time.monotonic()

    def reach(workers, step):
        while (now := training_status(cluster))["workers"] != workers or now["step"] < step:
            assert run.poll() is None, (tmp_path / "stderr").read_text()
            assert time.monotonic() - started < 600
            time.sleep(0.2)
        print(f"{time.monotonic() - started:.0f} s: step {now['step']} on {workers} workers")
        return now["step"]

    try:
        reach(workers=2, step=CHECKPOINT_EVERY + 3 * LOG_EVERY)  # so that some points are redone
        assert listeners_beyond_loopback() == []
        cluster.node.kill()
        reach(workers=1, step=0)

        before = reach(workers=1, step=STEPS - 5 * LOG_EVERY)  # later stages meet it too
        cluster.mlflow.kill()
        cluster.prefect.kill()
        time.sleep(OUTAGE_SECONDS)
        assert reach(workers=1, step=0) > before
        cluster.mlflow.start()
        cluster.prefect.start()
        output, _ = run.communicate(timeout=400)
    finally:
        run.terminate()
        run.wait()
    print(f"{time.monotonic() - started:.0f} s: done\n{(tmp_path / 'stderr').read_text()}")
    assert run.returncode == 0
    result = json.loads(output)
    assert result["model"].startswith(cluster.storage)
    assert result["scores"]["test"]["bleu"] > 80
    flow_run_id = check_mlflow(cluster, result)
    check_prefect(cluster, flow_run_id)
    translate = [sys.executable, "-m", "attnflow", "translate", "models:/demo@champion"]
    assert b"Frau" in subprocess.check_output(
        translate, input=b"My friend can hear the woman.\n", env=cluster.environment
    )


def test_a_node_without_the_key_to_the_store_is_reported_in_seconds(cluster, tmp_path):
    (folder := cluster.folder / "stranger").mkdir()
    keys = cluster.node.environment | {"AWS_SECRET_ACCESS_KEY": "another"}
    node = engines.ray_node(folder, cluster.variables["RAY_ADDRESS"], keys)
    node.start()
    try:
        node.wait()
        message = refusal(cluster, tmp_path, "--rerun", "ingest")
    finally:
        node.kill()
    assert f"cannot see the store {cluster.storage}" in message
    assert "ACCESS_DENIED" in message


def test_the_command_runs_a_recipe_and_leaves_nothing_behind(tmp_path):
    command = [sys.executable, "-m", "attnflow.infra.deploy.small_cluster"]
    run = psutil.Popen(
        [*command, "demo", "--until", "vocab", "--json"], cwd=tmp_path, stdout=subprocess.PIPE
    )
    started, folders = set(), set(Path("/tmp").glob("attnflow-*/postgres"))
    while run.poll() is None:
        started |= set(run.children(recursive=True))
        time.sleep(0.5)
    assert run.returncode == 0
    assert json.loads(run.communicate()[0])["stages"]["vocab"]["path"].startswith("s3://")
    assert psutil.wait_procs(started, timeout=10)[1] == []
    assert set(Path("/tmp").glob("attnflow-*/postgres")) <= folders
    assert list(tmp_path.iterdir()) == []


def bucket(cluster):
    return Folder(cluster.s3.filesystem, cluster.s3.bucket)


def training_status(cluster):
    trajectories = bucket(cluster) / "store/trajectories"
    try:
        return json.loads(trajectories.read(f"{trajectories.children()[0]}/status"))
    except (IndexError, OSError, ValueError):  # not begun, or being replaced
        return {"workers": 0, "step": 0}


def listeners_beyond_loopback():
    ours = {child.pid for child in psutil.Process().children(recursive=True)}
    return [
        (psutil.Process(each.pid).cmdline()[:3], each.laddr)
        for each in psutil.net_connections("tcp")
        if each.pid in ours and each.status == psutil.CONN_LISTEN
        if not ip_address(each.laddr.ip.removeprefix("::ffff:")).is_loopback
    ]


def check_mlflow(cluster, result):
    """Every point that training stored is on its curve once. Returns the id of Prefect's run."""
    from mlflow import MlflowClient

    client = MlflowClient(cluster.variables["MLFLOW_TRACKING_URI"])
    run = client.get_run(result["run_id"])
    logged = Counter(
        (name, point.step)
        for name in run.data.metrics
        for point in client.get_metric_history(run.info.run_id, name)
    )
    print(f"{logged.total()} points of {len(run.data.metrics)} metrics")
    assert set(logged.values()) == {1}
    for name, every in (("train/loss", LOG_EVERY), ("valid/bleu", CHECKPOINT_EVERY)):
        steps = sorted(step for each, step in logged if each == name)
        assert steps == list(range(every, STEPS + 1, every))
    train = result["stages"]["train"]["path"].removeprefix(f"s3://{cluster.s3.bucket}/")
    stored = json.loads(bucket(cluster).read(f"{train}/curves.json"))
    assert {(name, step) for name, _, step, _ in stored} <= logged.keys()
    assert {f"seconds/{stage}" for stage in STAGES} <= run.data.metrics.keys()
    assert run.data.metrics["scores/test/bleu"] == result["scores"]["test"]["bleu"]
    assert run.info.status == "FINISHED"
    assert run.data.tags["registered"] == "models:/demo/1"
    assert any(name.endswith("model.safetensors") for name in (bucket(cluster) / "mlflow").files())
    return run.data.tags["prefect.flow_run_id"]


def check_prefect(cluster, flow_run_id):
    api = httpx.Client(base_url=cluster.variables["PREFECT_API_URL"], trust_env=False)
    assert api.get(f"flow_runs/{flow_run_id}").json()["state_type"] == "COMPLETED"
    tasks = api.post("task_runs/filter", json={"flow_runs": {"id": {"any_": [flow_run_id]}}})
    states = {task["name"]: task["state_type"] for task in tasks.json()}
    assert states == dict.fromkeys(STAGES, "COMPLETED")
