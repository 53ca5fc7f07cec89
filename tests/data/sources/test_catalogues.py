"""Hugging Face and OPUS against stand-ins for their APIs, and sacreBLEU's own catalogue."""

import hashlib
from pathlib import PurePosixPath
from zipfile import ZipFile

import pytest
from file_server import Cut, FileServer, Reply, json_reply, redirect
from sacrebleu.dataset import DATASETS

from attnflow import InputError, __version__
from attnflow.data.source import Languages, ReadOptions, Source
from attnflow.data.sources import Part, fetch, locate, version_of
from attnflow.data.sources.schemes import opus

EN_DE = Languages("en", "de")
DATASET = "hf://datasets/wmt/wmt14"
SHARDS = [f"de-en/train-{index}.parquet" for index in range(3)]
FILES = [*reversed(SHARDS), "de-en/test.parquet", "text/a #1.en", "text/a #1.de", "README.md"]


def locations(path, mirror=None, languages=EN_DE):
    return [part.locations for part in locate(Source(path=path), languages, mirror)]


def entry(name):
    if name not in FILES:
        return {"type": "directory", "path": name}
    lfs = {"lfs": {"oid": hashlib.sha256(name.encode()).hexdigest()}}
    return {"type": "file", "path": name, "oid": "0" * 40} | (lfs if "parquet" in name else {})


def publish(hub, storage, revision="main"):
    """Listings of two entries a page, and files that redirect to another host."""

    def listing(request):
        folder = PurePosixPath(request.path.partition(f"/tree/{revision}")[2].lstrip("/"))
        paths = map(PurePosixPath, [*FILES, "de-en", "text"])
        deep = request.query["recursive"] == "true"
        names = [str(p) for p in paths if folder in (p.parents if deep else [p.parent])]
        start = int(request.query.get("cursor", 0))
        page = f"{hub.url}/{request.path}?recursive={str(deep).lower()}&cursor={start + 2}"
        link = {"Link": f'<{page}>; rel="next"'} if names[start + 2 :] else {}
        return json_reply([entry(name) for name in names[start : start + 2]], link)

    for folder in ("", "/de-en", "/text"):
        hub.route(f"api/datasets/wmt/wmt14/tree/{revision}{folder}", listing)
    for name in FILES:
        stored = redirect(storage.add(name, name.encode(), faults=[Cut(5)]))
        hub.route(f"datasets/wmt/wmt14/resolve/{revision}/{name}", lambda _, reply=stored: reply)


@pytest.fixture
def hub(server, monkeypatch):
    with FileServer() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_TOKEN", "hush")
        publish(hub, server)
        yield hub


@pytest.mark.parametrize("pattern", ["de-en/train-*.parquet", "**/train-?.parquet", "*/train*"])
def test_a_hub_glob_gives_the_files_of_every_page_in_order(hub, pattern):
    assert locations(f"{DATASET}/{pattern}") == [(f"{DATASET}/{name}",) for name in SHARDS]


def test_a_large_hub_file_comes_with_its_checksum_and_a_small_one_without(hub):
    (large,) = locate(Source(path=f"{DATASET}/{SHARDS[0]}"), EN_DE)
    (small,) = locate(Source(path=f"{DATASET}/README.md"), EN_DE)
    assert large.checksum == f"sha256:{hashlib.sha256(SHARDS[0].encode()).hexdigest()}"
    assert small.checksum is None


@pytest.mark.parametrize("revision", ["b199e40", "refs/convert/parquet", "refs%2Fpr%2F1"])
def test_the_two_sides_are_fetched_from_the_revision_named(hub, server, target, revision):
    publish(hub, server, revision.replace("%2F", "/"))
    ((_, german),) = locations(f"{DATASET}@{revision}/text/*.{{lang}}")
    fetch(german, target)
    assert target.read_text() == "text/a #1.de"
    assert not any("main" in request.path for request in hub.requests)


def test_the_token_goes_to_the_hub_and_not_where_it_redirects(hub, server, target):
    ((address,),) = locations(f"{DATASET}/{SHARDS[0]}")
    fetch(address, target)
    assert version_of(address)
    assert {request.headers["Authorization"] for request in hub.requests} == {"Bearer hush"}
    assert {request.headers["Authorization"] for request in server.requests} == {None}


def test_the_hub_is_told_nothing_about_the_machine(hub, target):
    ((address,),) = locations(f"{DATASET}/README.md")
    fetch(address, target)
    assert all("wmt/wmt14" in request.path for request in hub.requests)
    assert {request.headers["User-Agent"] for request in hub.requests} == {
        f"attnflow/{__version__}"
    }


def test_the_token_does_not_follow_a_listing_to_another_host(hub, server):
    page = server.route("next", lambda _: json_reply([entry("README.md")]))
    link = {"Link": f'<{page}>; rel="next"'}
    hub.route("api/datasets/wmt/wmt14/tree/main", lambda _: json_reply([], link))
    assert locations(f"{DATASET}/*.md")
    assert server.requests[0].headers["Authorization"] is None


@pytest.mark.parametrize(
    ("path", "message"),
    [
        (f"{DATASET}/de-en/tset.parquet", "Did you mean de-en/test.parquet"),
        (f"{DATASET}/de-en/*.csv", "No file matches"),
        (f"{DATASET}/de-en/", "is a folder"),
        (DATASET, "names no file"),
        ("hf://wmt/wmt14/README.md", "names no file"),
        ("hf://datasets/wmt14", "names no file"),
        (f"{DATASET}@/README.md", "names no file"),
        ("hf://datasets/wmt/private/*.parquet", "HF_TOKEN"),
    ],
)
def test_what_the_hub_lacks_is_refused(hub, path, message):
    with pytest.raises(InputError, match=message):
        locations(path)


def test_a_mirrored_hub_file_needs_no_request(hub, mirror):
    (mirror / "test.parquet").touch()
    assert locations(f"{DATASET}/de-en/test.parquet", mirror) == [(str(mirror / "test.parquet"),)]
    assert not hub.requests


def test_a_mirror_with_some_shards_does_not_shrink_the_corpus(hub, mirror):
    (mirror / "train-1.parquet").touch()
    assert [one for (one,) in locations(f"{DATASET}/de-en/train-*", mirror)] == [
        f"{DATASET}/{SHARDS[0]}",
        str(mirror / "train-1.parquet"),
        f"{DATASET}/{SHARDS[2]}",
    ]


def test_offline_a_glob_is_matched_in_the_mirror_only_if_that_has_every_shard(
    dead_url, mirror, monkeypatch
):
    monkeypatch.setenv("HF_ENDPOINT", dead_url)
    with pytest.raises(ConnectionError, match=r"data\.mirror"):
        locations(f"{DATASET}/de-en/train-*", mirror)
    shards = [mirror / f"train-0000{number}-of-00002.parquet" for number in range(2)]
    for name in (shards[0], mirror / "valid-1.parquet"):
        name.touch()
        with pytest.raises(ConnectionError, match="not known whether the 1 matching files"):
            locations(f"{DATASET}/de-en/{name.name[:5]}-*", mirror)
    shards[1].touch()
    assert locations(f"{DATASET}/de-en/train-*", mirror) == [(str(each),) for each in shards]


@pytest.fixture
def opus_api(server, monkeypatch):
    def answer(request):
        if request.query.get("corpora"):
            return json_reply({"corpora": ["Europarl", "Tatoeba"]})
        if request.query["corpus"] == "Subtitles":
            codes = ["en", "zh_cn", "zh_tw"]
            found = [code for code in codes if code == request.query.get("target")]
            urls = [{"url": f"{server.url}/stored/en-{code}.txt.zip"} for code in found]
            return json_reply({"languages": codes, "corpora": urls})
        if request.query.get("languages"):
            return json_reply({"languages": []})
        asked = {"corpus": "Europarl", "source": "de", "target": "en", "version": "latest"}
        url = f"{server.url}/OPUS-Europarl/v8/moses/de-en.txt.zip"
        known = request.query == asked | {"preprocessing": "moses"}
        return json_reply({"corpora": [{"url": url, "version": "v8"}] if known else []})

    faults = [Reply(200, body=b"<html>Down for maintenance</html>")]
    monkeypatch.setattr(opus, "API", server.route("opusapi/", answer, faults=faults))
    monkeypatch.setattr(opus, "FILES", server.url)
    return server


def test_opus_is_asked_for_the_latest_version(opus_api):
    url = f"{opus_api.url}/OPUS-Europarl/v8/moses/de-en.txt.zip"
    assert locations("opus://Europarl") == [(url,)]


@pytest.mark.parametrize("languages", [EN_DE, Languages("de", "en")])
def test_an_opus_version_needs_no_api(opus_api, languages):
    url = opus_api.add("OPUS-Tatoeba/v2023-04-12/moses/de-en.txt.zip", b"zip")
    assert locations("opus://Tatoeba/v2023-04-12", languages=languages) == [(url,)]
    assert not any("opusapi" in request.path for request in opus_api.requests)


@pytest.mark.parametrize("address", ["opus://Subtitles", "opus://Subtitles/v2018"])
def test_a_language_is_found_under_the_code_that_the_corpus_has(opus_api, address):
    for target in ("zh-CN", "zh-Hans"):
        found = locations(address, languages=Languages("en", target))
        assert found == [(f"{opus_api.url}/stored/en-zh_cn.txt.zip",)]
    with pytest.raises(InputError, match="has zh as zh_cn and zh_tw"):
        locations(address, languages=Languages("en", "zh"))
    with pytest.raises(InputError, match="It has en, zh_cn, zh_tw"):
        locations(address)


def test_an_unknown_opus_corpus_is_refused_with_the_nearest(opus_api):
    with pytest.raises(InputError, match="Did you mean Europarl"):
        locations("opus://europarl")


def test_a_mirrored_opus_archive_stands_for_its_own_corpus_only(opus_api, mirror):
    with ZipFile(mirror / "de-en.txt.zip", "w") as archive:
        archive.writestr("Europarl.de-en.en", "Hello\n")
    assert locations("opus://Europarl", mirror) == [(str(mirror / "de-en.txt.zip"),)]
    with pytest.raises(InputError, match="holds Europarl, not Tatoeba"):
        locations("opus://Tatoeba/v2023-04-12", mirror)
    assert not opus_api.requests


def test_a_test_set_is_its_archive_members_and_md5(mirror):
    source = Source(path="sacrebleu://wmt14/full")
    members = tuple(f"test-full/newstest2014-deen-{side}.sgm" for side in ("src.en", "ref.de"))
    rest = ReadOptions(member=members), "md5:a8cd784e006feb32ac6f3d9ec7eb389a"
    assert locate(source, EN_DE) == [Part(("https://statmt.org/wmt14/test-full.tgz",), *rest)]

    (mirror / "test-full.tgz").touch()
    assert locate(source, EN_DE, mirror) == [Part((str(mirror / "test-full.tgz"),), *rest)]


def test_a_test_set_in_one_file_is_one_member():
    (xml,) = locate(Source(path="sacrebleu://wmt21"), EN_DE)
    (tsv,) = locate(Source(path="sacrebleu://mtnt2019"), Languages("en", "fr"))
    assert xml.options == ReadOptions(member="test/newstest2021.en-de.xml")
    assert tsv.options == ReadOptions(member="MTNT2019/en-fr.final.tsv", columns=(3, 4))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("wmt14/ful", "Did you mean wmt14/full"),
        ("mtnt2019", "has no en-de, only en-fr"),
        ("iwslt17", "iwslt17 cannot be read.*several downloads"),
        ("wmt20/tworefs", "several references"),
        ("wmt21/C", "reference C"),
        ("wmt14.{lang}", "stands for both sides"),
    ],
)
def test_a_test_set_that_cannot_be_read_is_refused_by_name(name, message):
    with pytest.raises(InputError, match=message):
        locations(f"sacrebleu://{name}")


def test_every_entry_of_the_catalogue_is_located_or_refused():
    located = set()
    for name, dataset in DATASETS.items():
        for pair in dataset.langpairs:
            try:
                (part,) = locate(Source(path=f"sacrebleu://{name}"), Languages(*pair.split("-", 1)))
            except InputError as refusal:
                assert "cannot be read by name" in str(refusal)
            else:
                assert part.options.member and part.checksum
                located.add(name)
    assert {f"wmt{year}" for year in range(13, 24)} <= located
