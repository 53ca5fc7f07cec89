import subprocess
import sys
from pathlib import Path

import pytest

from attnflow import InputError
from attnflow.data.source import Languages, ReadOptions, Source
from attnflow.data.sources import Part, is_address, locate

EN_DE = Languages("en", "de")


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


def found(folder, *patterns):
    paths = tuple(str(folder / pattern) for pattern in patterns)
    parts = locate(Source(path=paths if len(paths) == 2 else paths[0]), EN_DE)
    return [[Path(one).relative_to(folder).as_posix() for one in part.locations] for part in parts]


def test_importing_loads_no_heavy_library():
    heavy = {"httpx", "pyarrow", "sacrebleu", "tenacity", "torch"}
    code = f"import sys, attnflow.data.sources; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_only_the_schemes_we_fetch_are_addresses():
    assert all(map(is_address, ["HTTPS://a/b", "s3://a/b", "opus://Books", "synthetic://demo/a"]))
    assert not any(map(is_address, ["a.txt", "/a/http://b", r"C:\a.txt", "s3:a", "ftp://a/b"]))


def test_a_part_carries_the_reading_options_and_not_the_weight(tmp_path):
    make(tmp_path, "a.zip")
    source = Source(path=str(tmp_path / "a.zip"), member="x.{lang}", encoding="cp1252", weight=2)
    options = ReadOptions(member="x.{lang}", encoding="cp1252")
    assert locate(source, EN_DE) == [Part((source.path,), options)]


def test_lang_gives_the_source_side_and_then_the_target_side(tmp_path):
    make(tmp_path, "en/a.en", "de/a.de")
    assert found(tmp_path, "{lang}/a.{lang}") == [["en/a.en", "de/a.de"]]


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("*.tsv", ["a.tsv", "b.tsv", "cc.tsv"]),
        ("?.tsv", ["a.tsv", "b.tsv"]),
        ("[!a].tsv", ["b.tsv"]),
        ("[a-b].tsv", ["a.tsv", "b.tsv"]),
        ("*/*.tsv", ["x/d.tsv"]),
        ("x/**", ["x/d.tsv", "x/y/e.tsv"]),
        ("**/[ade].tsv", ["a.tsv", "x/d.tsv", "x/y/e.tsv"]),
    ],
)
def test_a_glob_gives_visible_files_in_sorted_order(tmp_path, pattern, names):
    make(tmp_path, "cc.tsv", "b.tsv", "a.tsv", "._a.tsv", "x/d.tsv", "x/y/e.tsv", "f.tsv/g")
    assert found(tmp_path, pattern) == [[name] for name in names]


def test_sides_are_paired_by_what_the_wildcards_matched_and_not_by_position(tmp_path):
    make(tmp_path, "a.src", "a.t.src", "a.tgt", "a.t.tgt")  # the two sides sort differently
    assert found(tmp_path, "*.src", "*.tgt") == [["a.src", "a.tgt"], ["a.t.src", "a.t.tgt"]]


@pytest.mark.parametrize(
    ("names", "alone"), [(["b.en", "c.de"], "b.en"), (["c.de"], "c.de")], ids=["as many", "fewer"]
)
def test_a_side_without_its_partner_is_refused(tmp_path, names, alone):
    make(tmp_path, "a.en", "a.de", *names)
    with pytest.raises(InputError, match=f"{alone} has no partner"):
        found(tmp_path, "*.{lang}")


def test_an_existing_name_is_not_a_pattern(tmp_path):
    folder = tmp_path / "work [2024] *"
    make(folder, "a[1].tsv", "a1.tsv", "b.en", "b.de")
    assert found(folder, "a[1].tsv") == [["a[1].tsv"]]
    assert found(folder, "*.{lang}") == [["b.en", "b.de"]]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("corpus/trian.en", "does not exist. Did you mean train.en"),
        ("corpsu/train.en", "does not exist. Did you mean corpus"),
        ("corpus/train.{lang}", "train.de does not exist"),
        ("corpus/*.tmx", "No file matches"),
        ("corpus/[z-a]", "No file matches"),
        ("corpus", "is a folder"),
    ],
)
def test_what_names_no_file_is_refused_with_the_nearest_name(tmp_path, pattern, message):
    make(tmp_path, "corpus/train.en")
    with pytest.raises(InputError, match=message):
        found(tmp_path, pattern)


def test_a_broken_link_is_not_silently_left_out(tmp_path):
    make(tmp_path, "a.tsv")
    (tmp_path / "b.tsv").symlink_to(tmp_path / "gone")
    with pytest.raises(InputError, match="link is broken"):
        found(tmp_path, "*.tsv")


def test_an_unknown_scheme_is_refused_with_the_nearest():
    with pytest.raises(InputError, match="Did you mean https://"):
        locate(Source(path="htps://corpus.invalid/a.tsv"), EN_DE)


def test_a_web_address_is_no_glob_and_is_not_asked_for_yet(server):
    (part,) = locate(Source(path=f"{server.url}/a.{{lang}}?v=[1]"), EN_DE)
    assert part.locations == (f"{server.url}/a.en?v=[1]", f"{server.url}/a.de?v=[1]")
    assert not server.requests


def test_the_mirror_stands_in_for_the_files_that_it_holds(server, mirror):
    make(mirror, "my train.en")
    (part,) = locate(Source(path=f"{server.url}/v1/my%20train.{{lang}}?s=1"), EN_DE, mirror)
    assert part.locations == (str(mirror / "my train.en"), f"{server.url}/v1/my%20train.de?s=1")
    assert not server.requests


def test_one_mirror_file_never_stands_for_two_addresses(server, mirror):
    source = Source(path=f"{server.url}/{{lang}}/train.txt")
    make(mirror, "train.txt")
    with pytest.raises(InputError, match="would stand for both"):
        locate(source, EN_DE, mirror)

    make(mirror, "en/train.txt", "de/train.txt")
    (part,) = locate(source, EN_DE, mirror)
    assert part.locations == (str(mirror / "en/train.txt"), str(mirror / "de/train.txt"))


def test_a_mirror_that_does_not_exist_is_refused(server, tmp_path):
    with pytest.raises(InputError, match="is not a folder"):
        locate(Source(path=f"{server.url}/a.tsv"), EN_DE, tmp_path / "gone")
