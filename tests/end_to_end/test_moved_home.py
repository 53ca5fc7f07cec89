"""A project can be moved, to a folder of any name. test_mlflow_ui.py looks at one in a browser."""

import json
from pathlib import Path

import pytest
import released
import tiny
from commands import SMALL, Workplace, mlflow_client
from prefect_server import Prefect

pytestmark = pytest.mark.slow


def works_where_it_is(place, model, *recipe, again=()):
    result = place.run("run", *recipe)
    assert tuple(n for n, stage in result["stages"].items() if stage["state"] != "cached") == again
    first = place.run("status")["runs"][0]
    paths = [stage["path"] for name, stage in first["stages"].items() if name != "register"]
    for path in map(Path, [*paths, first["stages"]["evaluate"]["report"]]):
        assert path.exists() and path.is_relative_to(place.home)
    source, answer = place.records()[0]["samples"][0]
    assert place.start("translate", model, source).communicate()[0] == f"{answer}\n"
    client = mlflow_client(place.home)
    for run in (first, result):
        assert "report.html" in [each.path for each in client.list_artifacts(run["run_id"])]
    assert list(place.folder.parent.iterdir()) == [place.folder]  # and no stray database


def test_a_project_with_its_own_files_and_a_schedule_is_moved(tmp_path):
    recipe = "demo", *SMALL, "data.train=mine.{lang}", "compute.threads=1"
    with Workplace(tmp_path / "why?") as place:
        for code in ("en", "de"):
            (place.folder / f"mine.{code}").write_text("\n".join(tiny.text("train", code)[:300]))
        place.run("run", *recipe)
        serving = place.start("schedule", *recipe, "--cron", "0 2 1 1 *")
        Prefect.of(place)
        serving.terminate()
        serving.wait(60)
    with Workplace(place.folder.rename(tmp_path / "a b%20c?")) as place:
        works_where_it_is(place, "models:/demo@champion", *recipe)
        assert place.run("retry", place.records()[0]["name"])["registered"] == "models:/demo/1"
        place.start("ui")
        stored = json.dumps(Prefect.of(place).post("deployments/filter"))
        assert f"{place.folder}/mine." in stored and "why?" not in stored


def test_a_home_that_the_first_release_wrote_is_moved(tmp_path):
    with Workplace(tmp_path / "a b%20c?") as place:
        released.unpack(place.folder)
        # Text is handled otherwise today. It comes out the same, so nothing is trained again.
        again = "ingest", "clean", "vocab", "evaluate"
        works_where_it_is(place, "models:/small@champion", "small.yaml", again=again)
