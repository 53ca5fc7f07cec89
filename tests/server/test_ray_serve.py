"""The real `attnflow serve` on real Ray Serve: on this machine with MLflow, and on two nodes."""

import re
import secrets
import shutil
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from threading import Event

import httpx
import psutil
import pytest
import released
from commands import Workplace, wait_until
from test_following import TEXT, version

from attnflow.infra.deploy import engines
from attnflow.infra.home import Home
from attnflow.infra.processes import free_port
from attnflow.model.backends.loading import open_model

pytestmark = pytest.mark.slow
LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def started(place, *words, before=()):
    """The command, and a client of it once it serves."""
    command = place.start("serve", *words, "--port", 0, before=before)
    wait_until(lambda: "Ctrl-C" in place.errors or command.poll() is not None)
    assert command.poll() is None, place.errors
    address = re.search(r"http://127\.0\.0\.1:\d+", place.errors)[0]
    return command, httpx.Client(base_url=address, timeout=120, trust_env=False)


def ask(client):
    return client.post("/translate", json={"texts": [TEXT]})


def right_answer(folder):
    return open_model(folder).predict_with_details([TEXT])[0].text


def replicas_among(processes):
    found = []
    for process in processes:
        with suppress(psutil.Error):
            if "ServeRep" in process.name() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def test_it_follows_the_champion_outlives_a_replica_and_stays_on_loopback(tmp_path):
    from attnflow.infra.tracking.client import connect, pointing_at
    from attnflow.infra.tracking.registry import Registry
    from attnflow.pipelines.serving.mlflow_model import save_pyfunc

    home = Home(released.unpack(tmp_path))
    folders = {number: version(number) for number in (1, 2, 3)}
    right = {number: right_answer(folder) for number, folder in folders.items()}
    with pointing_at(home):
        mlflow = connect(home)
        run = mlflow.create_run(mlflow.create_experiment("live", (tmp_path / "files").as_uri()))
        for number, folder in folders.items():
            Registry(mlflow, "live").add(str(number), run.info.run_id, partial(save_pyfunc, folder))
    promote = partial(mlflow.set_registered_model_alias, "live", "champion")
    promote(1)
    damaged = mlflow.get_model_version("live", "2").source.removeprefix("models:/")
    next(tmp_path.glob(f"files/**/{damaged}/**/model.safetensors")).write_bytes(b"damaged")
    done = Event()

    def keep_asking():
        statuses = set()
        while not done.wait(0.05):
            statuses.add((answer := ask(client)).status_code)
            if answer.is_success:
                assert answer.json()["translations"][0]["text"] == right[answer.json()["version"]]
        return statuses

    calls = "-e", "trace=connect,bind,sendto", "-o", "calls.txt"
    tracer = ["strace", "-f", "--seccomp-bpf", *calls] if shutil.which("strace") else []
    with Workplace(tmp_path) as place, ThreadPoolExecutor(3) as pool:
        command, client = started(place, "models:/live@champion", before=tracer)
        clients = [pool.submit(keep_asking) for _ in range(3)]
        try:
            promote(2)
            wait_until(lambda: "Still serving models:/live/1" in place.errors)
            assert "model.safetensors was changed" in place.errors
            promote(3)
            wait_until(lambda: ask(client).json()["version"] == 3)
        finally:
            done.set()
        assert [each.result() for each in clients] == [{200}] * 3

        (replica,) = replicas_among(place.processes())
        replica.kill()
        statuses = []
        wait_until(lambda: statuses.append(ask(client).status_code) or statuses[-1] == 200)
        assert set(statuses) <= {200, 503}
        assert ask(client).json()["translations"][0]["text"] == right[3]
        assert client.get("/health").json() == {"status": "ok", "version": 3, "replicas": 1}

        sockets = [each for process in place.processes() for each in process.net_connections()]
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} <= LOOPBACK
        server = psutil.Process(command.pid)
        (server.children()[0] if tracer else server).send_signal(signal.SIGTERM)
        assert command.wait(120) == 0 and not place.processes()
        assert len(place.errors.splitlines()) < 25, place.errors  # none of Ray's chatter
    if tracer:
        traced = (tmp_path / "calls.txt").read_text()
        addresses = set(re.findall(r'inet_(?:addr|pton)\((?:AF_INET6, )?"([^"]+)"', traced))
        assert "127.0.0.1" in addresses and addresses <= LOOPBACK


@pytest.fixture
def two_nodes():
    """The variables that reach a cluster of two nodes of one CPU, and each node's process."""
    keys = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
    address = f"127.0.0.1:{(port := free_port())}"
    with ExitStack() as stack:
        folders = [Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))) for _ in "ab"]
        nodes = [
            engines.ray_head(folders[0], port, keys),
            engines.ray_node(folders[1], address, keys),
        ]
        for node in nodes:
            node.start()
            stack.callback(node.kill)
            node.wait()
        processes = [psutil.Process(node.processes()[0].pid) for node in nodes]
        yield keys | engines.ON_LOOPBACK | {"RAY_ADDRESS": address}, processes


def test_replicas_spread_over_a_cluster_and_never_outlast_their_command(two_nodes, tmp_path):
    variables, nodes = two_nodes
    (folder := version(1)).save(tmp_path / "model")

    def replicas_by_node():
        return [len(replicas_among(node.children(recursive=True))) for node in nodes]

    with Workplace(tmp_path, **variables) as place:
        for ending, count in ((signal.SIGKILL, []), (signal.SIGINT, ["--replicas", 1])):
            command, client = started(place, "model", *count)
            assert sorted(replicas_by_node()) == ([0, 1] if count else [1, 1])
            with ThreadPoolExecutor(4) as pool:
                answers = list(pool.map(ask, [client] * 20))
            texts = {answer.json()["translations"][0]["text"] for answer in answers}
            assert texts == {right_answer(folder)}
            command.send_signal(ending)
            assert command.wait(120) == (0 if count else -signal.SIGKILL), place.errors
            wait_until(lambda: replicas_by_node() == [0, 0], 120)
