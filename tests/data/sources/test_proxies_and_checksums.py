import pytest

from attnflow import InputError
from attnflow.data.sources import fetch, locate, pinned
from attnflow.data.sources.address import scheme_of
from attnflow.pipelines.checks.preflight import check_servers
from attnflow.pipelines.recipe.layers import built_in_names
from attnflow.pipelines.recipe.loading import load_recipe


@pytest.fixture
def proxy(monkeypatch, dead_url):
    def use(scheme):
        monkeypatch.delenv("all_proxy", raising=False)
        monkeypatch.setenv("ALL_PROXY", dead_url.replace("http://", f"{scheme}://kim:hush@"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")

    return use


def test_a_socks_proxy_does_not_stand_in_the_way_of_a_local_server(proxy, server, target):
    proxy("socks5")
    check_servers({"PREFECT_API_URL": server.url})
    fetch(server.add("a.txt", b"text"), target)
    assert target.read_bytes() == b"text"


def test_a_proxy_of_an_unknown_kind_is_explained(proxy, server, target):
    proxy("socks")
    for attempt in (lambda: check_servers({}), lambda: fetch(server.url, target)):
        with pytest.raises(InputError, match=r"^ALL_PROXY: .*socks5://") as refusal:
            attempt()
        assert "hush" not in str(refusal.value)


def checksums_of(recipe, sources, mirror=None):
    parts = [part for source in sources for part in locate(source, recipe.sides, mirror)]
    return [pinned(at, recipe.data.checksums) for part in parts for at in part.addresses]


def is_on_the_web(source):
    first_path = source.path if isinstance(source.path, str) else source.path[0]
    return scheme_of(first_path) in ("http", "https")


@pytest.mark.parametrize("name", built_in_names())
def test_every_download_of_a_built_in_recipe_is_pinned(name):
    recipe = load_recipe(name)
    sources = [source for each in recipe.data.sets.values() for source in each]
    assert all(checksums_of(recipe, filter(is_on_the_web, sources)))


def test_a_checksum_goes_with_its_address_and_not_with_a_like_name(mirror):
    recipe = load_recipe("multi30k", ["data.train=https://example.org/my/train.{lang}.gz"])
    assert checksums_of(recipe, recipe.data.train) == [None, None]
    (mirror / "val.en.gz").touch()
    assert checksums_of(recipe, recipe.data.valid, mirror)[0].startswith("14f7d25d")


def test_a_checksum_by_file_name_still_holds_and_overrides():
    recipe = load_recipe("multi30k", {"data.checksums": {"val.en.gz": "0" * 64}})
    assert checksums_of(recipe, recipe.data.valid)[0] == "0" * 64
