"""What a run logs so that a colleague can repeat it in another folder and home, with no engine."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
import tiny
from workspaces import LocalRun

from attnflow import InputError
from attnflow.pipelines.checks.preflight import preflight
from attnflow.pipelines.recipe.loading import load_recipe
from attnflow.pipelines.records.handover import handover_files
from attnflow.pipelines.records.record import Record

EXAMPLES = Path(__file__).parents[2] / "examples"
RULES = """# -*- coding: latin-1 -*-
from pathlib import Path
def keep(source, target):  # f\xfcr alle
    return Path(__file__).with_name("words.txt").read_text() not in source
def length(sources, translations, references):
    return 1.0
"""
OWN_FILES = (
    "data.train=['corpus/*.{lang}']",
    "data.valid=../elsewhere/valid.tsv",
    "clean.filter=src/rules.py:keep",
    "evaluate.metrics={own: src/rules.py:length}",
    "depends_on=src/words.txt",
    "decode.glossary=terms.tsv",
)
# Where the colleague is to put each input.
INPUTS = {
    "corpus": "corpus",
    "terms.tsv": "terms.tsv",
    "../elsewhere/valid.tsv": "inputs/valid.tsv",
    "src/words.txt": "code/words.txt",
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for folder in ("mine/corpus", "mine/src", "elsewhere"):
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "mine")
    for code in ("en", "de"):
        lines = tiny.text("train", code)
        Path(f"corpus/a.{code}").write_text("\n".join(lines[:150]))
        Path(f"corpus/b.{code}").write_text("\n".join(lines[150:300]))
    rows = zip(tiny.text("valid", "en")[:9], tiny.text("valid", "de")[:9], strict=True)
    Path("../elsewhere/valid.tsv").write_text("\n".join(map("\t".join, rows)))
    Path("src/rules.py").write_bytes(RULES.encode("latin-1"))
    Path("src/words.txt").write_text("child")
    Path("terms.tsv").write_text("child\tKind\n")


def record_of(run, **fields):
    record = Record.new(run.home, run.recipe, **fields)
    return record.model_copy(update=vars(run.resolved))


def hand_over(run, monkeypatch):
    """Put the logged files and the same data in a colleague's folder, and go there."""
    files = handover_files(run.recipe.document(), record_of(run))
    theirs = Path("../theirs").resolve()
    for name, content in files.items():
        (theirs / name).parent.mkdir(parents=True, exist_ok=True)
        (theirs / name).write_bytes(content)
    for mine, place in INPUTS.items():
        (theirs / place).parent.mkdir(exist_ok=True)
        (shutil.copytree if Path(mine).is_dir() else shutil.copy)(mine, theirs / place)
    monkeypatch.chdir(theirs)
    return files


def colleagues_run(*overrides):
    run = LocalRun("home")
    run.recipe = load_recipe("recipe.yaml", overrides)
    run.resolved.code = run.recipe.code()
    preflight(run.recipe)
    return run


def weights(run):
    return run.until("average").finished.read("model.safetensors")


def test_the_recipe_has_no_path_of_this_machine_and_other_data_is_named(tmp_path, monkeypatch):
    run = LocalRun("home", *OWN_FILES, f"compute.storage={tmp_path}/store")
    run.until("download")
    files = hand_over(run, monkeypatch)
    assert files.keys() == {"recipe.yaml", "recipe.absolute.yaml", "code/rules.py"}
    assert str(tmp_path).encode() not in files["recipe.yaml"]
    assert files["code/rules.py"] == RULES.encode("latin-1")
    assert load_recipe("recipe.absolute.yaml") == run.recipe
    assert "synthetic://demo/test.de" in colleagues_run().recipe.data.checksums

    for name in ("corpus/b.de", "inputs/valid.tsv", "terms.tsv", "code/words.txt"):
        before = Path(name).read_bytes()
        Path(name).write_bytes(before + b"!")
        with pytest.raises(InputError, match=f"theirs/{name}: its sha256 checksum is"):
            colleagues_run()
        Path(name).unlink()
        with pytest.raises(InputError, match=f"theirs/{name} is not a file"):
            colleagues_run()
        Path(name).write_bytes(before)
    for code in ("en", "de"):
        shutil.copy(f"corpus/a.{code}", f"corpus/c.{code}")
    with pytest.raises(InputError, match=r"corpus/c\.en is not in data\.checksums"):
        colleagues_run()


def test_a_mirrors_copy_is_pinned_by_its_address():
    address = "http://127.0.0.1:9/data/valid.tsv"
    run = LocalRun("home", f"data.valid={address}", "data.mirror=../elsewhere")
    run.until("download")
    Path("r.yaml").write_bytes(handover_files(run.recipe.document(), record_of(run))["recipe.yaml"])
    data = load_recipe("r.yaml").data
    digest = hashlib.sha256(Path("../elsewhere/valid.tsv").read_bytes()).hexdigest()
    assert (data.mirror, data.checksums[address]) == (None, digest)


def test_the_paths_that_a_sweep_varies_are_portable_too(tmp_path):
    run = LocalRun("home", "sweep.grid={clean.filter: [null, src/rules.py:keep]}", "description=/a")
    files = handover_files(run.recipe.document(), record_of(run))
    assert str(tmp_path).encode() not in files["recipe.yaml"] and "code/rules.py" in files
    assert b"description: /a\n" in files["recipe.yaml"]


@pytest.mark.slow
def test_a_colleague_makes_the_same_weights_from_the_same_parent_and_teacher(monkeypatch):
    attention = f"model.attention={shutil.copy(EXAMPLES / 'alibi.py', 'src')}:Alibi"
    parent, teacher = LocalRun("home", attention), LocalRun("home")
    names = []
    for run in (parent, teacher):
        run.until("average")
        record = record_of(run, model=run.reports["average"].results.model)
        record.save()
        names.append(record.name)
    Path("corpus/alone.txt").write_text("\n".join(tiny.text("train", "en")[300:320]))
    sources = json.dumps(["corpus/*.{lang}", {"path": "corpus/alone.txt", "model": names[1]}])
    tuning = f"finetune.model={names[0]}", attention, f"data.train={sources}"
    expected = weights(mine := LocalRun("home", *OWN_FILES, *tuning))

    hand_over(mine, monkeypatch)
    for name, run in zip(names, (parent, teacher), strict=True):
        shutil.copytree(run.reports["average"].path, f"models/{name}")
    shutil.copytree(mine.reports["average"].path, "another")
    shutil.rmtree("../mine")
    assert weights(colleagues_run()) == expected
    with pytest.raises(InputError, match="another is another model than the recipe was written"):
        colleagues_run("finetune.model=another").until("vocab")
