import gzip
import hashlib
import logging
import random
import subprocess
import sys
import time
import traceback
from itertools import repeat

import pytest
from file_server import Cut, Reply, Stall, redirect

from attnflow import InputError
from attnflow.data.sources import fetch, retries, verify, version_of

BODY = random.Random(0).randbytes(200_000)
OTHER = BODY[::-1]
HALF = len(BODY) // 2
SHA256 = hashlib.sha256(BODY).hexdigest()
MONDAY = {"Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}
TUESDAY = {"Last-Modified": "Tue, 02 Jan 2024 00:00:00 GMT"}


def ranges(server):
    return [request.headers["Range"] for request in server.requests]


def fail_halfway(server, target, body=BODY, **options):
    address = server.add("a", body, faults=[Cut(HALF), *[Reply(503)] * 20], **options)
    with pytest.raises(ConnectionError):
        fetch(address, target)
    server.requests.clear()


@pytest.mark.parametrize("body", [BODY, b""], ids=["some bytes", "none"])
def test_a_download_leaves_the_file_and_nothing_else(server, target, body):
    fetch(server.add("a", body), target, hashlib.sha256(body).hexdigest())
    assert target.read_bytes() == body
    assert list(target.parent.iterdir()) == [target]


def test_progress_rises_through_a_cut_and_the_target_appears_only_at_the_end(server, target):
    seen = []

    def progress(held, size):
        assert size == len(BODY) and not target.exists()
        seen.append(held)

    fetch(server.add("a", BODY, faults=[Cut(HALF)]), target, progress=progress)
    assert seen == sorted(seen) and seen[-1] == len(BODY)


@pytest.mark.parametrize("fault", [Cut, Stall])
@pytest.mark.parametrize("headers", [None, MONDAY], ids=["etag", "date"])
def test_a_broken_transfer_carries_on_where_it_stopped(server, target, monkeypatch, fault, headers):
    monkeypatch.setattr(retries, "STALL_SECONDS", 0.5)
    fetch(server.add("a", BODY, faults=[fault(HALF)], headers=headers), target)
    assert target.read_bytes() == BODY
    assert ranges(server) == [None, f"bytes={HALF}-"]


def test_any_number_of_cuts_is_survived_while_each_attempt_gains_ground(server, target):
    fetch(server.add("a", BODY, faults=repeat(Cut(len(BODY) // 10))), target)
    assert target.read_bytes() == BODY


def test_an_interrupted_download_is_not_taken_for_a_whole_one(server, target):
    address = server.add("a", BODY, faults=repeat(Cut(HALF)), ranges=False)
    with pytest.raises(ConnectionError, match=f"{address}.*was cut.*data.mirror"):
        fetch(address, target, SHA256)
    assert not target.exists()

    fetch(server.add("a", BODY, ranges=False), target, SHA256)
    assert target.read_bytes() == BODY


def test_a_later_process_resumes_what_a_killed_one_left(server, target):
    address = server.add("a", BODY, faults=[Stall(HALF)])
    code = (
        "import os, pathlib, sys; from attnflow.data.sources import fetch; "
        "fetch(sys.argv[1], pathlib.Path(sys.argv[2]), "
        f"progress=lambda held, size: held == {HALF} and os._exit(9))"
    )
    assert subprocess.run([sys.executable, "-c", code, address, target]).returncode == 9
    assert not target.exists()
    fetch(address, target)
    assert target.read_bytes() == BODY
    assert len(server.requests) == 2 and ranges(server)[1] is not None


def test_a_download_stopped_after_its_last_byte_is_not_repeated(server, target):
    def interrupt(held, size):
        if held == size:
            raise KeyboardInterrupt

    address = server.add("a", BODY)
    with pytest.raises(KeyboardInterrupt):
        fetch(address, target, progress=interrupt)
    fetch(address, target)
    assert target.read_bytes() == BODY
    assert ranges(server) == [None, f"bytes={len(BODY) - 1}-"]


@pytest.mark.parametrize("body", [OTHER, OTHER[:100]], ids=["same size", "shorter"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {}),
        ({}, {"if_range": False}),
        ({"headers": MONDAY}, {"headers": TUESDAY}),
        ({"headers": {}}, {"headers": {}}),
        ({"headers": {"ETag": 'W/"1"'}}, {"headers": {"ETag": 'W/"1"'}}),
    ],
    ids=["etag", "If-Range ignored", "date", "no validator", "weak etag"],
)
def test_two_versions_of_a_file_are_never_joined(server, target, body, before, after):
    fail_halfway(server, target, **before)
    fetch(server.add("a", body, **after), target)
    assert target.read_bytes() == body


def test_the_start_of_another_address_is_not_continued(server, target):
    fail_halfway(server, target, headers=MONDAY)
    fetch(server.add("b", OTHER, headers=MONDAY), target)
    assert target.read_bytes() == OTHER


def test_a_damaged_start_is_mended_by_a_clean_download(server, target):
    fail_halfway(server, target, OTHER, headers=MONDAY)
    fetch(server.add("a", BODY, headers=MONDAY), target, SHA256)
    assert target.read_bytes() == BODY
    assert ranges(server) == [f"bytes={HALF}-", None]


def test_a_lasting_wrong_checksum_is_refused_and_nothing_is_kept(server, target):
    with pytest.raises(InputError, match=f"not {SHA256}"):
        fetch(server.add("a", OTHER), target, SHA256)
    assert len(server.requests) == 2
    assert not list(target.parent.iterdir())


@pytest.mark.parametrize("wait", [{"Retry-After": "2"}, {"RateLimit": '"api";r=0;t=2'}])
def test_a_busy_server_is_tried_again_and_no_sooner_than_it_asks(server, target, wait):
    faults = [Reply(500), Reply(429, wait), Reply(503, {"Retry-After": "soon"})]
    start = time.monotonic()
    fetch(server.add("a", BODY, faults=faults), target, SHA256)
    assert time.monotonic() - start >= 2


@pytest.mark.parametrize("wait", ["86400", "Fri, 01 Jan 2100 00:00:00 GMT"])
def test_waits_and_attempts_are_bounded(server, target, monkeypatch, wait):
    monkeypatch.setattr(retries, "LONGEST_WAIT_SECONDS", 0.01)
    address = server.add("a", BODY, faults=repeat(Reply(429, {"Retry-After": wait})))
    with pytest.raises(ConnectionError, match="429 Too Many Requests"):
        fetch(address, target)
    assert len(server.requests) == retries.ATTEMPTS


@pytest.mark.parametrize("status", [401, 403, 404, 410])
def test_a_refusal_is_final(server, target, status):
    address = server.add("a", BODY, faults=[Reply(status)])
    with pytest.raises(InputError, match=f"{address}: the server answered {status}"):
        fetch(address, target)
    assert len(server.requests) == 1


def test_an_unreachable_server_is_given_up_sooner(dead_url, target, monkeypatch):
    monkeypatch.setattr(retries, "ATTEMPTS", 1000)
    monkeypatch.setattr(retries, "UNREACHABLE_SECONDS", 0.1)
    with pytest.raises(ConnectionError, match=f"{dead_url}/a: no connection.*data.mirror"):
        fetch(f"{dead_url}/a", target)


def test_a_download_resumes_through_a_redirect(server, target):
    moved = server.add("b", BODY, faults=[Cut(HALF)])
    fetch(server.route("a", lambda _: redirect(moved)), target, SHA256)
    assert ranges(server)[-1] == f"bytes={HALF}-"


def test_a_redirect_loop_is_refused(server, target):
    with pytest.raises(InputError, match="redirects without end"):
        fetch(server.route("a", lambda _: redirect("/a")), target)


@pytest.mark.parametrize("address", ["http://", "http://127.0.0.1:port/a", "opus://Books", "a.txt"])
def test_what_is_no_address_of_a_file_is_refused(address, target):
    with pytest.raises(InputError):
        fetch(address, target)


@pytest.mark.parametrize("name", ["a.gz", "a.txt"])
def test_a_file_is_stored_as_its_name_says_whatever_the_content_encoding(server, target, name):
    packed = gzip.compress(BODY)
    fetch(server.add(name, packed, headers={"Content-Encoding": "gzip"}), target)
    assert target.read_bytes() == (packed if name == "a.gz" else BODY)


@pytest.mark.parametrize("fault", [Reply(403), Reply(503), Cut(5), Reply(200, body=OTHER)])
def test_secrets_reach_the_server_but_no_message_log_or_file(server, target, caplog, fault):
    caplog.set_level(logging.INFO)
    address = server.add("a", BODY, faults=repeat(fault), ranges=False)
    address = address.replace("://", "://me:hush@") + "?signature=hush"
    with pytest.raises((InputError, ConnectionError)) as failure:
        fetch(address, target, SHA256)
    assert server.requests[0].query == {"signature": "hush"}
    assert server.requests[0].headers["Authorization"]
    assert "hush" not in "".join(traceback.format_exception(failure.value)) + caplog.text
    assert not any(b"hush" in path.read_bytes() for path in target.parent.iterdir())


@pytest.mark.parametrize(
    ("before", "after", "body"),
    [(None, None, OTHER), (MONDAY, TUESDAY, OTHER), (MONDAY, MONDAY, BODY[1:])],
    ids=["etag", "date", "size"],
)
def test_the_version_changes_with_the_file_and_only_then(server, before, after, body):
    address = server.add("a", BODY, headers=before)
    first = version_of(address)
    assert first == version_of(address)
    assert first != version_of(server.add("a", body, headers=after))


def test_the_version_needs_neither_head_nor_the_body(server):
    assert version_of(server.add("a", BODY, faults=[Reply(502), Stall(0)]))


def test_a_server_that_tells_nothing_gives_no_version(server):
    assert version_of(server.add("a", BODY, headers={})) is None


@pytest.mark.parametrize(
    "checksum", [SHA256, SHA256.upper(), f"sha256:{SHA256}", f"md5:{hashlib.md5(BODY).hexdigest()}"]
)
def test_verify_passes_the_right_file_only(tmp_path, checksum):
    (tmp_path / "right").write_bytes(BODY)
    (tmp_path / "wrong").write_bytes(OTHER)
    verify(tmp_path / "right", checksum)
    with pytest.raises(InputError, match=r"wrong: its \w+ checksum"):
        verify(tmp_path / "wrong", checksum)


@pytest.mark.parametrize("checksum", [SHA256[1:], f"crc:{SHA256}", "z" * 64])
def test_a_mistyped_checksum_is_refused_before_any_download(server, target, checksum):
    with pytest.raises(InputError, match="is not a checksum"):
        fetch(server.add("a", BODY), target, checksum)
    assert not server.requests
