"""A fine-tuned model's held-out sets, and what its parent and their ancestors were trained on."""

import shutil
from functools import partial
from pathlib import Path

import pytest
import released
from workspaces import LocalRun

from attnflow import InputError
from attnflow.data.shards import from_parquet
from attnflow.infra.home import Home
from attnflow.infra.tracking.client import pointing_at
from attnflow.infra.tracking.registry import Registry
from attnflow.model.backends.loading import open_folder
from attnflow.pipelines.records.record import all_records
from attnflow.pipelines.serving.mlflow_model import save_pyfunc

SPLIT_OFF = "data.valid=null", "data.test=null"
BRIEFLY = "train.steps=1", "train.checkpoint_every=1", "train.valid_sentences=1"


def write(name, numbers, stop="."):
    rows = "".join(f"Sentence {number}{stop}\tSatz {number}{stop}\n" for number in numbers)
    Path(name).write_text(f"en\tde\n{rows}")
    return Path(name).absolute()


def numbers_in(corpus, name):
    return {int(source.removeprefix("Sentence ")[:-1]) for source in corpus.held_out(name)[0]}


def clean(parent, *overrides, home="home"):
    run = LocalRun(home, f"finetune.model={parent}", *overrides)
    run.until("clean")
    return run


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    """A copy of a model's folder. It learnt 200 to 399, and its own parent 0 to 199."""
    folder = tmp_path_factory.mktemp("ancestors")
    valid = f"data.valid={write(folder / 'valid.tsv', [-1])}"
    tuning = []
    for first in (0, 200):
        text = write(folder / f"{first}.tsv", range(first, first + 200))
        run = LocalRun(folder / "home", f"data.train={text}", valid, *BRIEFLY, *tuning)
        copy = shutil.copytree(run.until("average").finished.folder.path, folder / f"model-{first}")
        tuning = [f"finetune.model={copy}"]
    return copy


def test_split_off_sets_avoid_all_that_the_ancestors_were_trained_on(parent):
    text = f"data.train={write('a.tsv', range(600), stop='!')}"
    alone = LocalRun("home", text, *SPLIT_OFF).until("clean")
    corpus = clean(parent, text, *SPLIT_OFF).values["clean"]
    for name in ("valid", "test"):
        assert min(numbers_in(alone, name)) < 200
        assert numbers_in(corpus, name) == numbers_in(alone, name) - set(range(400))
    assert not any(b"Sentence 1" in file.read_bytes() for file in parent.iterdir())


def test_a_given_set_counts_each_leak_once(parent):
    test = f"data.test={write('test.tsv', [5, 6, 250, 700, 900])}"
    run = clean(parent, f"data.train={write('a.tsv', [6, 700, 701])}", test)
    assert run.values["clean"].leaks == {"valid": 0, "test": 4}
    assert "3 of test" in run.reports["clean"].warnings[-1]


def test_no_set_is_split_off_from_what_the_parent_knows(parent):
    with pytest.raises(InputError, match=r"No valid set can be split off.*Give data\.valid"):
        clean(parent, f"data.train={write('a.tsv', range(400))}", *SPLIT_OFF)


def test_a_model_of_an_earlier_release_is_known_by_its_runs_text(tmp_path):
    home = Home(released.unpack(tmp_path))
    record = all_records(home)[0]
    (shard,) = home.path.glob("store/clean/*/*/train/*.parquet")
    seen = from_parquet(shard.read_bytes()).to_pylist()[:3]
    rows = "".join(f"{row['source']}\t{row['target']}\n" for row in seen)
    Path("test.tsv").write_text(f"en\tde\n{rows}")
    text = f"data.train={write('a.tsv', range(30))}"
    assert (
        clean(record.name, text, "data.test=test.tsv", home=home.path).values["clean"].leaks["test"]
        == 3
    )


@pytest.mark.slow
def test_a_registered_version_keeps_what_it_was_trained_on(parent, tmp_path):
    from mlflow import MlflowClient

    home = Home(released.unpack(tmp_path))
    with pointing_at(home):
        save = partial(save_pyfunc, open_folder(parent))
        Registry(MlflowClient(), "new").add("new", all_records(home)[0].run_id, save)
    sets = f"data.train={write('a.tsv', [701])}", f"data.test={write('b.tsv', [5, 250, 900])}"
    assert clean("models:/new/1", *sets, home=home.path).values["clean"].leaks["test"] == 2
