import gzip
import io
import random
import tarfile
import tracemalloc
import zipfile

import pytest

from attnflow import InputError
from attnflow.data.readers import InputFile, read_pairs, unpack
from attnflow.data.source import Languages, ReadOptions

PAIR = [("cat", "Katze", 1)]


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def test_the_sides_of_an_opus_zip_are_found(read):
    members = {"README": "", "LICENSE": "", "B.de-en.xml": "", "__MACOSX/._B.de-en.de": ""}
    members |= {"B.de-en.de": "Katze", "B.de-en.en": "cat"}
    assert read({"https://example.org/de-en.txt.zip?x=1": zipped(members)}) == PAIR


def test_the_table_in_an_anki_zip_is_found(read):
    assert read({"deu-eng.zip": zipped({"_about.txt": "", "deu.txt": "cat\tKatze"})}) == PAIR


@pytest.mark.parametrize("member", ["t/giga.{lang}.gz", "giga.{lang}.gz", ("*a.en.gz", "*a.de.*")])
def test_compressed_members_are_picked_by_name_or_glob(read, member):
    texts = {"t/other.en": b"no", "t/giga.de.gz": b"Katze", "t/giga.en.gz": b"cat"}
    archive = tarred({name: gzip.compress(text) for name, text in texts.items()})
    assert read({"a.tar": archive}, member=member) == PAIR


def test_a_glob_pairs_members_by_their_names(read):
    members = {"b.en": "dog", "a.de": "Katze", "a.en": "cat", "b.de": "Hund"}
    assert read({"a.zip": zipped(members)}, member="*.{lang}") == [*PAIR, ("dog", "Hund", 1)]
    members["c.de"] = members.pop("b.de")
    with pytest.raises(InputError, match="do not pair up"):
        read({"a.zip": zipped(members)}, member="*.{lang}")


@pytest.mark.parametrize("member", [None, "c.{lang}"])
def test_an_unclear_choice_lists_the_members(read, member):
    archive = zipped(dict.fromkeys(["a.en", "a.de", "b.en", "b.de"], "x"))
    with pytest.raises(InputError, match=r"a\.en, a\.de, b\.en, b\.de.*`member`"):
        read({"a.zip": archive}, member=member)


def test_two_members_of_a_tgz_stream_side_by_side(tmp_path):
    noise = random.Random(0)
    text = b"".join(noise.randbytes(500).hex().encode() + b"\n" for _ in range(6000))
    path = tmp_path / "a.tgz"
    path.write_bytes(gzip.compress(tarred({"a.en": text, "a.de": text}), 1))
    pairs = read_pairs([InputFile(path, "a.tgz")], ReadOptions(), Languages("en", "de"))
    next(pairs)
    tracemalloc.start()
    count = sum(pair.source == pair.target for pair in pairs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 5999
    assert peak < len(text) / 2


def test_damaged_archives_are_refused(read):
    members = {"a.en": b"cat\n" * 500, "a.de": b"Katze\n" * 500, "z": bytes(300_000)}
    altered = gzip.compress(tarred(members), 0).replace(b"Katze", b"Kitze", 1)
    damaged = {"a.tgz": altered, "a.tar": tarred(members)[:4000], "a.zip": zipped(members)[:-30]}
    for name, content in (damaged | {"b.zip": b"<html>Not found"}).items():
        with pytest.raises(InputError, match=f"{name}.*damaged"):
            read({name: content}, member="a.{lang}")


def test_members_cannot_reach_outside_the_archive(read, tmp_path):
    outside = tmp_path / "out"
    assert (
        read({"a.tar": tarred({f"{outside}.en": b"cat", f"../..{outside}.de": b"Katze"})}) == PAIR
    )
    assert not list(tmp_path.iterdir())

    outside.write_text("cat\tKatze")
    link = tarfile.TarInfo("a.tsv")
    link.type, link.linkname = tarfile.SYMTYPE, str(outside)
    with pytest.raises(InputError, match="holds no files"):
        read({"a.tar": link.tobuf() + bytes(1024)})


def test_unpacking_stops_at_the_limits(read, monkeypatch):
    monkeypatch.setattr(unpack, "FREE_UNPACKED_BYTES", 1000)
    bomb = (b"a" * 1000 + b"\tb\n") * 5000
    for name, content in {"a.tsv.gz": gzip.compress(bomb), "a.zip": zipped({"a": bomb})}.items():
        with pytest.raises(InputError, match="more than 200 times its size"):
            read({name: content})
    onion = b"cat\tKatze"
    for _ in range(4):
        onion = gzip.compress(onion)
    with pytest.raises(InputError, match="more than 3 times over"):
        read({"a.tsv.gz": onion})
    with pytest.raises(InputError, match="archive in an archive"):
        read({"a.zip": zipped({"b.zip": zipped({"a.tsv": "cat\tKatze"})})})
