import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from s3_server import s3_server

from attnflow import InputError
from attnflow.infra.processes import Process, end
from attnflow.infra.storage import artifact as artifacts
from attnflow.infra.storage.artifact import CacheEntry, Damaged
from attnflow.infra.storage.folder import Folder
from attnflow.infra.storage.lease import EXPIRY_SECONDS, lease


@pytest.fixture
def slot(tmp_path):
    return CacheEntry(Folder.at(tmp_path / "stage" / "key"))


def publish(slot, content=b"content"):
    with slot.writer() as writer:
        writer.write("shards/0", content)
        return writer.publish({"size": 1})


def test_nothing_exists_until_it_is_published(slot):
    with slot.writer() as writer:
        writer.write("file", b"content")
        assert slot.find() is None
        writer.publish({})
    assert slot.find().read("file") == b"content"


def test_a_failed_attempt_leaves_the_earlier_artifact_and_no_files(slot):
    first = publish(slot)
    with pytest.raises(OSError), slot.writer() as writer:
        writer.write("shards/0", b"other")
        raise OSError
    assert slot.find() == first
    assert slot.folder.children() == sorted([first.folder.name, "manifest.json"])


def test_two_attempts_at_once_do_not_mix(slot):
    first, second = publish(slot, b"first"), publish(slot, b"second")
    assert (first.read("shards/0"), slot.find()) == (b"first", second)


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("content", [None, b"cont", b"CONTENT"])
def test_a_deleted_cut_or_changed_file_is_noticed(slot, content, large, monkeypatch):
    if large:
        monkeypatch.setattr(artifacts, "ALWAYS_HASHED_BYTES", 0)
    path = Path(publish(slot).folder.path, "shards/0")
    time.sleep(0.02)
    path.write_bytes(content) if content else path.unlink()
    assert slot.find() is None


def test_silent_decay_is_caught_on_reading_and_withdraws_the_artifact(slot, monkeypatch):
    monkeypatch.setattr(artifacts, "ALWAYS_HASHED_BYTES", 0)
    path = Path(publish(slot).folder.path, "shards/0")
    path.write_bytes(b"CONTENT")
    os.utime(path, (0, 0))
    with pytest.raises(Damaged, match="shards/0"):
        slot.find().read("shards/0")
    assert slot.find() is None


@pytest.mark.parametrize("manifest", [b"", b'{"format": 1', b"[]", b"\xff\xfe\x00"])
def test_a_damaged_manifest_counts_as_none(slot, manifest):
    slot.folder.write("manifest.json", manifest)
    assert slot.find() is None


def test_a_manifest_of_a_newer_format_is_refused_and_not_overwritten(slot):
    slot.folder.write("manifest.json", b'{"format": 2}')
    with pytest.raises(InputError, match="Upgrade attnflow"):
        slot.find()


def test_a_lease_has_one_holder_at_a_time(slot):
    events = []

    def hold(_):
        with lease(slot.folder, lambda holder: None):
            events.append("in")
            time.sleep(0.05)
            events.append("out")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(hold, range(4)))
    assert events == ["in", "out"] * 4


def refuse(holder):
    raise TimeoutError(holder.host)


def test_a_lease_is_respected_while_its_holder_lives_and_no_longer(slot):
    sleeper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
    slot.folder.write("claim", json.dumps(Process.of(sleeper.pid)).encode())
    with pytest.raises(TimeoutError), lease(slot.folder, refuse):
        pass
    end([Process.of(sleeper.pid)])
    with lease(slot.folder, refuse):
        assert "claim" not in slot.folder.children()
    sleeper.wait()


def test_a_lease_from_another_machine_holds_until_it_expires(slot):
    slot.folder.write("claim", json.dumps(["elsewhere", 1, 0]).encode())
    with pytest.raises(TimeoutError, match="elsewhere"), lease(slot.folder, refuse):
        pass
    os.utime(Path(slot.folder.path, "claim"), (0, time.time() - EXPIRY_SECONDS - 1))
    with lease(slot.folder, refuse):
        assert "claim" not in slot.folder.children()


def test_a_process_whose_id_was_reused_is_left_alone():
    sleeper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
    end([Process.of(sleeper.pid)._replace(started=1.0)])
    assert sleeper.poll() is None
    sleeper.kill()
    sleeper.wait()


def test_an_object_that_is_replaced_while_it_is_read_comes_whole(tmp_path, monkeypatch):
    with s3_server(tmp_path) as s3:
        folder, opened = Folder(s3.filesystem, s3.bucket), Folder.open
        folder.write("status", b"the old content")

        def open_and_replace(self, name):
            file = opened(self, name)
            self.write(name, new)
            return file

        monkeypatch.setattr(Folder, "open", open_and_replace)
        for new in (b"short", b"longer than it was before"):
            assert folder.read("status") == new
