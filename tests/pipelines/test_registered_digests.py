"""A registered model is held to its digest whenever it is opened."""

import hashlib
import json
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
import released
from workspaces import LocalRun

import attnflow
from attnflow import InputError
from attnflow.infra.home import Home
from attnflow.infra.storage.artifact import digest_of
from attnflow.infra.tracking.client import pointing_at
from attnflow.infra.tracking.registry import DIGEST, Registry
from attnflow.pipelines.models.references import find, is_same_model
from attnflow.pipelines.recipe.loading import load_recipe
from attnflow.pipelines.runner.cache import WouldRun
from attnflow.pipelines.serving.mlflow_model import save_pyfunc
from attnflow.pipelines.stages.vocab import vocab
from attnflow.pipelines.training.parent import copy_parent

RELEASED, NEW = "models:/small/1", "models:/new/1"
MODEL = "artifacts/model"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A released home, in which today's code has registered that home's model again."""
    from mlflow import MlflowClient

    home = Home(released.unpack(tmp_path_factory.mktemp("digests")))
    model = find(RELEASED, home)
    with pointing_at(home):
        Registry(MlflowClient(), "new").add("new", model.run_id, partial(save_pyfunc, model.read()))
    return home


@pytest.fixture
def client(home):
    from mlflow import MlflowClient

    with pointing_at(home):
        yield MlflowClient()


def files_of(client, uri):
    address = client.get_model_version_download_uri(*uri.split("/")[1:])
    return Path(unquote(urlsplit(address).path))


@contextmanager
def changed(path, content):
    """Within the block, the file has this content, or is gone for None."""
    before = path.read_bytes() if path.exists() else None
    path.unlink() if content is None else path.write_bytes(content)
    try:
        yield
    finally:
        path.unlink() if before is None else path.write_bytes(before)


@contextmanager
def other_weights(root):
    """Weights that load, with their hash put right in config.json."""
    weights, config = root / MODEL / "model.safetensors", root / MODEL / "config.json"
    content = weights.read_bytes()[:-4] + b"\0\0\x80\x3f"
    described = json.loads(config.read_bytes())
    described["sha256"][weights.name] = hashlib.sha256(content).hexdigest()
    with changed(weights, content), changed(config, json.dumps(described, indent=2).encode()):
        yield


@pytest.mark.parametrize(
    "name",
    [
        "pyfunc_model.py",
        "code/attnflow/model/folder.py",
        "MLmodel",
        "requirements.txt",
        f"{MODEL}/config.json",
    ],
)
def test_a_changed_file_is_refused_by_name(home, client, name):
    file = files_of(client, NEW) / name
    with (
        changed(file, file.read_bytes() + b"\n"),
        pytest.raises(InputError, match=f"{name} was changed"),
    ):
        find(NEW, home).read()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("code/torch.py", b"", "code/torch.py was added"),
        ("pyfunc_model.py", None, "pyfunc_model.py was removed"),
        ("sha256.json", b"{}", "does not have the version's files_digest"),
        ("sha256.json", None, "does not have the version's files_digest"),
    ],
)
def test_no_file_may_come_or_go(home, client, name, content, cause):
    with changed(files_of(client, NEW) / name, content), pytest.raises(InputError, match=cause):
        find(NEW, home).read()


@pytest.mark.parametrize("uri", [RELEASED, NEW])
def test_other_weights_are_refused_under_every_name_of_the_model(home, client, uri):
    source = client.get_model_version(*uri.split("/")[1:]).source
    by_hand = f"{uri.split('/')[1]}-by-hand"
    client.create_registered_model(by_hand)
    client.create_model_version(by_hand, source)
    client.set_registered_model_alias(by_hand, "champion", "1")
    for name in (uri, source, f"models:/{by_hand}@champion"):
        assert find(name, home).read().source == "en"
        with other_weights(files_of(client, uri)), pytest.raises(InputError, match="not what was"):
            find(name, home).read()


def test_every_way_of_opening_it_refuses(home, client, command, monkeypatch, tmp_path):
    monkeypatch.setenv("ATTNFLOW_HOME", str(home.path))
    (tmp_path / "test.tsv").write_text("".join(f"Dog {n}.\tHund {n}.\n" for n in range(99)))
    commands = [
        ["translate", NEW],
        ["evaluate", NEW, "--test", "test.tsv"],
        ["export", NEW, "--format", "ctranslate2", "-o", "exported"],
        ["attention", NEW, "A dog."],
        ["init", "--train", "test.tsv", "--source", "en", "--target", "de", "--from", NEW],
    ]
    with other_weights(files_of(client, NEW)):
        for words in commands:
            assert "not what was registered" in command(*words, status=2, stdin=b"A dog.").err
        with pytest.raises(InputError, match="not what was registered"):
            attnflow.load(NEW)


def test_the_bytecode_that_mlflow_leaves_is_no_change(home, client):
    (cache := files_of(client, NEW) / "code/attnflow/__pycache__").mkdir(exist_ok=True)
    with changed(cache / "__init__.cpython-311.pyc", b""):
        assert find(NEW, home).read().source == "en"


def test_a_released_version_is_held_to_its_glossary(home, client):
    version, terms = client.get_model_version("small", "1"), {"dog": "Hund"}
    tags = {DIGEST: digest_of([version.tags[DIGEST], terms])}
    uri = f"models:/small/{client.create_model_version('small', version.source, tags=tags).version}"
    decode = files_of(client, RELEASED) / MODEL / "decode.json"
    with changed(decode, json.dumps({"glossary": terms}).encode()):
        assert find(uri, home).read().decode.glossary == terms
        with pytest.raises(InputError, match="not what was registered"):
            find(RELEASED, home).read()
    with pytest.raises(InputError, match="not what was registered"):
        find(uri, home).read()


def test_a_released_version_is_known_again_unless_its_decoding_differs(home):
    model = find(NEW, home).read()
    assert model.weights.digest() == find(RELEASED, home).read().weights.digest()
    assert is_same_model(RELEASED, model, home)
    wider = replace(model.decode, beam=model.decode.beam + 1)
    assert not is_same_model(RELEASED, replace(model, decode=wider), home)


def test_a_dry_run_refuses_a_parent_whose_files_were_changed(home, client, tmp_path):
    def would_make():
        raise WouldRun

    workspace = replace(LocalRun(tmp_path / "other").workspace(vocab), home=home)
    workspace.cache.listener.before_making = would_make
    data = {"source": "en", "target": "de", "train": "pairs.tsv"}
    recipe = load_recipe({"data": data, "finetune": {"model": NEW}})
    with pytest.raises(WouldRun):
        copy_parent(workspace, recipe, "text")
    with other_weights(files_of(client, NEW)), pytest.raises(InputError, match="not what was"):
        copy_parent(workspace, recipe, "text")
