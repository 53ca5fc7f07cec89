"""The flow on real Ray, Prefect and MLflow. To save their start-up, the tests share one of each."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from importlib import import_module
from pathlib import Path

import lxml.html
import marian
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tasks
import tiny
from commands import ENVIRONMENT, SMALL, curve, wait_until
from engines import STAGES
from file_server import FileServer
from safetensors.torch import load_file
from torch.testing import assert_close
from workspaces import InProcessExecutor

import attnflow
from attnflow.infra.storage.artifact import CacheEntry
from attnflow.infra.storage.folder import Folder
from attnflow.model.backends.loading import open_folder, open_model
from attnflow.model.metrics import measure
from attnflow.model.settings import DecodeSettings
from attnflow.pipelines.cli import main
from attnflow.pipelines.pipeline import pipeline
from attnflow.pipelines.recipe.loading import load_recipe
from attnflow.pipelines.records import garbage_collection as garbage
from attnflow.pipelines.records.record import Record
from attnflow.pipelines.reports.comparison import compare
from attnflow.pipelines.runner.dry_run import dry_run
from attnflow.pipelines.schedules.cron import Cron


@pytest.fixture(scope="module")
def first(engines):
    return engines.run()


@pytest.fixture
def in_process(engines, first, monkeypatch):
    """For a test of what is recorded and logged: its stages work in this process, not on Ray."""
    monkeypatch.setattr(engines, "executor", InProcessExecutor())


def ran(record):
    return [name for name, stage in record.stages.items() if stage.state == "ran"]


def weights(record):
    return Path(record.stages["average"].path, "model.safetensors")


def write_corpus(folder, pairs, extra=()):
    for side, code in enumerate(("en", "de")):
        lines = [*tiny.text("train", code)[:pairs], *(pair[side] for pair in extra)]
        (folder / f"mine.{code}").write_text("\n".join(lines) + "\n")
    return f"data.train={folder}/mine.{{lang}}"


@contextmanager
def meanwhile(action):
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(action)
        yield
        future.result()


def test_a_cached_run_tells_the_same_whole_story_in_mlflow(engines, first):
    again, client = engines.run(), engines.mlflow
    assert (ran(first), ran(again)) == (list(STAGES), [])
    for record in (first, again):
        run = client.get_run(record.run_id)
        assert (run.info.status, run.data.params["model.d_model"]) == ("FINISHED", "16")
        assert {each.dataset.name for each in run.inputs.dataset_inputs} == {
            "train",
            "valid",
            "test",
        }
        assert run.data.metrics["scores/test/bleu"] == first.scores["test"]["bleu"]
        assert run.data.tags["scores.test.signature"].startswith("nrefs:1|case:mixed")
        assert {"version.torch", "hardware.device"} <= run.data.tags.keys()
        assert {f"seconds/{stage}" for stage in STAGES} <= run.data.metrics.keys()
        for name in ("loss", "learning_rate", "gradient_norm", "tokens_per_second"):
            points = curve(client, record.run_id, f"train/{name}")
            assert [step for step, _ in points] == list(range(1, 21))
        assert [step for step, _ in curve(client, record.run_id, "valid/bleu")] == [5, 10, 15, 20]
        assert {"data/kept", "data/leaks/test", "data/tokens"} <= run.data.metrics.keys()
        data_reports = client.list_artifacts(record.run_id, "data")
        assert "data/report.html" in [each.path for each in data_reports]
        translations = client.list_artifacts(record.run_id, "translations")
        assert "translations/test.de.txt" in [each.path for each in translations]
        assert (record.registered, len(run.outputs.model_outputs)) == ("models:/demo/1", 1)


def in_prefect(record, what):
    from prefect import get_client
    from prefect.client.schemas.filters import FlowRunFilter, LogFilter

    own = {"any_": [record.flow_run_id]}
    with get_client(sync_client=True) as client:
        if what == "flow_run":
            return client.read_flow_run(record.flow_run_id)
        if what == "logs":
            return client.read_logs(LogFilter(flow_run_id=own))
        return getattr(client, f"read_{what}")(flow_run_filter=FlowRunFilter(id=own))


def test_prefect_knows_the_stages_their_edges_and_what_each_said(first):
    run, tasks = in_prefect(first, "flow_run"), in_prefect(first, "task_runs")
    assert run.state.is_completed() and run.deployment_id
    names = {task.id: task.name for task in tasks if task.state.is_completed()}
    edges = {t.name: {names[e.id] for each in t.task_inputs.values() for e in each} for t in tasks}
    assert edges == {
        "download": set(),
        "ingest": {"download"},
        "clean": {"ingest"},
        "vocab": {"clean"},
        "tokenize": {"clean", "vocab"},
        "train": {"clean", "vocab", "tokenize"},
        "average": {"clean", "vocab", "train"},
        "evaluate": {"clean", "tokenize", "train", "average"},
        "register": {"clean", "average", "evaluate"},
    }
    artifacts = [(names.get(a.task_run_id), a.type, a.data) for a in in_prefect(first, "artifacts")]
    assert {name for name, kind, _ in artifacts if kind == "markdown"} >= set(STAGES)
    assert ("train", "progress", 100) in artifacts

    def said():
        return {(names.get(each.task_run_id), each.message) for each in in_prefect(first, "logs")}

    wait_until(lambda: any("the first champion" in words for _, words in said()), 30, every=0.5)
    for name, stage in first.stages.items():
        assert any(task == name and stage.summary in words for task, words in said())


@pytest.mark.usefixtures("in_process")
def test_an_outage_is_tried_again_and_a_bug_is_not(engines, first, monkeypatch):
    module, faults = import_module("attnflow.pipelines.stages.average"), []
    build_mean = module.build_mean

    def failing(*arguments):
        if faults:
            raise faults.pop()
        return build_mean(*arguments)

    monkeypatch.setattr(module, "build_mean", failing)
    faults += [ConnectionError("the store is away")]
    tasks = in_prefect(engines.run(until="average"), "task_runs")
    assert {task.name: task.run_count for task in tasks}["average"] == 2
    faults += [KeyError("never reached"), ZeroDivisionError("a bug")]
    failed = engines.run(until="average", state="failed")
    assert (failed.cause, len(faults)) == ("ZeroDivisionError: a bug", 1)
    assert in_prefect(failed, "flow_run").state.message == failed.cause


@pytest.mark.slow
def test_a_bug_in_one_worker_ends_the_others_and_the_run_with_no_restart(
    engines, first, monkeypatch, tmp_path
):
    def buggy(job, device):
        import torch.distributed as dist

        (tmp_path / str(os.getpid())).touch()
        if dist.get_rank() == 1:
            raise ZeroDivisionError("a bug")
        time.sleep(600)  # as in one of NCCL's collectives, which does not notice

    monkeypatch.setattr(
        import_module("attnflow.pipelines.training.launching"), "start_worker", buggy
    )
    record = engines.run("train.seed=5", "compute.workers=2", state="failed")
    assert (record.cause, len(list(tmp_path.iterdir()))) == ("ZeroDivisionError: a bug", 2)
    assert time.time() - max(path.stat().st_mtime for path in tmp_path.iterdir()) < 30
    wait_until(lambda: not any(psutil.pid_exists(int(p.name)) for p in tmp_path.iterdir()), 10)


def test_a_refusal_before_the_first_stage_is_the_flow_runs_own_failure(engines):
    record = engines.run("data.mirror=/nowhere", starter="dispatcher", state="failed")
    state = in_prefect(record, "flow_run").state
    assert (state.type, state.message) == ("FAILED", "data.mirror: /nowhere is not a folder.")


@pytest.mark.slow
def test_actors_load_once_see_whole_shards_and_pass_an_error_on_as_it_is(engines, tmp_path):
    from attnflow.infra.cluster.datasets import ShardDataset

    def load():
        tempfile.mkstemp(dir=tmp_path)
        return lambda rows: rows.append_column("rows", pa.repeat(len(rows), len(rows)))

    def refuse(rows):
        raise attnflow.InputError("a.txt:3: no")

    count = 2 * (workers := engines.cluster.total("CPU")) + 3
    readers = [partial(pa.table, {"n": [n] * (n + 1)}) for n in range(count)]
    shards = ShardDataset(engines.cluster, lambda: nullcontext(lambda *_: None), readers)
    written = shards.map_on_actors(load).write(lambda shard, rows: rows.to_pylist())
    assert written == {n: [{"n": n, "rows": n + 1}] * (n + 1) for n in range(count)}
    assert 1 <= len(list(tmp_path.iterdir())) <= workers
    with pytest.raises(attnflow.InputError) as caught:
        shards.map_batches(refuse).collect()
    assert str(caught.value) == "a.txt:3: no"


@pytest.mark.usefixtures("in_process")
def test_a_password_in_an_address_works_and_shows_nowhere(engines, tmp_path):
    from attnflow.pipelines.orchestration import deployments
    from attnflow.pipelines.runs.requests import new_run
    from attnflow.pipelines.schedules import managing as schedules

    rows = zip(*(tiny.text("train", code)[:50] for code in ("en", "de")), strict=True)
    with FileServer() as server:
        url = server.add("a.tsv", "".join(f"{a}\t{b}\n" for a, b in rows).encode())
        url = url.replace("://", "://me:hunter2@") + "?token=hunter3"
        record = engines.start(new_run("demo", ["name=secret", f"data.train={url}"], "ingest", []))
    assert record.state == "finished", record.cause
    schedules.deploy(record.recipe, Cron.of("0 2 1 1 *", "UTC"), engines.home)
    deployment = schedules.find("secret")
    assert deployments.revealed(deployment.parameters["recipe"], deployment) == record.recipe
    seen = [
        deployment,
        *(in_prefect(record, what) for what in ("flow_run", "task_runs", "logs", "artifacts")),
        engines.mlflow.get_run(record.run_id).to_dictionary(),
        artifact(engines, record, "recipe.yaml", tmp_path),
        (engines.home.store() / "runs").read(f"{record.name}.json"),
    ]
    assert "a.tsv" in repr(seen) and "hunter" not in repr(seen)
    schedules.remove("secret")


def test_the_folder_the_run_and_the_registered_model_all_translate_as_scored(engines, first):
    texts = tiny.text("test", "en")[:5]
    scored = Path(first.stages["evaluate"].path, "test.de").read_text().splitlines()[:5]
    for model in (first.name, first.run_id[:8], "models:/demo/1"):
        assert attnflow.load(model).translate(texts) == scored
    assert len(attnflow.load(first.stages["average"].path).translate(texts)) == 5

    # Python's -S leaves out the editable install, so the model must bring its own code.
    code = f"""
import json, sys, sysconfig
sys.path.append({json.dumps(next(p for p in sys.path if p.endswith("site-packages")))})
import mlflow
mlflow.set_tracking_uri({json.dumps(engines.home.tracking_uri)})
print(json.dumps(mlflow.pyfunc.load_model("models:/demo/1").predict({texts})))
"""
    environment = ENVIRONMENT | attnflow.infra.SWITCHES
    output = subprocess.check_output([sys.executable, "-SPc", code], env=environment)
    assert json.loads(output) == scored


def test_the_sacrebleu_command_gives_the_same_score(first, tmp_path):
    (tmp_path / "reference").write_text("\n".join(tiny.text("test", "de")) + "\n")
    translations = Path(first.stages["evaluate"].path, "test.de")
    command = [sys.executable, "-m", "sacrebleu", tmp_path / "reference", "-i", translations]
    theirs = float(subprocess.check_output([*command, "-b", "-w", "8"]))
    assert theirs == pytest.approx(first.scores["test"]["bleu"], abs=1e-6)


@pytest.mark.usefixtures("in_process")
def test_another_beam_is_only_scored_and_registered_and_a_dry_run_says_why(engines, first):
    plan = dry_run(pipeline, engines.record("decode.beam=1"))
    assert [entry["state"] for entry in plan.values()] == ["cached"] * 7 + ["would run", "may run"]
    assert plan["evaluate"]["reason"] == "decode.beam went from 2 to 1"
    # A registered version holds its decoding settings, so other settings make another one.
    assert ran(engines.run("decode.beam=1")) == ["evaluate", "register"]


def artifact(engines, record, name, folder):
    return Path(engines.mlflow.download_artifacts(record.run_id, name, folder)).read_text()


def test_a_run_explains_itself_and_links_to_prefect_and_back(engines, first, tmp_path):
    from prefect import get_client

    run, test = engines.mlflow.get_run(first.run_id), first.scores["test"]
    note = run.data.tags["mlflow.note.content"]
    assert f"{test['ter']:.2f} ± {test['ter_ci']:.2f}" in note and "`attnflow run " in note
    assert f"{os.environ['PREFECT_API_URL'][:-4]}/v2/runs/flow-run/{first.flow_run_id})" in note
    assert run.data.params["data.test.test"] == "synthetic://demo/test.{lang}"
    assert run.data.metrics["scores/test/chrfpp_ci"] == test["chrfpp_ci"] > 0
    with get_client(sync_client=True) as client:
        links = [a.data for a in client.read_artifacts() if str(a.flow_run_id) == first.flow_run_id]
    assert f"/runs/{first.run_id}?workflowType=machine_learning" in str(links)

    page = artifact(engines, first, "report.html", tmp_path)
    assert page == Path(first.stages["evaluate"].facts["report"]).read_text()
    for words in ("step 15", "the last checkpoint, step 20", "Decoder self-attention, layer 1"):
        assert words in page
    assert artifact(engines, first, "samples.txt", tmp_path).count("step 20") == 4


@pytest.mark.usefixtures("in_process")
def test_the_gain_of_averaging_is_over_a_run_that_keeps_only_the_last_checkpoint(engines, first):
    last = engines.run("average.last=1", until="evaluate")
    gain = first.scores["valid"]["bleu"] - last.scores["valid"]["bleu"]
    assert engines.mlflow.get_run(first.run_id).data.metrics["averaging/valid_bleu_gain"] == gain
    assert "Nothing was averaged" in Path(last.stages["evaluate"].facts["report"]).read_text()

    result = compare([first, last])
    assert result["differences"] == {"average.last": [3, 1]}
    outputs = [
        Path(each.stages["evaluate"].path, "test.de").read_text().splitlines()
        for each in (first, last)
    ]
    before, after = (measure(["chrf"], each, [tiny.text("test", "de")])["chrf"] for each in outputs)
    ours = result["sets"]["test"]["systems"][1]
    assert (ours["chrf"], ours["chrf_p"]) == (after.score, after.p_value(before))
    most = ours["changed_most"][0]
    assert [most["before"], most["after"]] == [each[most["line"] - 1] for each in outputs]


@pytest.mark.usefixtures("in_process")
def test_further_references_count_and_other_text_is_not_compared(engines, first, tmp_path, capsys):
    own = Path(first.stages["evaluate"].path, "test.de")
    source = f"{{path: 'synthetic://demo/test.{{lang}}', references: '{own}'}}"
    both = engines.run(f"data.test={source}", until="evaluate")
    assert ran(both) == ["download", "ingest", "evaluate"]
    assert both.scores["test"]["ter"] < 1 and both.scores["test"]["signature"][:7] == "nrefs:2"
    with pytest.raises(attnflow.InputError, match="on test: it was different text"):
        compare([first, both])
    main(["compare", first.name, both.name, "--set", "valid"])
    assert "+0.00 p=1.0000" in capsys.readouterr().out


@pytest.mark.usefixtures("in_process")
def test_compute_settings_and_rerun_leave_later_stages_cached(engines, first):
    assert ran(engines.run("compute.micro_batch_tokens=7", rerun=["vocab"])) == ["vocab"]


@pytest.mark.slow
@pytest.mark.usefixtures("in_process")
def test_more_steps_carry_on_and_the_champion_moves_only_by_the_margin(engines, first):
    longer = engines.run("train.steps=150", "registry.margin=100")
    assert ran(longer) == ["train", "average", "evaluate", "register"]
    old, new = (
        {p.step: p.timestamp for p in engines.mlflow.get_metric_history(r.run_id, "train/loss")}
        for r in (first, longer)
    )
    assert len(new) == 150 and old.items() <= new.items()  # the first 20 were not made again

    def champion():
        return int(engines.mlflow.get_model_version_by_alias("demo", "champion").version)

    metrics = engines.mlflow.get_run(longer.run_id).data.metrics
    assert metrics["champion/holder_bleu"] == pytest.approx(first.scores["valid"]["bleu"])
    assert metrics["champion/challenger_bleu"] > metrics["champion/holder_bleu"] and champion() == 1
    engines.run("train.steps=150")
    assert champion() == longer.stages["register"].facts["version"] > 1
    assert ran(engines.run("average.best=2", until="average")) == ["average"]


def events_of(record):
    """The names and payloads of its attnflow events, once Prefect has stored one."""
    from prefect import get_client

    asked = {"event": {"prefix": ["attnflow."]}}
    asked["resource"] = {"id": [f"prefect.flow-run.{record.flow_run_id}"]}
    with get_client(sync_client=True) as client:
        read = partial(client.request, "POST", "/events/filter", json={"filter": asked})
        found = wait_until(lambda: read().json()["events"], 30, every=0.5)
    return [(each["event"], each["payload"]) for each in found]


@pytest.mark.usefixtures("in_process")
def test_a_first_version_below_a_floor_is_rejected_and_its_one_event_says_so(engines, first):
    record = engines.run("name=gated", "registry.require={test.chrf: 99}", state="failed")
    figures = f"test chrF is {first.scores['test']['chrf']:.2f}, and must be at least 99"
    assert record.exit_status == 1 and figures in record.cause
    assert engines.mlflow.get_registered_model("gated").aliases == {}
    assert figures in engines.mlflow.get_model_version("gated", "1").description
    ((name, told),) = events_of(record)
    assert (name, told["cause"]) == ("attnflow.run.rejected", record.cause)
    assert told["scores"]["test"]["bleu"] == first.scores["test"]["bleu"]
    assert record.run_id in told["mlflow"] and told["prefect"].endswith(record.flow_run_id)
    assert told["registered"] == "models:/gated/1"
    assert [name for name, _ in events_of(first)] == ["attnflow.run.promoted"]

    other = engines.run("name=gated", "data.source=de", "data.target=en", state="failed")
    assert (other.exit_status, other.stages, other.run_id) == (2, {}, None)
    assert "gated translates en to de, and this recipe translates de to en" in other.cause


def test_a_name_that_holds_another_task_is_refused_before_any_stage(engines, first, tmp_path):
    other = engines.run(*for_task(tmp_path, "demo", "classify"), state="failed")
    assert (other.exit_status, other.stages, other.run_id) == (2, {}, None)
    assert "demo is registered for the task translate, and this recipe's is classify" in other.cause


@pytest.mark.usefixtures("in_process")
def test_a_corpus_that_has_shrunk_too_far_fails_in_clean(engines, first, tmp_path):
    shrunk = write_corpus(tmp_path, 90), "registry.max_shrink=0.2"
    record = engines.run(*shrunk, state="failed")
    before = first.stages["clean"].summary.split()[0]
    assert "90 pairs kept, where the champion" in record.cause and f"had {before}." in record.cause
    assert (record.exit_status, record.verdict, [*record.stages][-1]) == (1, "rejected", "clean")
    assert dry_run(pipeline, engines.record(*shrunk))["clean"]["state"] == "cached"
    engines.run(*shrunk, "name=no-champion-yet", until="clean")


@pytest.mark.usefixtures("in_process")
def test_fine_tuning_makes_its_own_updates_and_does_not_chase_its_own_champion(
    engines, first, tmp_path
):
    asked = "name=tuned", "train.steps=10", "train.weight_decay=0.1", "export.ctranslate2=int8"
    asked += (write_corpus(tmp_path, 200), "finetune.freeze=[encoder]")
    asked += ("train.schedule=inverse_sqrt",)  # the parent's, where fine-tuning's own is linear
    tuned = engines.run(*asked, f"finetune.model={first.name}")

    # The parent made 20 steps. This makes 10 more, warming up as the parent did at its start.
    rates = [curve(engines.mlflow, each.run_id, "train/learning_rate") for each in (first, tuned)]
    assert rates[1] == rates[0][:10]
    before, after = (load_file(weights(each)) for each in (first, tuned))
    same = {name for name in before if before[name].equal(after[name])}
    assert same == {name for name in before if name.startswith("encoder.")}

    run = engines.mlflow.get_run(tuned.run_id)
    assert (run.data.tags["parent.run_id"], tuned.parent.reference) == (first.run_id, first.name)
    assert tuned.scores["test"]["parent_chrf"] == first.scores["test"]["chrf"]
    assert run.data.metrics["parent/test/bleu"] == first.scores["test"]["bleu"]
    export = tuned.exports["ctranslate2-int8"]
    assert (
        run.data.metrics["exports/ctranslate2-int8/test/chrf"] == export["scores"]["test"]["chrf"]
    )
    logged = engines.mlflow.download_artifacts(tuned.run_id, "exports/ctranslate2-int8", tmp_path)
    assert Path(logged, "model.bin").read_bytes() == Path(export["path"], "model.bin").read_bytes()

    again = engines.run(*asked, "finetune.model=models:/tuned@champion")
    assert (ran(again), again.registered) == ([], "models:/tuned/1")


@pytest.mark.slow
def test_a_schedule_from_champion_trains_once_for_each_change_of_its_data(engines, tmp_path):
    common = "name=memory", "registry.margin=-100"  # every new model is promoted
    engines.run(*common, write_corpus(tmp_path, 100))

    def tick(pairs, **fields):
        corpus, parent = write_corpus(tmp_path, pairs), "finetune.model=models:/memory@champion"
        return engines.run(*common, corpus, parent, "train.steps=10", **fields)

    runs = [tick(pairs) for pairs in (150, 150, 200)]
    paused = tick(250, until="tokenize")
    runs += [tick(200), tick(300)]
    assert [("train" in ran(r), r.parent.reference[-1], r.registered[-1]) for r in runs] == [
        (True, "1", "2"),
        (False, "1", "2"),
        (True, "2", "3"),
        (False, "2", "3"),
        (True, "3", "4"),
    ]
    write_corpus(tmp_path, 250)
    paused.until = "average"
    assert engines.retry(paused).parent.reference == "models:/memory/3"  # though champion is now 4


@pytest.mark.slow
def test_a_marian_model_is_fine_tuned_exported_and_registered(engines, tmp_path):
    parent = marian.make(tmp_path / "opus", steps=100)
    given = load_recipe("demo", SMALL).document() | {"name": "opus", "model": {}}
    overrides = f"finetune.model={parent}", "export={huggingface: fp32, ctranslate2: fp32}"
    record = engines.record()
    settings = "decode.beam=1", "train.steps=100", "train.checkpoint_every=25", "average.last=1"
    record.recipe = load_recipe(
        given, [*overrides, *settings, "train.learning_rate=0.003"]
    ).document()
    tuned = engines.start(record)
    assert tuned.state == "finished", tuned.cause
    scores = tuned.scores["test"]
    assert scores["chrf"] > scores["parent_chrf"] > 10
    exported = [export["scores"]["test"]["chrf"] for export in tuned.exports.values()]
    assert exported == pytest.approx([scores["chrf"]] * 2, abs=1)
    scored = Path(tuned.stages["evaluate"].path, "test.de").read_text().splitlines()[:5]
    assert attnflow.load(tuned.registered).translate(tiny.text("test", "en")[:5]) == scored


@pytest.mark.usefixtures("in_process")
def test_a_deleted_shard_is_rebuilt_and_nothing_after_it(engines, first):
    (shard,) = Path(first.stages["tokenize"].path).glob("train/*.parquet")
    shard.unlink()
    assert dry_run(pipeline, engines.record())["tokenize"]["reason"] == "its files are damaged"
    assert ran(engines.run(until="average")) == ["tokenize"]


@pytest.mark.usefixtures("in_process")
def test_losing_most_of_a_corpus_warns_and_losing_all_fails_at_once(engines, tmp_path):
    corpus, code = write_corpus(tmp_path, 100), tmp_path / "mine.py"
    code.write_text("def few(s, t): return len(s) % 5 == 0\ndef none(s, t): return False\n")
    few = engines.run(corpus, f"clean.filter={code}:few", until="clean")
    assert "MOST OF THE" in engines.mlflow.get_run(few.run_id).data.tags["warning.clean"]
    none = engines.run(corpus, f"clean.filter={code}:none", state="failed")
    assert none.exit_status == 2 and "The rule `filter` took 100" in none.cause
    assert engines.mlflow.get_run(none.run_id).info.status == "FAILED"
    assert none.stages["clean"].state == "failed"


@pytest.mark.usefixtures("in_process")
def test_a_retry_keeps_its_inputs_and_its_mlflow_run_and_shows_what_changed(engines, tmp_path):
    corpus = write_corpus(tmp_path, 120)
    record = engines.run(corpus, f"description={'x' * 7000}", until="ingest")
    write_corpus(tmp_path, 7)
    record.until, record.recipe["compute"]["workers"] = "clean", 2
    retried = engines.retry(record)
    assert (retried.run_id, ran(retried)) == (record.run_id, ["clean"])
    assert retried.stages["clean"].summary.startswith("120 pairs")
    parameters = engines.mlflow.get_run(record.run_id).data.params
    assert (parameters["compute.workers"], parameters["attempt_2.compute.workers"]) == ("null", "2")
    assert len(parameters["description"]) == 6000
    stored = engines.mlflow.download_artifacts(record.run_id, "recipe.yaml", tmp_path)
    assert load_recipe(stored).description == "x" * 7000


@pytest.mark.slow
def test_two_ray_train_workers_and_small_micro_batches_train_as_one_worker_does(engines):
    plain = "model.dropout=0", "train.optimizer=adam", "train.learning_rate=0.001"
    one = engines.run(*plain, until="average")
    split = "compute.workers=2", "compute.micro_batch_tokens=50"
    two = engines.run(*plain, *split, until="average", rerun=["train"])
    assert engines.mlflow.get_run(two.run_id).data.tags["hardware.workers"] == "2"
    for name in ("train/loss", "train/gradient_norm", "valid/loss"):
        curves = [dict(curve(engines.mlflow, each.run_id, name)) for each in (one, two)]
        assert curves[1] == pytest.approx(curves[0], rel=1e-4)
    assert_close(
        *(load_file(weights(r))["embedding.weight"] for r in (one, two)), rtol=0, atol=1e-4
    )


@pytest.mark.usefixtures("in_process")
def test_a_users_attention_is_trained_registered_and_trusted_only_at_home(
    engines, tmp_path, capsys
):
    file = Path(shutil.copy(tiny.EXAMPLES / "alibi.py", tmp_path))
    words = "name=alibi", f"model.attention={file}:Alibi"
    begun = engines.run(*words, until="tokenize")
    file.write_text(file.read_text().replace("-8 *", "-4 *"))
    record = engines.start(begun.next_attempt())  # with the file as the run first read it
    folder, texts = Path(record.stages["average"].path), tiny.text("test", "en")[:3]
    assert (folder / "alibi.py").read_bytes() == (tiny.EXAMPLES / "alibi.py").read_bytes()
    assert dry_run(pipeline, engines.record(*words))["train"]["reason"] == "model.code changed"
    moved = engines.record(words[0], f"model.attention={tiny.EXAMPLES}/alibi.py:Alibi")
    assert dry_run(pipeline, moved)["evaluate"]["state"] == "cached"

    scored = Path(record.stages["evaluate"].path, "test.de").read_text().splitlines()[:3]
    for model in (record.name, "models:/alibi@champion"):
        assert attnflow.load(model).translate(texts) == scored
    copy = shutil.copytree(folder, tmp_path / "theirs")
    own = attnflow.load(folder).translate(texts)
    with pytest.raises(attnflow.InputError, match=r"Python code in its alibi\.py.*--trust-code"):
        attnflow.load(copy)
    main(["translate", str(copy), *texts, "--trust-code"])
    assert capsys.readouterr().out.splitlines() == own

    for each in (record, moved):  # as if somebody else had registered it on a shared server
        shutil.rmtree(each.folder, ignore_errors=True)
    with pytest.raises(attnflow.InputError, match="models:/alibi/1 would run"):
        attnflow.load("models:/alibi@champion")


@pytest.mark.slow
def test_a_users_network_trains_on_two_workers_resumes_is_served_and_fine_tuned(engines, tmp_path):
    from mlflow.pyfunc import load_model

    lstm = f"model={{network: '{tiny.EXAMPLES}/lstm.py:Seq2Seq', network_options: {{hidden: 16}}}}"
    words = "name=lstm", lstm, "compute.workers=2"
    engines.run(*words, "train.steps=10", until="train")
    resumed = engines.run(*words)
    bits, texts = weights(resumed).read_bytes(), tiny.text("test", "en")[:3]
    assert weights(engines.run(*words, rerun=["train"], until="average")).read_bytes() == bits
    assert load_model(resumed.registered).predict(texts) == attnflow.load("lstm").translate(texts)

    copy = shutil.copytree(resumed.stages["average"].path, tmp_path / "theirs")
    tuning = "name=tuned", f"finetune.model={copy}", "train.steps=5"
    assert "--trust-code" in engines.run(*tuning, state="failed").cause
    tuned = engines.run(*tuning, lstm, until="evaluate")
    assert tuned.scores["test"]["parent_bleu"] == resumed.scores["test"]["bleu"]


@pytest.mark.slow
def test_a_stalled_worker_is_restarted(engines):
    store, stalled = Path(engines.home.store().path), []
    earlier = set(store.glob("trajectories/*"))

    def freeze():
        wait_until(
            lambda: [
                p for p in store.glob("trajectories/*/states/*") if p.parents[1] not in earlier
            ]
        )
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if "RayTrainWorker" in process.cmdline()[0]:
                    process.suspend()
                    stalled.append(process)

    with meanwhile(freeze):
        record = engines.run(
            "train.steps=100", "train.seed=2", "compute.stall_seconds=12", until="train"
        )
    for process in stalled:
        with suppress(psutil.Error):
            process.kill()
    assert stalled
    assert [step for step, _ in curve(engines.mlflow, record.run_id, "train/loss")] == list(
        range(1, 101)
    )


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m,mode=700", "tmpfs", tmp_path]
    if subprocess.run(mount, capture_output=True, check=False).returncode:
        pytest.skip("needs the right to mount a small file system")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.mark.slow
def test_a_full_disk_is_foreseen_or_else_loses_nothing_and_says_so(engines, small_disk):
    storage, filler = f"compute.storage={small_disk}", small_disk / "filler"
    too_big = engines.run(storage, "model.d_ff=8192", state="failed")
    assert "for checkpoints" in too_big.cause and "attnflow gc" in too_big.cause

    def fill():
        wait_until(
            lambda: list(small_disk.glob("trajectories/*/states/*/manifest.json")), every=0.01
        )
        with filler.open("wb") as file:  # room for some points on the curves, but no checkpoint
            os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(small_disk).free - 150_000)

    with meanwhile(fill):
        record = engines.run(storage, "train.steps=150", until="average", state="failed")
    assert "The disk is full" in record.cause and "trajectories" in record.cause
    assert any(
        CacheEntry(Folder.at(path)).find() for path in small_disk.glob("trajectories/*/states/*")
    )
    filler.unlink()
    unbroken = engines.run("train.steps=150", until="average")
    assert weights(engines.retry(record)).read_bytes() == weights(unbroken).read_bytes()


def test_a_schedule_can_go_to_a_work_pool_and_be_listed_and_removed(engines):
    from prefect import get_client
    from prefect.client.schemas.actions import WorkPoolCreate

    from attnflow.pipelines.schedules import managing as schedules
    from attnflow.pipelines.schedules.overview import lines, overview

    recipe, cron = load_recipe("demo").document(), Cron.of("0 2 * * *", "Europe/Berlin")
    with pytest.raises(attnflow.InputError, match="no work pool"):
        schedules.deploy(recipe, cron, engines.home, "training")
    with get_client(sync_client=True) as client:
        client.create_work_pool(WorkPoolCreate(name="training", type="process"))
        schedules.deploy(recipe, cron, engines.home, "training")
        deployment = client.read_deployment_by_name("attnflow/demo")
    assert deployment.entrypoint == "attnflow.pipelines.flow.text_to_model"
    (facts,) = overview(engines.home)
    title, upcoming, last, _ = lines(facts)
    assert title.endswith(
        '"0 2 * * *" (Europe/Berlin)  on the pool training, which no worker serves'
    )
    assert "T02:00:00+0" in facts["next_run"] and "next" in upcoming and last.endswith("none")
    with pytest.raises(attnflow.InputError, match="the schedule demo translates en to de"):
        schedules.check_name(load_recipe("demo", "data.target=fr"), engines.home)
    schedules.remove("demo")
    assert overview(engines.home) == []


def test_a_sweep_shares_its_stages_outlives_a_failure_and_then_finishes(engines, first, tmp_path):
    for code in ("en", "de"):
        (tmp_path / f"later.{code}").write_text("")
    variants = {
        "=<b>greedy</b>": {"decode.beam": 1, "decode.max_extra_tokens": 2},
        "broken": {"data.test": f"{tmp_path}/later.{{lang}}"},
        "base": {},
    }
    record = engines.record(f"sweep={json.dumps({'variants': variants})}")
    record = engines.start(record)
    assert (record.state, record.cause) == ("failed", "1 of 3 runs failed.")
    runs = {row["name"]: row["runs"][0] for row in record.variants}
    assert list(runs)[-1] == "broken" and "set is empty" in runs["broken"]["cause"]
    records = {name: Record.load(engines.home.runs / run["name"]) for name, run in runs.items()}
    assert (ran(records["base"]), ran(records["=<b>greedy</b>"])) == ([], ["evaluate"])
    page = (record.folder / "report.html").read_text()
    assert "=&lt;b&gt;greedy" in page and "<b>greedy" not in page
    note = engines.mlflow.get_run(record.run_id).data.tags["mlflow.note.content"]
    assert "3 variants, 1 without a score: " in note and "[Report](" in note and "<b>" not in note

    again = engines.retry(record)
    assert [row["runs"][0]["run_id"] for row in again.variants] == [
        r["run_id"] for r in runs.values()
    ]
    assert [Record.load(each.folder).attempt for each in records.values()] == [1, 1, 2]
    query = f"tags.mlflow.parentRunId = '{record.run_id}'"
    subflows = [in_prefect(each, "flow_run") for each in records.values()]
    assert all(each.deployment_id and each.parent_task_run_id for each in subflows)
    assert [each.run_count for each in subflows] == [1, 1, 2]
    nested = engines.mlflow.search_runs([record.experiment_id], query)
    assert sorted(run.info.status for run in nested) == ["FAILED", "FINISHED", "FINISHED"]


@pytest.mark.slow
def test_a_run_is_a_teacher_on_rays_workers(engines, first, tmp_path):
    lines = tiny.text("train", "en")[:30]
    (tmp_path / "lines.txt").write_text("\n".join(lines))
    source = {"path": f"{tmp_path}/lines.txt", "model": first.name, "beam": 1}
    record = engines.run(f"data.train={json.dumps([source])}", until="synthesize")
    pairs = pq.read_table(sorted(Path(record.stages["synthesize"].path).glob("pairs/*")))
    folder = open_folder(Path(first.stages["average"].path))
    made = open_model(folder, DecodeSettings(beam=1)).translate(lines)
    assert (pairs["source"].to_pylist(), pairs["target"].to_pylist()) == (lines, made)


def test_a_stored_flow_run_with_parameters_that_the_flow_lacks_is_retried(engines):
    from prefect import get_client

    record = engines.run(until="download")
    stored = {"recipe": record.recipe, "home": "/elsewhere", "run_name": record.name}
    with get_client(sync_client=True) as client:
        client.update_flow_run(record.flow_run_id, parameters=stored)
    retried = engines.retry(record)
    assert (retried.state, retried.flow_run_id) == ("finished", record.flow_run_id)


def test_a_time_limit_stops_a_run(engines):
    record = engines.run("compute.time_limit_minutes=0.0001", state="stopped")
    assert (record.exit_status, record.cause) == (75, "Stopped at the time limit.")


@pytest.mark.usefixtures("in_process")
def test_gc_keeps_the_newest_run_unfinished_runs_and_registered_models(engines, first):
    stopped = engines.record("train.seed=9", state="stopped", uses=["trajectories/needed"])
    stopped.share()
    store = engines.home.store()
    for name in ("trajectories/needed", "trajectories/unknown", f"{first.model}/lost-attempt"):
        (store / name).write("file", b"x")
    engines.run("train.steps=25")
    found = list(garbage.find(engines.home))
    garbage.delete(engines.home, found)

    assert {store / "trajectories/unknown", store / first.model / "lost-attempt"} <= set(found)
    assert (store / "trajectories/needed").read("file") == b"x"
    assert first.model_artifact() and not garbage.find(engines.home)
    assert ran(engines.run("train.steps=25")) == []
    freed = garbage.find(engines.home, {stopped.name}).keys() - garbage.find(engines.home).keys()
    assert freed == {store / "trajectories/needed"}


def for_task(folder, name, task=None):
    """Overrides for a run on a small table, which has texts, labels and summaries."""
    texts, labels = tasks.corpus(tasks.TASKS["classify"], "train")
    rows = [
        {"text": text, "label": f"<b>{label}", "summary": [text[:12], "A text."][: 1 + n % 2]}
        for n, (text, label) in enumerate(zip(texts[:300], labels, strict=False))
    ]
    for file, part in (("train", rows[:270]), ("valid", rows[270:])):
        (folder / f"{file}.jsonl").write_text("\n".join(map(json.dumps, part)))
    data = [f"data.{file}={folder}/{file}.jsonl" for file in ("train", "valid")]
    return f"name={name}", f"task={task or name}", *data, "data.test={}", "model.max_length=32"


def served(engines, record, texts):
    import mlflow

    from attnflow.infra.tracking.client import pointing_at

    with pointing_at(engines.home):
        return mlflow.pyfunc.load_model(record.registered).predict(texts)


@pytest.mark.slow
def test_a_language_model_is_compared_across_vocabularies_and_its_champion_has_fewer_bits(
    engines, tmp_path
):
    overrides = for_task(tmp_path, "language_model")
    worse = engines.run(*overrides, "vocab.type=char")
    better = engines.run(*overrides, "train.learning_rate=0.03")
    bits = [each.scores["valid"]["bits_per_byte"] for each in (worse, better)]
    assert bits[1] < bits[0] and better.stages["register"].facts["champion"]
    _, tested = compare([worse, better])["sets"]["valid"]["systems"]
    assert tested["bits_per_byte_p"] < 0.05 and "loss" not in tested and tested["changed"] == 30
    assert served(engines, better, ["The"]) == attnflow.load(better.name).generate(["The"])
    assert "Decoder self-attention" in Path(better.stages["evaluate"].facts["report"]).read_text()


@pytest.mark.slow
def test_a_classifier_starts_from_a_masked_model_and_shows_its_confusion(engines, tmp_path):
    masked = engines.run(*for_task(tmp_path, "masked_lm"))
    assert 0 <= masked.scores["valid"]["accuracy"] < 1 < masked.scores["valid"]["loss"]
    start = f"finetune={{model: {masked.name}, freeze: [embedding]}}"
    record = engines.run(*for_task(tmp_path, "classify"), start, "train.valid_metric=accuracy")
    kept = (load_file(weights(each))["embedding.weight"] for each in (masked, record))
    assert_close(*kept)

    scores, page = (
        record.scores["valid"],
        lxml.html.parse(record.stages["evaluate"].facts["report"]),
    )
    right = sum(row.get(label, 0) for label, row in scores["confusion"].items())
    assert scores["accuracy"] == pytest.approx(right / 30)
    assert page.xpath("//th/bdi/text()") == ["<b>clauses", "<b>plain"] * 2
    assert served(engines, record, ["A dog."]) == attnflow.load(record.name).classify(["A dog."])

    easier = engines.run(*for_task(tmp_path, "masked_lm"), "vocab.type=char")
    assert easier.stages["register"].summary.endswith(
        "has another vocabulary, noise or model.max_length"
    )
    (tmp_path / "floats.txt").write_text("1.0 A dog.\n")
    unseen = engines.run(
        *for_task(tmp_path, "classify"), f"data.valid={tmp_path}/floats.txt", state="failed"
    )
    assert "no training text has, such as '1.0'" in unseen.cause
    other = engines.run(*for_task(tmp_path, "classify", "masked_lm"), state="failed")
    assert "is registered for the task classify" in other.cause
    with pytest.raises(attnflow.InputError, match="different tasks"):
        compare([masked, record])


@pytest.mark.slow
def test_a_summarizer_is_pretrained_once_for_all_the_runs_of_a_sweep(engines, tmp_path):
    overrides = *for_task(tmp_path, "summarize"), "pretrain={steps: 8, batch_tokens: 256}"
    record = engines.run(*overrides)
    assert list(record.stages)[4:7] == ["tokenize", "pretrain", "train"]
    assert record.scores["valid"]["signature"].startswith("nrefs:var|")  # one or two summaries
    assert len(curve(engines.mlflow, record.run_id, "pretrain/train/loss")) == 8
    assert len(curve(engines.mlflow, record.run_id, "train/loss")) == 20
    assert attnflow.load(record.stages["pretrain"].path).fill(["A <mask>."])[0]

    swept = engines.start(engines.record(*overrides, "sweep.grid={decode.beam: [1, 2]}"))
    rouges = [row["scores"]["valid"]["rouge1"]["mean"] for row in swept.variants]
    assert rouges == sorted(rouges, reverse=True) and record.scores["valid"]["rouge1"] in rouges
    runs = [Record.load(engines.home.runs / row["runs"][0]["name"]) for row in swept.variants]
    assert {stage for run in runs for stage in ran(run)} == {"evaluate"}
