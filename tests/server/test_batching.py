"""How the queue makes batches, and how replicas are spread over a cluster."""

import asyncio

import pytest

from attnflow import InputError
from attnflow.infra.cluster.replicas import Placement
from attnflow.pipelines.server import batching
from attnflow.pipelines.server.replica import Request


def batch_sizes(clients, replicas=1, text="a", rounds=5):
    """Each client asks again when it has its answer, after as many turns as it has a number."""
    sizes = []

    async def answer(requests):
        sizes.append(len(requests))
        await asyncio.sleep(0.002)
        return [request.parameters for request in requests]

    async def client(batcher, number):
        for round in range(rounds):
            for _ in range(5 * number):
                await asyncio.sleep(0)
            own = {"client": number, "round": round}
            assert await batcher.submit(Request([text], own)) == own

    async def main():
        batcher = batching.Batcher(answer, replicas, most_waiting=100)
        running = asyncio.create_task(batcher.run())
        await asyncio.gather(*(client(batcher, number) for number in range(clients)))
        running.cancel()

    asyncio.run(main())
    return sizes


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(batching, "PATIENCE", 1000)
    monkeypatch.setattr(batching, "LONGEST_WAIT", 0.2)


@pytest.mark.parametrize(("replicas", "size"), [(1, 8), (2, 4)])
def test_clients_that_come_back_one_by_one_are_answered_together(patient, replicas, size):
    sizes = batch_sizes(8, replicas)
    assert sum(sizes) == 40 and sizes.count(size) >= 3 * replicas


def test_a_lone_client_does_not_wait_for_others(monkeypatch):
    monkeypatch.setattr(batching, "PATIENCE", 1e9)
    monkeypatch.setattr(batching, "LONGEST_WAIT", 1e9)  # It would never end if it did.
    assert batch_sizes(1) == [1] * 5


@pytest.mark.parametrize(("characters", "most"), [(6000, 3), (30_000, 1)])
def test_a_batch_holds_only_so_much_text_but_at_least_one_request(characters, most):
    assert max(batch_sizes(8, text="a" * characters, rounds=2)) == most


@pytest.mark.parametrize(
    ("nodes", "count", "is_local", "expected"),
    [
        ([{"CPU": 32}], None, True, (1, 32, 32, 0)),
        ([{"CPU": 2}], 3, True, (3, 1, 0.66, 0)),
        ([{}, {"CPU": 4}, {"CPU": 64}], None, False, (2, 4, 4, 0)),
        ([{"CPU": 64}, {"CPU": 64}], 4, False, (4, 8, 8, 0)),
        ([{"CPU": 2}, {"CPU": 16, "GPU": 4}], None, False, (4, 4, 0, 1)),
        ([{"CPU": 16, "GPU": 2}], 3, True, (3, 5, 0, 0.5)),
    ],
)
def test_replicas_take_the_gpus_or_else_share_the_cpus(nodes, count, is_local, expected):
    assert Placement.on(nodes, count, is_local) == Placement(*expected, is_local)


def test_a_cluster_with_only_a_head_is_refused():
    with pytest.raises(InputError, match="no node with a CPU or a GPU"):
        Placement.on([{}], None, is_local=False)
