"""Planning a sweep and its table. test_flow.py runs one."""

import shlex

import pytest

from attnflow import InputError
from attnflow.infra.home import Home
from attnflow.infra.tracking.tracker import Tracker
from attnflow.pipelines.recipe.loading import load_recipe
from attnflow.pipelines.records import garbage_collection as garbage
from attnflow.pipelines.records.record import Record, StageRecord, find_record
from attnflow.pipelines.reports.presentation import description
from attnflow.pipelines.reports.ranking import caveat, verdict
from attnflow.pipelines.runs.requests import new_record
from attnflow.pipelines.sweeps.plan import room_for, trials_of
from attnflow.pipelines.sweeps.table import cells, log_table, table_of


def sweep(**block):
    return load_recipe("demo", {"sweep": block})


def test_every_variant_meets_every_point_of_the_grid_and_every_seed():
    variants = {"base": None, "wide": {"model": {"d_ff": 512}}}
    trials = trials_of(sweep(variants=variants, grid={"model.heads": [2, 8]}, seeds=[7, 9]))
    found = [(t.recipe.model.d_ff, t.recipe.model.heads, t.recipe.train.seed) for t in trials]
    assert found == [(f, h, s) for s in (7, 9) for f in (192, 512) for h in (2, 8)]
    assert trials[-1].title == "wide model.heads=8, seed 9" and not trials[0].recipe.sweep
    assert trials[-1].recipe.model.d_model == 64


def test_a_variants_paths_start_from_its_file(tmp_path):
    text = "extends: demo\nsweep: {variants: {more: {data.train: more.tsv}}}"
    (tmp_path / "mine.yaml").write_text(text)
    (trial,) = trials_of(load_recipe(tmp_path / "mine.yaml"))
    assert trial.recipe.data.train[0].path == str(tmp_path / "more.tsv")


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ({"variants": {"odd": {"model.head": 2}}}, "variant odd: .*Did you mean model.heads"),
        ({"grid": {"model.heads": [4, 7]}}, r"variant model.heads=7: .*must divide"),
        ({"grid": {"model.heads": []}}, "no value for model.heads"),
        ({"seeds": [1, 1]}, "a seed twice"),
        ({"seeds": list(range(1001))}, "1,001 runs"),
    ],
)
def test_a_wrong_sweep_is_refused_before_anything_runs(block, message):
    with pytest.raises(InputError, match=message):
        trials_of(sweep(**block))


@pytest.mark.parametrize(
    ("node", "runs", "compute", "each", "at_once"),
    [
        ({"CPU": 2}, 6, {}, (None, 1), 2),
        ({"CPU": 16}, 4, {}, (None, 4), 4),
        ({"CPU": 16}, 4, {"threads": 8}, (None, 8), 2),
        ({"CPU": 64, "GPU": 8}, 4, {}, (2, None), 4),
        ({"CPU": 64, "GPU": 8}, 20, {"workers": 4}, (4, None), 2),
    ],
)
def test_runs_share_out_the_machine(node, runs, compute, each, at_once):
    recipe = load_recipe("demo", {"sweep.seeds": list(range(runs)), "compute": compute})
    trials = [trial.sharing([node], runs) for trial in trials_of(recipe)]
    assert (trials[0].recipe.compute.workers, trials[0].recipe.compute.threads) == each
    assert room_for(trials, [node]) == at_once


def test_the_table_ranks_on_the_validation_mean_and_counts_failures(tmp_path):
    recipe = sweep(variants=dict.fromkeys("abc"), seeds=[1, 2], published={"a": {"Theirs": 9.5}})
    trials, records = trials_of(recipe), []
    for trial, bleu in zip(trials, [10, 20, None, 14, None, None], strict=True):
        records.append(record := Record.new(Home(tmp_path), trial.recipe, state="failed"))
        if bleu:
            record.state, facts = (
                "finished",
                {"valid_loss": 0, "parameters": 2e6, "valid_text": "x"},
            )
            record.stages = dict.fromkeys(("clean", "train"), StageRecord(facts=facts))
            for name, value in (("valid", bleu), ("test", 50 - bleu)):
                record.scores[name] = {"bleu": value, "chrf": 1, "signature": "s"}
    rows = table_of(recipe, trials, records)
    assert cells(rows)[1:] == [
        ["b", "1 of 2", "20.00", "30.00", "1.00", "2M", ""],
        ["a", "2", "12.00 ± 2.83", "38.00 ± 2.83", "1.00 ± 0.00", "2M", "9.5"],
        ["c", "0 of 2", "", "", "", "", ""],
    ]
    assert caveat(rows) is None
    assert verdict(rows) == "Best of 3 variants, 1 without a score: b, valid BLEU 20.00."
    tied = [rows[0], rows[0] | {"name": "twin"}, rows[1]]
    assert verdict(tied) == "Best of 3 variants: a tie between b and twin, valid BLEU 20.00."
    unlike = [rows[0], rows[1] | {"valid_text": "y"}]
    assert "different text" in caveat(unlike)
    assert verdict(unlike) == "Not ranked: 2 variants. Their scores do not compare."
    assert [run["score"] for run in rows[0]["runs"]] == [20, None]

    rows[0]["runs"][0]["run_id"] = records[1].run_id = "abc"
    rows[0]["runs"][0]["name"], records[1].experiment_id = records[1].name, "1"
    (whole := Record.new(Home(tmp_path), recipe, experiment_id="1")).save()
    log_table(whole, Tracker(), rows, records)
    for text in ((whole.folder / "report.html").read_text(), description(whole, None)):
        assert verdict(rows) in text and "#/experiments/1/runs/abc?" in text


def test_the_command_of_a_sweeps_run_gives_that_runs_recipe(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text(
        "extends: demo\nsweep: {variants: {a: {model: {d_ff: 8}}, b: {description: 'x: y'}}}"
    )
    words = ["decode.beam=1", "sweep.grid={train.learning_rate: [1.0e-5, 0.1]}", "sweep.seeds=[4]"]
    whole = new_record(Home(tmp_path), file, words)
    for trial in trials_of(load_recipe(whole.recipe)):
        run = Record.new(Home(tmp_path), trial.recipe, command=trial.command(whole.command))
        _, verb, recipe, *overrides = shlex.split(run.repeat())
        assert verb == "run" and load_recipe(recipe, overrides).document() == run.recipe


@pytest.mark.parametrize(("name", "base"), [("table3", 512), ("table3-multi30k", 64)])
def test_table_3_has_the_papers_twenty_distinct_rows(name, base):
    recipe = load_recipe(name)
    trials = {trial.variant: trial.recipe for trial in trials_of(recipe)}
    assert len({(each.model, each.train) for each in trials.values()}) == 20
    assert trials.keys() == recipe.sweep.published.keys()
    assert trials["B, d_k 16"].model.head_widths == (base // 32, base // 8)
    assert trials["big"].model.d_model == 2 * base and not trials["base"].data.test


def test_a_sweep_displaces_neither_a_recipes_run_nor_its_files(tmp_path):
    home, done = Home(tmp_path), {"state": "finished"}
    plain = Record.new(home, load_recipe("demo"), uses=["train/plain"], **done)
    whole = Record.new(home, sweep(seeds=[1]), label="sweep", **done)
    trial = Record.new(home, load_recipe("demo"), sweep=whole.name, trial="a", **done)
    for record in (plain, whole, trial):
        record.save()
        record.share()
    (home.store() / "train/plain/attempt").write("file", b"")
    assert home.store() / "train/plain" not in garbage.find(home)
    assert find_record(home, "demo").name == whole.name  # for `status` and `retry`
    assert not trial.goes_by("demo") and plain.goes_by("demo")
