"""The queue for one machine's GPUs. It knows them only by their UUIDs, so it needs no card."""

import getpass
import os
import subprocess
import sys
import threading
import uuid
from contextlib import contextmanager

import pytest

from attnflow import Stopped
from attnflow.infra.cluster import local_queue
from attnflow.infra.cluster.local_queue import claim_gpus

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has GPUs for attnflow")

# With root's rights it becomes another user first.
HOLDER = """
import os, sys
from attnflow.infra.cluster.local_queue import claim_gpus
if os.getuid() == 0:
    os.setuid(65534)
claim = claim_gpus(sys.argv[1:], 1, 1, 0, print)
print("served", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def gpus(monkeypatch):
    monkeypatch.setattr(local_queue, "POLL_SECONDS", 0.01)
    return [str(uuid.uuid4()) for _ in range(3)]


def give_up(why):
    raise Stopped(why)


def why_waiting(gpus, least, arrival):
    with pytest.raises(Stopped) as stop:
        claim_gpus(gpus, least, least, arrival, give_up)
    return str(stop.value)


@contextmanager
def in_line(gpus, least, arrival):
    """A run that waits throughout the block, and is then stopped."""
    is_waiting, is_over = threading.Event(), threading.Event()

    def waiting(why):
        is_waiting.set()
        is_over.wait()
        give_up(why)

    def run():
        with pytest.raises(Stopped):
            claim_gpus(gpus, least, least, arrival, waiting)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    assert is_waiting.wait(30)
    yield
    is_over.set()
    thread.join()


def test_runs_that_fit_get_different_gpus_and_the_next_is_told_who_has_them(gpus):
    with claim_gpus(gpus, 1, 1, 1, give_up) as one, claim_gpus(gpus, 1, 8, 2, give_up) as rest:
        assert (one.gpus, rest.gpus) == (gpus[:1], gpus[1:])
        assert why_waiting(gpus, 1, 3) == (
            "Number 1 in the queue for 1 of this machine's 3 GPU. "
            f"In use by {getpass.getuser()}'s process {os.getpid()}."
        )
    with claim_gpus(gpus, 3, 3, 4, give_up) as every:
        assert every.gpus == gpus


def test_a_run_waits_only_for_the_gpus_that_it_can_see(gpus):
    with claim_gpus(gpus[1:2], 1, 1, 1, give_up), in_line(gpus[1:2], 1, 2):
        assert "In use by" in why_waiting([gpus[2], gpus[1]], 2, 3)
        with claim_gpus([gpus[2], gpus[0]], 2, 2, 4, give_up) as others:
            assert others.gpus == [gpus[2], gpus[0]]


def test_a_small_run_does_not_overtake_a_large_one_until_that_is_stopped(gpus):
    with claim_gpus(gpus, 1, 1, 1, give_up):
        with in_line(gpus, 3, 10):
            assert why_waiting(gpus, 1, 20).startswith("Number 2 in the queue")
            with claim_gpus(gpus, 2, 2, 5, give_up) as earlier:  # so the large one holds none
                assert earlier.gpus == gpus[1:]
        with claim_gpus(gpus, 1, 1, 20, give_up) as small:
            assert small.gpus == gpus[1:2]


def test_the_gpus_of_another_users_run_are_free_once_it_is_killed(gpus):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-P", "-c", HOLDER, gpus[0]], **pipes) as holder:
        assert holder.stdout.readline() == b"served\n"
        reasons = []

        def waiting(why):
            reasons.append(why)
            holder.kill()

        with claim_gpus(gpus, 3, 3, 1, waiting) as claim:
            assert claim.gpus == gpus and f"process {holder.pid}." in reasons[0]
