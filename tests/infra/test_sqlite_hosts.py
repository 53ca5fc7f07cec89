"""Two hosts never use one SQLite file. The other host is a process that goes by another name."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from attnflow import RunError
from attnflow.infra.home import Home
from attnflow.infra.processes import Process
from attnflow.infra.servers.prefect_server import PrefectServer
from attnflow.infra.storage import sqlite_hosts
from attnflow.infra.storage.sqlite_hosts import one_host, sqlite_file
from attnflow.pipelines.recipe.loading import load_recipe
from attnflow.pipelines.records.record import Record

OTHER_HOST = """
import pathlib, socket, sys
from attnflow.infra.storage import sqlite_hosts

socket.gethostname = lambda: "node-2"
sqlite_hosts.RENEW_SECONDS = 0.05
with sqlite_hosts.one_host(pathlib.Path(sys.argv[1])):
    print("holding", flush=True)
    sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_hosts, "RENEW_SECONDS", 0.05)
    monkeypatch.setattr(sqlite_hosts, "PATIENCE_SECONDS", 0.1)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    home = Home(tmp_path / ".attnflow")
    home.create()
    return home


@contextmanager
def other_host(database):
    command = [sys.executable, "-Pc", OTHER_HOST, database]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"holding\n"
        yield process


def claims(home):
    return list(home.path.glob("mlflow.db-hosts/*"))


def age_claims(home):
    long_ago = time.time() - 2 * sqlite_hosts.EXPIRY_SECONDS
    for claim in claims(home):
        os.utime(claim, (long_ago, long_ago))


def test_commands_are_refused_while_another_host_uses_mlflows_database(home, command):
    with other_host(home.database):
        for words in (["run", "demo"], ["translate", "models:/demo@champion"]):
            assert "in use on the host node-2" in command(*words, status=1).err
    assert not home.database.exists() and not home.runs.exists()
    assert not claims(home)
    with one_host(home.database), one_host(home.database):
        assert len(claims(home)) == 2


def test_no_prefect_server_starts_while_another_host_has_one(home):
    server = PrefectServer(home)
    with other_host(server.database), pytest.raises(RunError, match="node-2"), server.use(None):
        pass
    assert not server.log.exists()


def test_a_host_that_stood_still_loses_the_database_and_ends_when_it_wakes(home):
    with other_host(home.database) as other:
        other.send_signal(signal.SIGSTOP)
        os.waitpid(other.pid, os.WUNTRACED)
        age_claims(home)
        with one_host(home.database):
            other.send_signal(signal.SIGCONT)
            assert other.wait(60) == -signal.SIGKILL
            assert len(claims(home)) == 1


def test_a_crashed_host_is_waited_for_until_its_claim_expires(home, monkeypatch, caplog):
    monkeypatch.setattr(sqlite_hosts, "EXPIRY_SECONDS", 1)
    with other_host(home.database) as other:
        other.kill()
    (claim,) = claims(home)
    last_renewed = claim.stat().st_mtime
    with one_host(home.database):
        (mine,) = claims(home)
        assert mine != claim and mine.stat().st_mtime > last_renewed + 1


def test_a_command_on_another_host_leaves_the_list_of_a_servers_users_alone(home, command):
    (folder := home.path / "prefect").mkdir()
    elsewhere = ["node-2", 1, 1.0, "another kernel"]
    state = json.dumps({"server": elsewhere, "port": 20000, "users": [elsewhere]})
    (folder / "server.json").write_text(state)
    PrefectServer(home).release()
    assert (folder / "server.json").read_text() == state


def test_status_works_while_another_host_keeps_a_killed_run_from_being_settled(home, command):
    gone = Process.current()._replace(started=-100.0)
    record = Record.new(home, load_recipe("demo"), owner=gone, flow_run_id="its-flow-run")
    record.save()
    with other_host(PrefectServer(home).database):
        (run,) = json.loads(command("status", "--json").out)["runs"]
    assert run["state"] == "crashed" and not Record.load(record.folder).settled


def test_an_address_names_its_file_only_if_it_is_sqlites(tmp_path):
    home = Home(tmp_path / "a b%20c?")
    assert sqlite_file(home.database_uri) == home.database
    assert sqlite_file("sqlite+aiosqlite:////a/b.db?timeout=5").as_posix() == "/a/b.db"
    assert sqlite_file("postgresql:///mlflow") is None
    assert sqlite_file("http://127.0.0.1:5000") is None
