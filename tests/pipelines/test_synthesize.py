"""synthesize, called with no engine and no record."""

import json
from importlib import import_module
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import tiny
from workspaces import LocalRun

import attnflow
from attnflow.infra.storage.artifact import CacheEntry
from attnflow.model.backends.loading import open_folder, open_model
from attnflow.model.settings import DecodeSettings


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    run = LocalRun(tmp_path_factory.mktemp("teacher"), "train.valid_sentences=1")
    run.until("average")
    return run.reports["average"].path


def overrides(folder, teacher, lines):
    (folder / "lines.txt").write_text("\n".join(["skipped", "", *lines]))
    source = {"path": f"{folder}/lines.txt", "lines": [2, 32], "model": teacher, "beam": 1}
    return [f"data.train={json.dumps([source])}"]


@pytest.mark.parametrize("backwards", [True, False])
def test_a_model_supplies_the_other_side_and_a_lost_piece_alone_is_made_again(
    teacher, tmp_path, monkeypatch, backwards
):
    module = import_module("attnflow.pipelines.stages.synthesize")
    monkeypatch.setattr(module, "LINES_IN_A_PIECE", 20)
    lines = tiny.text("train", "en")[:31]
    reverse = ["data.source=de", "data.target=en"] if backwards else []
    run = LocalRun(tmp_path / "home", *overrides(tmp_path, teacher, lines), *reverse)
    run.until("synthesize")

    report = run.reports["synthesize"]
    assert report.summary == f"30 pairs by {teacher}"
    model = open_model(open_folder(Path(teacher)), DecodeSettings(beam=1))  # not its run's settings
    made = model.translate(lines[:30])
    sources, targets = (made, lines[:30]) if backwards else (lines[:30], made)
    assert pq.read_table(sorted(Path(report.path).glob("pairs/*"))).to_pydict() == {
        "source": sources,
        "target": targets,
        "line": list(range(3, 33)),
    }
    kept, lost = (run.home.store() / name for name in run.resolved.uses[-3:-1])
    before = CacheEntry(kept).find().folder
    CacheEntry(lost).delete()
    run.until("synthesize")
    assert run.ran == ["synthesize"] and CacheEntry(kept).find().folder == before


def test_a_teacher_for_other_languages_is_refused_but_stays_resolved(teacher, tmp_path):
    given = overrides(tmp_path, teacher, tiny.text("train", "en")[:31])
    (tmp_path / "valid.tsv").write_text("A dog.\tUn chien.\n")
    french = "data.target=fr", f"data.valid={tmp_path}/valid.tsv", "data.test={}"
    run = LocalRun(tmp_path / "home", *given, *french)
    with pytest.raises(attnflow.InputError, match="That is neither en to fr"):
        run.until("synthesize")
    assert list(run.resolved.teachers) == [teacher]
