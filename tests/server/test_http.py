"""The routes, limits and queue of `attnflow serve`, over real HTTP and with no engine."""

import json
import os
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import pytest
import tasks
import tiny
from commands import wait_until
from prometheus_client.parser import text_string_to_metric_families
from servers import serving

import attnflow
from attnflow.infra.home import Home
from attnflow.infra.servers import peers
from attnflow.model.backends.native.backend import NativeBackend
from attnflow.model.description import Use
from attnflow.model.export.export import export
from attnflow.model.export.formats import Export
from attnflow.model.folder import ModelFolder
from attnflow.model.settings import DecodeSettings
from attnflow.pipelines.server import access
from attnflow.pipelines.server.versions import ModelSource

TEXTS = ["The dog sees the cat.", "", "Now we <b>wait</b>.", "He has 12 shirts."]
SHORT = DecodeSettings(beam=2, max_tokens=6)
TOKEN = "a-token-of-enough-length"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    tiny.folder(decode=SHORT).save(path := tmp_path_factory.mktemp("served") / "model")
    return path


@pytest.fixture(scope="module")
def served(folder):
    with serving(folder) as running:
        yield running


def alike(predictions):
    """What the server is to answer. Another batch may round a confidence otherwise."""
    answers = [prediction.as_json() for prediction in predictions]
    return [each | {"confidence": pytest.approx(each["confidence"], abs=2e-4)} for each in answers]


@contextmanager
def held_back(served):
    """Keep the replica busy, and yield a function that queues a request and returns its future."""
    batcher, replicas = served.service.batcher, served.replicas
    replicas.batches.clear()
    replicas.may_answer.clear()

    def queue(*texts, **parameters):
        before = batcher.waiting
        answer = pool.submit(served.post, *texts, **parameters)
        wait_until(lambda: batcher.waiting > before, 10, 0.002)
        return answer

    with ThreadPoolExecutor(10) as pool:
        pool.submit(served.post, "First.")
        wait_until(lambda: replicas.batches, 10, 0.002)
        try:
            yield queue
        finally:
            replicas.may_answer.set()


@pytest.mark.parametrize(
    "options", [{}, {"beam": 1}, {"glossary": {"dog": "Kind"}}, {"to": "de", "source": "en"}]
)
def test_an_answer_has_the_version_and_what_python_gives_with_details(served, folder, options):
    expected = attnflow.load(folder).translate(TEXTS, details=True, **options)
    answer = served.post(*TEXTS, **options).json()
    assert answer == {"version": str(folder), "translations": alike(expected)}
    assert any(each["problems"] for each in answer["translations"])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"", "not valid JSON"),
        (b"\xff\xfe{", "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (b" " * 8_000_000, "more than the limit of 7,216,000 bytes"),
        (["a"], "no list of texts"),
        ({"texts": []}, "no list of texts"),
        ({"texts": "a"}, "no list of texts"),
        ({"texts": ["a", None]}, "Text 2 is not a string"),
        ({"texts": ["\ud800"]}, "surrogates"),
        ({"texts": ["a"] * 1001}, "the limit is 1,000 (ATTNFLOW_MAX_TEXTS)"),
        ({"texts": ["a" * 10_001]}, "the limit is 10,000"),
        ({"texts": ["a" * 9000] * 30}, "the limit is 200,000"),
        ({"texts": ["a", "a" + "\u0301" * 300]}, "text 2: it has over 200 combining marks"),
        ({"texts": ["a"], "beams": 2}, "'beams' is not a parameter. The parameters are to, source"),
        ({"texts": ["a"], "\ud800": 2}, "is not a parameter"),
        ({"texts": ["a"], "beam": 0}, "beam must be at least 1"),
        ({"texts": ["a"], "beam": 17}, "the limit is 16"),
        ({"texts": ["a"], "beam": "wide"}, "beam must be a whole number"),
        ({"texts": ["a"], "beam": True}, "beam must be a whole number"),
        ({"texts": ["a"], "stop_early": "no"}, "stop_early must be true or false"),
        ({"texts": ["a"], "temperature": float("nan")}, "temperature must be finite"),
        ({"texts": ["a"], "seed": 10**30}, "seed must be finite"),
        ({"texts": ["a"], "penalty_form": ["mine"]}, "one of gnmt, fairseq"),
        ({"texts": ["a"], "glossary": "terms.tsv"}, "a term, a tab and"),
        ({"texts": ["a"], "glossary": {"a": {"b": "c"}}}, "translation of 'a' is not a string"),
        ({"texts": ["a"], "glossary": {"a": "b " * 4000}}, "the limit is 400"),
        ({"texts": ["a " * 4000] * 20, "glossary": {"a": "b" * 15}}, "glossary's translations"),
        ({"texts": ["a"], "to": "fr"}, "and not to fr"),
        ({"texts": ["a"], "to": 1}, "to is not a string"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_told_why(served, body, message):
    content = body if isinstance(body, bytes) else json.dumps(body)
    answer = served.client.post("/translate", content=content)
    assert answer.status_code == 400 and message in answer.json()["error"], answer.text[:500]


def test_waiting_clients_share_a_batch_and_a_bad_one_harms_no_other(served, folder):
    asked = [(TEXTS[:2], {}), (["a" + "\u0301" * 300], {}), (TEXTS[2:], {"beam": 1}), (TEXTS, {})]
    with held_back(served) as queue:
        answers = [queue(*texts, **options) for texts, options in asked]
    assert served.replicas.batches == [[["First."]], [texts for texts, _ in asked]]
    assert answers.pop(1).result().json()["error"].startswith("text 1: it has over 200")
    model = attnflow.load(folder)
    for answer, (texts, options) in zip(answers, asked[:1] + asked[2:], strict=True):
        expected = model.translate(texts, details=True, **options)
        assert answer.result().json()["translations"] == alike(expected)


def test_a_full_queue_answers_503_and_a_client_that_hangs_up_leaves_it(folder, monkeypatch):
    monkeypatch.setenv("ATTNFLOW_MAX_WAITING_REQUESTS", "2")
    with serving(folder) as served:
        with held_back(served) as queue:
            patient = queue("Second.")
            body = b'{"texts": ["Gone."]}'
            head = f"POST /translate HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
            with socket.create_connection(("127.0.0.1", served.client.base_url.port)) as hasty:
                hasty.sendall(head.encode() + b"\r\n\r\n" + body)
                wait_until(lambda: served.service.batcher.waiting == 2, 10, 0.002)
                refused = served.post("Too many.")
                assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
                assert served.client.get("/health").status_code == 200
            wait_until(lambda: served.service.batcher.waiting == 1, 10, 0.002)
        assert patient.result().status_code == 200
        assert served.replicas.batches == [[["First."]], [["Second."]]]


def test_a_replica_that_dies_costs_a_503_and_its_successor_loads_the_model(served, monkeypatch):
    before = served.post(TEXTS[0]).json()
    served.replicas.dies_in = "answer"
    assert served.post(TEXTS[0]).status_code == 503
    assert served.post(TEXTS[0]).json() == before
    monkeypatch.setattr(served.replicas, "is_running", False)
    assert served.client.get("/health").status_code == 503


def test_the_metrics_count_requests_texts_and_problems(folder):
    with serving(folder) as served:
        answers = served.post(*TEXTS).json()["translations"]
        served.post()
        families = text_string_to_metric_families(served.client.get("/metrics").text)
    figures = {
        (sample.name, *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }
    stopped = sum("length" in [each["kind"] for each in answer["problems"]] for answer in answers)
    assert (
        figures["attnflow_requests_total", "200"] == figures["attnflow_requests_total", "400"] == 1
    )
    assert figures["attnflow_batch_texts_sum",] == figures["attnflow_confidence_count",] == 4
    assert figures["attnflow_problems_total", "length"] == stopped > 0
    assert figures["attnflow_model_info", str(folder)] == 1


def test_without_a_token_web_pages_are_refused(served):
    for headers in ({"Origin": "http://localhost:1"}, {"Host": "rebound.example"}):
        answer = served.client.post("/translate", json={"texts": ["a"]}, headers=headers)
        assert answer.status_code == 403


def test_without_a_token_another_user_is_refused_on_each_new_connection(folder, monkeypatch):
    with serving(folder) as served:
        served.client.headers["Connection"] = "close"
        assert served.post("a").status_code == 200
        monkeypatch.setattr(peers, "_user_on_linux", lambda *_: os.geteuid() + 7)
        assert served.post("a").status_code == served.client.get("/metrics").status_code == 403
        assert served.client.get("/health").json() == {"status": "ok"}


def test_with_a_token_only_health_is_open(folder, monkeypatch):
    monkeypatch.setenv(access.TOKEN, TOKEN)
    with serving(folder) as served:
        for header in (b"", b"Bearer", b"Bearer \xe9", TOKEN.encode(), f"Bearer {TOKEN}x".encode()):
            served.client.headers = [(b"Authorization", header)]
            assert served.post("a").status_code == served.client.get("/metrics").status_code == 401
        assert served.client.get("/health").json() == {"status": "ok"}
        served.client.headers = {"Authorization": f"Bearer {TOKEN}", "Host": "mt.example"}
        assert served.post("a").status_code == served.client.get("/metrics").status_code == 200
        assert served.client.get("/health").json()["version"] == str(folder)


@pytest.mark.parametrize(
    ("words", "variables", "message"),
    [
        (["--host", "0.0.0.0"], {}, "needs a token"),
        (["--host", "somewhere"], {}, "must be an IP address"),
        (["--port", "70000"], {}, "at most 65535"),
        ([], {access.TOKEN: "short"}, "at least 16 characters"),
        ([], {"ATTNFLOW_MAX_TEXTS": "many"}, "ATTNFLOW_MAX_TEXTS must be a whole number"),
        (["--task", "classify"], {}, "is a translation model"),
    ],
)
def test_the_command_refuses_before_ray_starts(
    command, folder, monkeypatch, words, variables, message
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert message in command("serve", folder, "--port", 0, *words, status=2).err


def test_the_command_refuses_a_port_that_is_taken(command, folder, served):
    error = command("serve", folder, "--port", served.client.base_url.port, status=2).err
    assert "already in use" in error


@pytest.mark.parametrize("name", [name for name in tasks.TASKS if name != "translate"])
def test_every_task_is_served_at_its_own_command(name, tmp_path):
    task = tasks.TASKS[name]
    network = tasks.network(task)
    ModelFolder(
        backend=NativeBackend(network.settings.portable(), b""),
        weights=tiny.on_disk(network.state_dict()),
        vocabulary=tiny.vocabulary(),
        source="en",
        target="en",
        task=task,
        decode=SHORT,
    ).save(tmp_path / "model")
    texts = ["The <mask> waits.", "Now <mask>."]
    expected = attnflow.load(tmp_path / "model").predict(texts, details=True)
    with serving(tmp_path / "model") as served:
        for route in (f"/{task.command}", "/translate"):
            assert served.post(*texts, route=route).json()["translations"] == alike(expected)
        other = "/fill" if task.command == "classify" else "/classify"
        assert task.command in served.post("a", route=other).json()["error"]
        assert "for translation" in served.post("a", glossary={"a": "b"}).json()["error"]


def share_and_remove(files):
    """As for a replica on another node, which cannot see the model's folder."""
    contents = {file.name: file.read_bytes() for file in files}
    shutil.rmtree(files[0].parent)
    return lambda folder: [(folder / name).write_bytes(contents[name]) for name in contents]


def test_an_export_is_served_by_a_replica_that_has_only_copies_of_its_files(tmp_path):
    pytest.importorskip("ctranslate2")
    export(tiny.folder(), Export("ctranslate2", "fp32"), path := tmp_path / "fast")
    expected = attnflow.load(path).translate(TEXTS[:1], details=True, beam=1)
    with serving(path, share_and_remove) as served:
        assert served.post(TEXTS[0], beam=1).json()["translations"] == alike(expected)
        assert "cannot sample" in served.post("a", temperature=1).json()["error"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["t5", "nllb"])
def test_a_public_checkpoint_is_served_from_copies_of_its_files(tmp_path, kind):
    import pretrained

    pretrained.make(kind, path := tmp_path / kind)
    model = attnflow.load(path, source="en", target="de")
    expected = model.using(replace(model.decode, max_tokens=4)).translate(TEXTS[:1], details=True)
    source = ModelSource(str(path), Home(tmp_path / "home"), Use(None, "en", "de"))
    with serving(source, share_and_remove) as served:
        answer = served.post(TEXTS[0], max_tokens=4, source="en", to="de").json()
    assert answer == {"version": str(path), "translations": alike(expected)}
