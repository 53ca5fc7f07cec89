import random

import pytest
from s3_server import s3_server

from attnflow import InputError
from attnflow.data.source import Languages, Source
from attnflow.data.sources import fetch, locate, version_of
from attnflow.data.sources.schemes import s3 as scheme

BODY = random.Random(0).randbytes(3000)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        for key in ("b.en", "b.de", "a.en", "a.de", "deep/c.en", "deep/c.de", "odd [1]?.tsv"):
            server.put(f"corpus/{key}", key.encode())
        yield server


@pytest.fixture
def s3(running, monkeypatch):
    for name, value in running.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(scheme, "CHUNK_BYTES", 1000)
    return running


def keys(pattern):
    parts = locate(Source(path=f"s3://attnflow/corpus/{pattern}"), Languages("en", "de"))
    return [[one.removeprefix("s3://attnflow/corpus/") for one in part.locations] for part in parts]


def interrupt(address, target):
    def progress(held, size):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fetch(address, target, progress=progress)


def test_keys_and_globs_are_paired_like_local_files(s3):
    assert keys("a.{lang}") == [["a.en", "a.de"]]
    assert keys("*.{lang}") == [["a.en", "a.de"], ["b.en", "b.de"]]
    assert keys("**/c.{lang}") == [["deep/c.en", "deep/c.de"]]
    assert keys("odd [1]?.tsv") == [["odd [1]?.tsv"]]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("aa.en", "Did you mean a.en"), ("gone/*.tmx", "No file matches"), ("deep/", "is a folder")],
)
def test_what_names_no_object_is_refused(s3, pattern, message):
    with pytest.raises(InputError, match=message):
        keys(pattern)


@pytest.mark.parametrize("address", ["s3://attnflow/gone", "s3://gone/a", "s3://attnflow/a//b"])
def test_a_missing_object_or_bucket_is_final(s3, target, address):
    with pytest.raises(InputError):
        fetch(address, target)
    with pytest.raises(InputError):
        locate(Source(path=address), Languages("en", "de"))


def test_a_download_resumes_and_is_not_unpacked(s3, target):
    address, seen = s3.put("resumed.gz", BODY), []
    interrupt(address, target)
    fetch(address, target, progress=lambda held, size: seen.append(held))
    assert target.read_bytes() == BODY
    assert seen == [2000, 3000]


def test_a_changed_object_has_a_new_version_and_is_fetched_afresh(s3, target):
    address = s3.put("changed", BODY)
    before = version_of(address)
    assert before == version_of(address)
    interrupt(address, target)
    s3.put("changed", BODY[1:])
    fetch(address, target)
    assert target.read_bytes() == BODY[1:]
    assert version_of(address) != before


def test_an_object_replaced_in_mid_download_is_not_mixed_with_the_old(s3, target):
    replacements = [BODY[::-1] + b"more"]

    def replace(held, size):
        if replacements:
            s3.put("replaced", replacements.pop())

    fetch(s3.put("replaced", BODY), target, progress=replace)
    assert target.read_bytes() == BODY[::-1] + b"more"


@pytest.mark.parametrize("name", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
@pytest.mark.parametrize("pattern", ["a.en", "*.en"])
def test_wrong_keys_are_final(s3, monkeypatch, name, pattern):
    monkeypatch.setenv(name, "wrong")
    with pytest.raises(InputError, match="access was denied"):
        keys(pattern)


def test_keys_in_the_address_are_refused_and_not_shown(s3, target):
    with pytest.raises(InputError, match=r"^s3://attnflow/a: keep keys out"):
        fetch("s3://me:hush/hush@attnflow/a", target)


def test_an_unreachable_endpoint_suggests_the_mirror(s3, dead_url, target, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", dead_url)
    with pytest.raises(ConnectionError, match=r"no connection.*data\.mirror"):
        fetch("s3://attnflow/corpus/a.en", target)
