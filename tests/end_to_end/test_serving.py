"""A real `mlflow models serve`, which can import neither attnflow, Ray nor Prefect."""

import json
import os
import signal
import socket
import subprocess
import sys
import sysconfig
import venv
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib.metadata import distribution
from pathlib import Path

import httpx
import pytest
import tiny
import torch
from commands import ENVIRONMENT, Workplace, wait_until
from packaging.requirements import Requirement

import attnflow.infra
from attnflow.infra.home import Home
from attnflow.model.settings import DecodeSettings
from attnflow.model.vocabulary.tokenizer import load_tokenizer

pytestmark = pytest.mark.slow
MODEL = "models:/demo@champion"


def environment_with(requirements, folder):
    """A virtual environment with links to these packages and to what they need, and no others."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    wanted, seen = list(map(Requirement, requirements)), set()
    while wanted:
        if (requirement := wanted.pop()) in seen:
            continue
        seen.add(requirement)
        found = distribution(requirement.name)
        for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
            with suppress(FileExistsError):
                (packages / top).symlink_to(found.locate_file(top))
        for each in map(Requirement, found.requires or ()):
            extras = ["", *requirement.extras]
            if not each.marker or any(each.marker.evaluate({"extra": e}) for e in extras):
                wanted.append(each)
    for script in ("mlflow", "uvicorn"):
        (folder / "bin" / script).write_text(f'#!/bin/sh\nexec python -m {script} "$@"\n')
        (folder / "bin" / script).chmod(0o755)
    assert not {"attnflow", "ray", "prefect"} & {path.name for path in packages.iterdir()}
    return folder / "bin"


def briefly_trained():
    model, encode = tiny.model(400, d_model=32, norm="pre"), load_tokenizer(tiny.pieces()).encode
    pairs = list(
        zip(*(encode(tiny.text("train", code)[:2400]) for code in ("en", "de")), strict=True)
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for start in range(0, len(pairs), 16):
        optimizer.zero_grad()
        tiny.loss(model, pairs[start : start + 16], 0.0).backward()
        optimizer.step()
    return tiny.folder(model)


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    """A user's folder, with a model registered as the `register` stage does it."""
    from attnflow.infra.tracking.client import connect, pointing_at
    from attnflow.infra.tracking.registry import Registry
    from attnflow.pipelines.serving.mlflow_model import save_pyfunc

    place = Workplace(tmp_path_factory.mktemp("serving"))
    (home := Home(place.home)).create()
    with pointing_at(home):
        registry = Registry(client := connect(home), "demo")
        run = client.create_run(client.create_experiment("demo", home.artifacts.as_uri()))
        write = partial(save_pyfunc, briefly_trained())
        registry.promote(registry.add("digest", run.info.run_id, write))
    return place


@pytest.fixture(scope="module")
def logged(place):
    (description,) = place.home.glob("mlflow-artifacts/**/MLmodel")
    return description.parent


@pytest.fixture(scope="module")
def post(place, logged):
    requirements = (logged / "requirements.txt").read_text().split()
    programs = environment_with(requirements, place.folder / "clean")
    environment = {name: value for name, value in ENVIRONMENT.items() if name != "PYTHONPATH"}
    environment |= attnflow.infra.SWITCHES | {
        "PATH": f"{programs}:{os.defpath}",
        "MLFLOW_TRACKING_URI": f"sqlite:///{place.home}/mlflow.db",
    }
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = f"mlflow models serve -m {MODEL} --env-manager local --host 127.0.0.1 --port {port}"
    server = subprocess.Popen(
        command.split(), cwd=place.folder, env=environment, start_new_session=True
    )
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False)

    def is_up():
        assert server.poll() is None
        with suppress(httpx.TransportError):
            return client.get("/ping").is_success

    def post(body):
        content = body if isinstance(body, bytes) else json.dumps(body)
        headers = {"Content-Type": "application/json"}
        return client.post("/invocations", content=content, headers=headers)

    try:
        wait_until(is_up, every=0.5)
        yield post
    finally:
        client.close()
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def test_concurrent_requests_get_what_the_command_gives(place, post):
    texts = tiny.text("test", "en")
    texts = [
        *texts[:20],
        "",
        " ".join(texts[20:23]),
        "123",
        "See https://example.com/a for {name}.",
    ]

    def command(beam):
        words = [sys.executable, "-Pm", "attnflow", "translate", MODEL, "--beam", str(beam)]
        lines = "\n".join(texts).encode()
        output = subprocess.check_output(words, input=lines, cwd=place.folder, env=ENVIRONMENT)
        return output.decode().splitlines()

    expected = {beam: command(beam) for beam in (1, 5)}
    assert expected[1] != expected[5]
    asked = [(beam, start) for start in range(0, len(texts), 3) for beam in expected]
    requests = [{"inputs": texts[at : at + 3], "params": {"beam": beam}} for beam, at in asked]
    with ThreadPoolExecutor(8) as pool:
        answers = [answer.json()["predictions"] for answer in pool.map(post, requests)]
    assert answers == [expected[beam][at : at + 3] for beam, at in asked]
    detailed = post({"inputs": texts, "params": {"beam": 1, "details": True}}).json()["predictions"]
    assert [each["text"] for each in detailed] == expected[1]
    assert detailed[20] == {"text": "", "confidence": 1.0, "problems": []}


def test_the_example_is_a_request_and_every_decoding_option_is_a_parameter(logged, post):
    from mlflow.models import Model

    model = Model.load(logged)
    answer = post((logged / "serving_input_example.json").read_bytes())
    assert len(answer.json()["predictions"]) == len(model.load_input_example(str(logged))) == 2
    assert {each.name for each in model.signature.params} == {
        *vars(DecodeSettings()),
        "to",
        "source",
        "details",
    }


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"", "valid JSON"),
        (b'{"inputs": ["cut', "valid JSON"),
        ({}, "inputs"),
        ({"inputs": []}, "0 inputs"),
        ({"dataframe_split": {"columns": ["text"], "data": []}}, "holds no text"),
        ({"inputs": [{"a": "b", "c": "d"}]}, "not a string"),
        ({"inputs": ["\ud800"]}, "surrogates"),
        ({"inputs": ["a"] * 1001}, "the limit is 1,000"),
        ({"inputs": ["a" * 10_001]}, "the limit is 10,000"),
        ({"inputs": ["a" * 9000] * 30}, "the limit is 200,000"),
        ({"inputs": ["a"], "params": {"beam": 0}}, "beam must be at least 1"),
        ({"inputs": ["a"], "params": {"beam": 4000}}, "the limit is 16"),
        ({"inputs": ["a"], "params": {"beam": "wide"}}, "beam"),
        ({"inputs": ["a"], "params": {"penalty_form": "mine"}}, "one of gnmt, fairseq"),
        ({"inputs": ["a"], "params": {"glossary": "terms.tsv"}}, "a term, a tab and"),
        ({"inputs": ["a"], "params": {"to": "fr"}}, "and not to fr"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_told_why_and_harms_no_other(post, body, message):
    answer = post(body)
    assert answer.status_code == 400 and message in answer.json()["message"], answer.text[:2000]
    assert len(answer.text) < 5000 and post({"inputs": ["The dog sleeps."]}).is_success
