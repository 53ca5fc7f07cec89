"""Recipes and commands that start from a checkpoint of `transformers`."""

import json
import os
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pretrained
import psutil
import pytest
import tasks
import tiny
import transformers as tf
from commands import wait_until
from safetensors.torch import load_file

import attnflow
from attnflow import InputError
from attnflow.infra.home import Home
from attnflow.model.backends.finetuning import Tuning
from attnflow.model.settings import TrainSettings
from attnflow.pipelines.models.references import find
from attnflow.pipelines.recipe.inheritance import inherit, use_in
from attnflow.pipelines.recipe.loading import load_recipe
from attnflow.pipelines.records.record import Record

DATA = {"source": "en", "target": "de", "train": "synthetic://demo/train.{lang}"}
LANGUAGES = "--source", "en", "--target", "de"


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    return pretrained.make("t5", tmp_path_factory.mktemp("public") / "t5", initializer_factor=1.0)


def write_pairs(path, split, count):
    pairs = zip(*(tiny.text(split, code)[:count] for code in ("en", "de")), strict=True)
    path.write_text("".join(f"{{{a}}}\t{{{b}}}\n" for a, b in pairs))
    return str(path)


def recipe_for(parent, *overrides, **more):
    values = {"name": "tuned", "finetune": {"model": str(parent)}, "data": DATA} | more
    return load_recipe(values, overrides)


def inherited(parent, *overrides):
    recipe = recipe_for(parent, *overrides)
    folder = find(str(parent), Home.find()).read().fitted(use_in(recipe), "it")
    return inherit(recipe, b"", folder)


def test_what_a_recipe_leaves_out_suits_fine_tuning_and_what_it_gives_stays(t5):
    def planned(*overrides):
        stored = load_recipe(inherited(t5, *overrides).document())  # as a retry reads it
        defaults = find(str(t5), Home.find()).read().backend.finetuning_defaults
        tuning = Tuning(
            defaults(bool(stored.finetune.lora)), stored.left_to_parent, stored.finetune.lora
        )
        return tuning.training(stored.train, 50_000, lambda size: 50_000 // size), stored

    usual, _ = planned()
    assert (usual.steps, usual.warmup_steps, usual.checkpoint_every) == (3 * 97, 14, 73)
    assert (usual.schedule, usual.batch_tokens, usual.epochs) == ("linear", 512, None)
    assert planned("finetune.lora.rank=4")[0].learning_rate > usual.learning_rate
    assert planned("train.epochs=0.5", "train.batch_tokens=1000")[0].steps == 25
    given, stored = planned("train={steps: 100000, schedule: inverse_sqrt}", "average.last=5")
    assert (given.steps, given.schedule) == (100_000, "inverse_sqrt")
    assert "average" not in stored.left_to_parent


def test_the_later_of_steps_and_epochs_counts():
    def steps(*overrides):
        recipe = load_recipe(load_recipe("demo", overrides).document())
        return recipe.train.in_steps(lambda _: 10).steps

    assert (steps("train.epochs=3"), steps("train.epochs=3", "train.steps=7")) == (30, 7)
    assert TrainSettings().in_steps(None) == TrainSettings()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["finetune.prompt=translate"], r"prompt must hold \{text\} once"),
        (["finetune.lora.rnk=4"], "Did you mean finetune.lora.rank"),
        (["finetune.lora={}", "train.ema_decay=0.9", "average.ema=true"], "product of two"),
        (["model.d_model=8"], "has 16.* only dropout and max_length may change"),
        (["model.max_length=9999999"], "model.max_length can be at most"),
        (["finetune.freeze=[embedding]"], "such parts as shared, encoder.block.0"),
        (["task=language_model"], "encoder-decoder, and cannot learn the task language_model"),
        (["task=summarize", "pretrain.steps=5"], "pretrain cannot start from"),
    ],
)
def test_what_cannot_go_with_a_checkpoint_is_refused(t5, overrides, message):
    with pytest.raises(InputError, match=message):
        inherited(t5, *overrides)


def test_init_writes_a_recipe_for_a_checkpoint_and_sizes_any_run_to_the_minutes(command, t5):
    words = "init", "--train", write_pairs(Path("mine.tsv"), "train", 500), *LANGUAGES
    shutil.copytree(t5, "public")
    Path("recipes").mkdir()
    said = command(*words, "--from", "public", "-o", "recipes/tune.yaml").err
    recipe = load_recipe("recipes/tune.yaml")
    assert (recipe.finetune.model, recipe.train.epochs) == (str(Path.cwd() / "public"), 2)
    assert "should take about" in said and "train.learning_rate" in recipe.left_to_parent
    for more, key in (((), "steps"), (("--from", "public"), "epochs")):
        for minutes in (10, 1000):
            said = command(*words, *more, "--minutes", minutes, "-o", f"{key}{minutes}.yaml").err
            assert int(said.split("about ")[1].split()[0].replace(",", "")) == pytest.approx(
                minutes, rel=0.1
            )
        short, long = (getattr(load_recipe(f"{key}{n}.yaml").train, key) for n in (10, 1000))
        assert long > short


def test_evaluate_scores_and_compares_any_models(command, t5, tmp_path):
    other = pretrained.make("gpt2", tmp_path / "<gpt>")
    test = write_pairs(Path("test.tsv"), "test", 4)
    output = command("evaluate", t5, other, t5, "--test", test, "--beam", 1, "--json")
    first, second, third = (each["scores"]["test"] for each in json.loads(output.out)["systems"])
    assert "test.tsv, line 1: the model's vocabulary lacks { }." in output.err
    assert third["chrf"] == first["chrf"] and "chrf_p" not in first and 0 < second["chrf_p"] <= 1
    page = Path("evaluation.html").read_text()
    assert "&lt;gpt&gt;" in page and "paired bootstrap" in page and "test.tsv, line 4" in page
    assert not Path(".attnflow").exists()

    sources, references = zip(*(line.split("\t") for line in open(test)), strict=True)  # noqa: PTH123, SIM115
    Path("ref.de").write_text("".join(references))
    command("translate", t5, *sources, "-o", "hyp.de")
    scored = json.loads(command("score", "hyp.de", "--ref", "ref.de", "--json").out)
    assert scored["systems"][0]["chrf"] == first["chrf"]
    bert = pretrained.make("bert", tmp_path / "bert")
    assert "cannot translate" in command("evaluate", t5, bert, "--test", test, status=2).err


def in_hub_cache(folder, cache, commit):
    repository = cache / "models--someone--t5"
    shutil.copytree(folder, repository / "snapshots" / commit)
    (repository / "refs").mkdir(exist_ok=True)
    (repository / "refs/main").write_text(commit)


class Refusing(BaseHTTPRequestHandler):
    """Stands in for the hub."""

    def do_GET(self):
        self.send_response(401 if "gated" in self.path else 404)
        self.send_header("X-Error-Code", "GatedRepo" if "gated" in self.path else "RepoNotFound")
        self.end_headers()

    do_HEAD = do_GET


def test_a_hub_models_commit_is_its_name_and_a_refusal_is_one_message(t5, tmp_path):
    for commit in ("1" * 40, "2" * 40):
        in_hub_cache(t5, tmp_path, commit)
    code = """
import sys
from attnflow import InputError
from attnflow.infra.home import Home
from attnflow.pipelines.models.references import find
for name in sys.argv[1:]:
    try:
        print((found := find(name, Home.find())).reference, found.digest)
    except InputError as error:
        print(error)
"""

    def asked(*names, **variables):
        environment = os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_TOKEN": ""} | variables
        words = [sys.executable, "-Pc", code, *names]
        return subprocess.check_output(words, env=environment, text=True).splitlines()

    new, old = map(str.split, asked("someone/t5", f"someone/t5@{'1' * 40}", HF_HUB_OFFLINE="1"))
    assert (new[0], old[0]) == (f"someone/t5@{'2' * 40}", f"someone/t5@{'1' * 40}")
    assert new[1] != old[1]
    with HTTPServer(("127.0.0.1", 0), Refusing) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{hub.server_port}"
        gated, absent = asked("a/gated", "a/absent", HF_ENDPOINT=address, HF_HUB_OFFLINE="0")
        hub.shutdown()
    assert "is a gated model" in gated and "has no such model" in absent


def run(engines, parent, *overrides, until=None, rerun=(), **more):
    recipe = recipe_for(parent, "compute.threads=1", *overrides, **more)
    record = engines.start(Record.new(engines.home, recipe, until=until, rerun=list(rerun)))
    assert record.state == "finished", record.cause
    return record


def small_data(folder):
    sizes = {"train": 200, "valid": 8, "test": 8}
    files = {name: write_pairs(folder / f"{name}.tsv", name, n) for name, n in sizes.items()}
    return DATA | files


def model_of(record):
    return Path(record.stages["average"].path)


@pytest.mark.slow
def test_a_lora_run_goes_through_every_stage_and_outlives_a_killed_worker(engines, t5, tmp_path):
    from mlflow.pyfunc import load_model

    words = "finetune.lora.rank=2", "train.epochs=20", "average.last=2", "export.ctranslate2=fp32"
    words += ("decode={beam: 1, max_extra_tokens: 3}",)
    tuned = run(engines, t5, *words, data=(data := small_data(tmp_path)))
    assert tuned.stages["vocab"].facts["added"] == ["{", "}"]
    assert "parent_chrf" in tuned.scores["test"]
    exported = tuned.exports["ctranslate2-fp32"]["scores"]["test"]["chrf"]
    assert exported == pytest.approx(tuned.scores["test"]["chrf"])
    parameters = engines.mlflow.get_run(tuned.run_id).data.params
    assert parameters["train.steps"] == str(tuned.stages["train"].facts["steps"])
    assert "What averaging gained" in Path(tuned.stages["evaluate"].facts["report"]).read_text()
    for checkpoint in Path(tuned.stages["train"].path).glob("step-*"):
        assert all("lora_" in name or "trainable_tokens" in name for name in load_file(checkpoint))

    texts = ["{The dog sees the child.}"]
    tokenizer = tf.AutoTokenizer.from_pretrained(model_of(tuned))
    plain = tf.AutoModelForSeq2SeqLM.from_pretrained(model_of(tuned))
    ours = attnflow.load(tuned.name)
    batch = tokenizer(f"translate English to German: {texts[0]}", text_target="{Hund}")
    example = *ours.tokenizer.encode(texts), *ours.tokenizer.encode(["{Hund}"], target=True)
    loss = plain(**batch.convert_to_tensors("pt", True)).loss.item() * len(example[1])
    assert tiny.loss(ours.model, [example], 0.0).item() == pytest.approx(loss, rel=1e-4)
    assert load_model(tuned.registered).predict(texts) == ours.translate(texts)
    assert all(
        each.state == "cached" for each in run(engines, t5, *words, data=data).stages.values()
    )

    (states,) = Path(engines.home.store().path).glob("trajectories/*/states")
    shutil.rmtree(states.parent)
    bits, killed = (model_of(tuned) / "model.safetensors").read_bytes(), []

    def kill():
        wait_until(lambda: list(states.glob("*/manifest.json")), every=0.01)
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if "RayTrainWorker" in process.cmdline()[0]:
                    process.kill()
                    killed.append(len(list(states.parent.glob("curves/*-valid"))))

    threading.Thread(target=kill, daemon=True).start()
    again = run(engines, t5, *words, data=data, until="average", rerun=["train", "average"])
    assert 0 < killed[0] < 4 and (model_of(again) / "model.safetensors").read_bytes() == bits


@pytest.mark.slow
def test_a_checkpoint_back_translates_for_a_decoder_that_learns_on_two_workers(engines, tmp_path):
    teacher, student = (pretrained.make(kind, tmp_path / kind) for kind in ("nllb", "gpt2"))
    (tmp_path / "more.de").write_text("\n".join(tiny.text("train", "de")[300:310]))
    made = {
        "path": str(tmp_path / "more.de"),
        "model": str(teacher),
        "supplies": "source",
        "beam": 1,
    }
    data = (real := small_data(tmp_path)) | {"train": [real["train"], made]}
    words = (
        "name=student",
        "finetune.prompt='{text} ='",
        "train.learning_rate=0.01",
        "decode.beam=1",
    )
    words += ("compute.workers=2",) * (engines.cluster.total("CPU") > 1)
    tuned = run(engines, student, *words, data=data, until="evaluate")
    assert "10 pairs" in tuned.stages["synthesize"].summary
    losses = engines.mlflow.get_metric_history(tuned.run_id, "valid/loss")
    assert len(losses) == 4 and losses[-1].value < losses[0].value
    assert (
        json.loads((model_of(tuned) / "attnflow_config.json").read_text())["model"]["checkpoint"][
            "prompt"
        ]
        == "{text} ="
    )


@pytest.mark.slow
def test_an_encoder_learns_its_domain_and_then_to_classify(engines, command, tmp_path):
    bert = pretrained.make("bert", tmp_path / "bert", initializer_range=0.02)
    texts, labels = tasks.corpus(tasks.TASKS["classify"])
    rows = (json.dumps({"text": a, "label": b}) for a, b in zip(texts, labels, strict=True))
    (corpus := tmp_path / "labelled.jsonl").write_text("\n".join(rows))
    data = {"train": str(corpus), "test": {}}
    masked = run(engines, bert, "name=masked", "train.steps=4", task="masked_lm", data=data)
    assert "parent_accuracy" in masked.scores["valid"]

    words = "name=labels", "train={epochs: 30, learning_rate: 0.01}"
    words += ("finetune.freeze=[bert.embeddings.position_embeddings]",)
    tuned = run(engines, model_of(masked), *words, task="classify", data=data, until="evaluate")
    assert tuned.scores["valid"]["accuracy"] > 0.8
    plain = tf.pipeline("text-classification", str(model_of(tuned)))
    answers = attnflow.load(model_of(tuned)).classify(texts[:9])
    assert [each["label"] for each in plain(list(texts[:9]))] == answers
    (system,) = json.loads(command("evaluate", model_of(tuned), "--test", corpus, "--json").out)[
        "systems"
    ]
    assert system["scores"]["test"]["accuracy"] > 0.8
