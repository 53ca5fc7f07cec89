"""`attnflow serve` under clients that each send one line of test2016 at a time."""

import json
import shutil
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from http.client import HTTPConnection
from itertools import cycle
from pathlib import Path

import psutil
from bench import Bench, Failed

from attnflow.infra.home import Home
from attnflow.infra.processes import free_port
from attnflow.model.backends.loading import open_folder, open_model
from attnflow.model.folder import ModelFolder

CLIENTS = 8
SINGLES = 200  # the lines that one client sends
SOAK_LINES = 200
SOAK_BEAMS = {1: 4, 2: 1, 3: 2}  # Each version has its own, and so its own right answers.


def serving(bench: Bench) -> None:
    """Python runs before and after the server, so that it never shares the cores with Ray."""
    model = bench.trained_model()
    texts = bench.lines("test.en")
    task = {"model": str(model), "texts": texts, "singles": SINGLES, "clients": CLIENTS}
    in_python = [bench.trial("Python", "in_python", task, "plain")]
    rounds = []
    with _server(bench, model) as (port, server):
        _seconds_for(port, texts[:SINGLES], CLIENTS)
        for _ in bench.rounds((), usual=3):
            alone = _seconds_for(port, texts[:SINGLES], 1)
            before = _cpu_seconds(server)
            rounds.append((alone, _seconds_for(port, texts, CLIENTS)))
            for part, seconds in (_cpu_seconds(server) - before).items():
                bench.results.add("served, CPU ms for a line", part, 1000 * seconds / len(texts))
    in_python.append(bench.trial("Python", "in_python", task, "plain"))
    if not all(in_python):
        return

    add = bench.results.add
    for result in in_python:
        add("served, lines/s", "Python, one batch", len(texts) / result["batch_seconds"])
        small_rate = len(texts) / result["small_batches_seconds"]
        add("served, lines/s", f"Python, batches of {CLIENTS}", small_rate)
        add("served, ms for a line", "Python", 1000 * result["one_line_seconds"])
    batch_rate = len(texts) / statistics.mean(each["batch_seconds"] for each in in_python)
    python_ms = 1000 * statistics.mean(each["one_line_seconds"] for each in in_python)
    for alone, together in rounds:
        one_rate = SINGLES / alone
        rate = len(texts) / together
        add("served, lines/s", "1 client", one_rate)
        add("served, lines/s", f"{CLIENTS} clients", rate)
        add("served, lines/s", f"{CLIENTS} clients / 1 client", rate / one_rate)
        add("served, lines/s", f"{CLIENTS} clients / Python", rate / batch_rate)
        add("served, ms for a line", "1 client", 1000 / one_rate)
        add("served, ms for a line", "more than Python", 1000 / one_rate - python_ms)


def soak(bench: Bench) -> None:
    """`champion` moves after 0.2 and 0.7 of the time, and a replica is killed after 0.4."""
    model = bench.trained_model()
    texts = bench.lines("test.en")[:SOAK_LINES]
    folder = open_folder(model)
    folders = {
        n: replace(folder, decode=replace(folder.decode, beam=SOAK_BEAMS[n])) for n in SOAK_BEAMS
    }
    right = {}
    for number, version in folders.items():
        predictions = open_model(version, device="cpu").predict_with_details(texts)
        right[number] = [prediction.text for prediction in predictions]
    seconds = bench.options.soak_seconds
    first_answers: dict[int, float] = {}  # when each version first answered

    def client(number: int) -> Counter[str]:
        outcomes: Counter[str] = Counter()
        with closing(HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
            for line in cycle(range(number, len(texts), CLIENTS)):
                if time.monotonic() > started + seconds:
                    break
                status, answer = _ask(connection, texts[line])
                if status == 200:
                    first_answers.setdefault(answer["version"], time.monotonic())
                    is_right = answer["translations"][0]["text"] == right[answer["version"]][line]
                    outcomes["right" if is_right else "wrong"] += 1
                else:
                    outcomes["503" if status == 503 else "wrong"] += 1
        return outcomes

    def wait_for(share: float) -> float:
        time.sleep(max(0, started + share * seconds - time.monotonic()))
        return time.monotonic()

    add = bench.results.add
    with (
        _registered(bench, folders) as promote,
        _server(bench, "models:/soak@champion") as (port, server),
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        started = time.monotonic()
        clients = [pool.submit(client, number) for number in range(CLIENTS)]
        moves = {}
        for share, event in [(0.2, 2), (0.4, "kill"), (0.7, 3), (0.85, None), (1, None)]:
            wait_for(share)
            add("soak, MB of all processes", f"after {share * seconds:.0f} s", _megabytes(server))
            if event == "kill":
                _replicas_of(server)[0].kill()
            elif event:
                moves[event] = time.monotonic()
                promote(event)
        outcomes = sum((each.result() for each in clients), Counter())
    for outcome in ("right", "503", "wrong"):
        add("soak, requests", outcome, f"{outcomes[outcome]:,}")
    for number, moved in moves.items():
        if number not in first_answers:
            raise Failed(f"soak: version {number} never answered")
        add(
            "soak, seconds to a new version",
            f"version {number}",
            first_answers[number] - moved,
        )
    if outcomes["wrong"]:
        raise Failed(f"soak: {outcomes['wrong']:,} requests got neither a right answer nor a 503")


@contextmanager
def _server(bench: Bench, model: Path | str) -> Iterator[tuple[int, psutil.Process]]:
    """Run the real command, and yield its port and its process once it answers."""
    port = free_port()
    replicas = ["--replicas", bench.options.replicas] if bench.options.replicas else []
    with bench.start("serve", model, "--port", port, *replicas) as command:
        try:
            while not _is_up(port):
                if command.poll() is not None:
                    raise Failed(f"attnflow serve; see {bench.work / 'attnflow.log'}")
                time.sleep(0.2)
            yield port, psutil.Process(command.pid)
        finally:
            command.terminate()


def _is_up(port: int) -> bool:
    with suppress(OSError), closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


def _ask(connection: HTTPConnection, text: str) -> tuple[int, dict]:
    connection.request("POST", "/translate", json.dumps({"texts": [text]}).encode())
    response = connection.getresponse()
    return response.status, json.loads(response.read())


def _seconds_for(port: int, texts: list[str], clients: int) -> float:
    """The clients share out the lines, and each sends its next when it has an answer."""
    remaining = iter(texts)

    def client(_: int) -> None:
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            for text in remaining:
                status, answer = _ask(connection, text)
                if status != 200:
                    raise Failed(f"serving: status {status}: {answer}")

    started = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(client, range(clients)))
    return time.perf_counter() - started


@contextmanager
def _registered(bench: Bench, folders: dict[int, ModelFolder]) -> Iterator[partial]:
    """Register these as the versions of `soak`, and yield the function that moves `champion`."""
    from attnflow.infra.tracking.client import connect
    from attnflow.infra.tracking.registry import CHAMPION, Registry
    from attnflow.pipelines.serving.mlflow_model import save_pyfunc

    usual_home = bench.home
    bench.home = bench.work / "soak"
    shutil.rmtree(bench.home, ignore_errors=True)
    home = Home(bench.home)
    client = connect(home)
    run = client.create_run(client.create_experiment("soak", home.artifacts.as_uri()))
    for number, folder in folders.items():
        Registry(client, "soak").add(str(number), run.info.run_id, partial(save_pyfunc, folder))
    promote = partial(client.set_registered_model_alias, "soak", CHAMPION)
    promote(1)
    try:
        yield promote
    finally:
        bench.home = usual_home


def _cpu_seconds(server: psutil.Process) -> Counter[str]:
    """The processor time that each part has taken so far."""
    parts = {"the clients": [psutil.Process()], "HTTP and Serve's router": [server]}
    parts["the replicas"] = _replicas_of(server)
    parts["the rest of Ray"] = list({*server.children(recursive=True)} - {*parts["the replicas"]})
    seconds: Counter[str] = Counter()
    for part, processes in parts.items():
        for process in processes:
            with suppress(psutil.Error):
                seconds[part] += sum(process.cpu_times()[:2])
    return seconds


def _replicas_of(server: psutil.Process) -> list[psutil.Process]:
    return [each for each in server.children(recursive=True) if "ServeRep" in each.name()]


def _megabytes(server: psutil.Process) -> float:
    """Pages that several processes share are counted once."""
    total = 0
    for process in [server, *server.children(recursive=True)]:
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 1e6
