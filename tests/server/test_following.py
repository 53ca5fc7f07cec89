"""A served alias that moves. It is a plain object here, and in MLflow in the slow tests."""

import gc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import pytest
import tiny
import torch
from commands import wait_until
from servers import serving

from attnflow import InputError
from attnflow.model.backends.loading import open_model
from attnflow.model.settings import DecodeSettings
from attnflow.pipelines.models.references import Found
from attnflow.pipelines.server import service
from attnflow.pipelines.server.versions import ModelSource

TEXT = "The dog sees the cat."


def version(seed):
    network = tiny.model(400)
    torch.manual_seed(seed)
    network.embedding.weight.data.normal_()
    return tiny.folder(network, decode=DecodeSettings(beam=1, max_tokens=4))


@dataclass(frozen=True)
class Alias(ModelSource):
    state: dict = field(default_factory=dict)  # its `number`, and how to `read` that

    def move(self, number, read):
        self.state["now"] = Found(f"models:/demo/{number}", str, read)

    def find(self):
        if isinstance(self.state["now"], Exception):
            raise self.state["now"]
        return self.state["now"]


@pytest.fixture
def alias(monkeypatch):
    monkeypatch.setattr(service, "POLL_SECONDS", 0.01)
    alias = Alias("models:/demo@champion", home=None)
    alias.move(1, lambda: version(1))
    return alias


def test_no_request_is_lost_as_the_alias_moves_and_the_old_version_is_freed(alias):
    folders = {number: version(number) for number in (1, 2, 3)}
    expected = {n: open_model(folders[n]).predict_with_details([TEXT])[0].text for n in folders}
    assert len(set(expected.values())) == 3
    second = folders[2].path

    def client():
        seen = []
        while 3 not in seen:
            answer = served.post(TEXT).json()
            assert answer["translations"][0]["text"] == expected[answer["version"]]
            seen.append(answer["version"])
        return seen

    with serving(alias) as served, ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(client) for _ in range(3)]
        for number in (2, 3):
            alias.move(number, lambda number=number: folders.pop(number))
            wait_until(lambda number=number: served.post(TEXT).json()["version"] == number, 30)
        assert all(each.result() == sorted(each.result()) for each in clients)
        wait_until(lambda: len(served.replicas.replica.versions) == 1, 30)
        gc.collect()
        assert not second.exists()


def altered():
    raise InputError("models:/demo/2 is not what was registered.")


def unsuited():
    return replace(version(2), weights=tiny.on_disk(tiny.model(300).state_dict()))


@pytest.mark.parametrize(
    ("read", "dies_in", "cause"),
    [
        (altered, None, "is not what was registered"),
        (unsuited, None, "could not be loaded: The model's config.json does not suit its weights"),
        (lambda: version(2), "load", "A replica died while loading it"),
    ],
)
def test_a_version_that_fails_to_load_leaves_the_old_one_serving(
    alias, monkeypatch, read, dies_in, cause
):
    with serving(alias) as served:
        before = served.post(TEXT).json()
        served.replicas.dies_in = dies_in
        reads = iter([read])
        alias.move(2, lambda: next(reads, altered)())
        wait_until(lambda: cause in served.log.getvalue(), 30, 0.01)
        assert "Still serving models:/demo/1." in served.log.getvalue()
        assert served.post(TEXT).json() == before
        assert "attnflow_failed_loads_total 0" not in served.client.get("/metrics").text
        alias.move(2, lambda: version(2))  # Its files are mended, and it is tried again.
        wait_until(lambda: served.post(TEXT).json()["version"] == 2, 60)


def test_an_outage_of_the_registry_is_told_once_and_outlasted(alias):
    with serving(alias) as served:
        alias.state["now"] = ConnectionError("MLflow does not answer")
        wait_until(served.log.getvalue, 30)
        assert served.post(TEXT).json()["version"] == 1
        alias.move(2, lambda: version(2))
        wait_until(lambda: served.post(TEXT).json()["version"] == 2, 30)
        assert served.log.getvalue().count("MLflow does not answer") == 1


def test_only_an_alias_is_followed(alias):
    found = alias.find()
    first = alias.version_of(found, found.read(), None)
    names = ["models:/demo@champion", "models:/demo/latest", "models:/demo/1", "demo"]
    assert [replace(alias, name=name).can_move(first) for name in names] == [True] * 2 + [False] * 2
