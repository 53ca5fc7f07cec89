"""The commands and recipes of the tasks beside translation."""

import json
from pathlib import Path

import pytest
import tasks

import attnflow
from attnflow.model.tasks import TASKS
from attnflow.pipelines.recipe.loading import load_recipe


def saved(name):
    tasks.trained(name).save(Path(name))
    return name


def test_generate_prints_the_prompt_and_what_python_gives(command):
    model = saved("language_model")
    (expected,) = attnflow.load(model).generate(["The dog"])
    assert command("generate", model, "The dog").out == f"The dog{expected}\n"
    assert command("generate", model, "-", stdin=b"The dog\n").out == f"The dog{expected}\n"
    short = command("generate", model, "--max-tokens", 1, "--top-p", 0.5, "The dog").out
    assert short.startswith("The dog") and len(short.split()) <= 3
    assert "top_p must be above 0" in command("generate", model, "--top-p", 2, status=2).err


@pytest.mark.parametrize("name", ["classify", "masked_lm", "spans", "summarize"])
def test_a_line_is_answered_by_a_line_from_any_input(command, name):
    texts, verb = ["The <mask> sleeps.", "", "A cat, <mask>."], tasks.TASKS[name].command
    expected = getattr(attnflow.load(saved(name)), verb)(texts)
    assert command(verb, name, *texts).out.split("\n") == [*expected, ""]
    assert command(verb, name, stdin="\n".join(texts).encode()).out.split("\n") == [*expected, ""]
    rows = [
        row.split("\t") for row in command(verb, name, "--n-best", 2, texts[0]).out.splitlines()
    ]
    assert len(rows) == 2 and float(rows[0][1]) >= float(rows[1][1])


@pytest.mark.parametrize(
    ("words", "name", "right"),
    [
        (["translate"], "language_model", "attnflow generate language_model"),
        (["generate"], "translate", "attnflow translate translate"),
        (["classify"], "masked_lm", "attnflow fill masked_lm"),
        (["fill"], "summarize", "attnflow summarize summarize"),
        (["export", "--format=huggingface", "-oout"], "classify", "attnflow classify"),
    ],
)
def test_a_model_of_the_wrong_task_names_the_command_to_use(command, words, name, right):
    assert right in command(*words, saved(name), status=2).err


def test_attention_draws_the_kind_that_the_model_has(command):
    command("attention", saved("language_model"), "The dog sleeps.", "-o", "a.html")
    assert Path("a.html").read_text().count(">Decoder self-attention, layer") == 4
    refusal = command("attention", saved("classify"), "A cat.", "--kind", "cross", status=2).err
    assert "no cross attention, only encoder" in refusal


@pytest.mark.parametrize("task", list(TASKS)[1:])
def test_inspect_and_init_take_a_task(command, task):
    texts, labels = tasks.corpus(tasks.TASKS["classify"])
    rows = ({"text": text, "label": y, "summary": y} for text, y in zip(texts, labels, strict=True))
    Path("mine.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert (
        json.loads(command("inspect", "mine.jsonl", "--task", task, "--json").out)["pairs"] == 200
    )
    command("init", "--train", "mine.jsonl", "--task", task)
    assert load_recipe("recipe.yaml").task == task


@pytest.mark.parametrize(
    ("recipe", "override", "message"),
    [
        ("mini-gpt", "task=translate", "data.source is missing"),
        ("mini-gpt", "task=gpt", "task should be 'translate', 'language_model'"),
        ("mini-gpt", "pretrain.steps=5", "pretrain is for classify and summarize"),
        ("mini-gpt", "export.ctranslate2=int8", "export is for translation"),
        ("trec", "train.valid_metric=bleu", "must be loss or accuracy or macro_f1 for classify"),
        ("demo", "model.decoder_layers=0", "needs encoder_layers and decoder_layers"),
    ],
)
def test_a_setting_that_does_not_fit_the_task_is_refused(recipe, override, message):
    with pytest.raises(attnflow.InputError, match=message):
        load_recipe(recipe, [override])


def test_a_parent_of_another_family_is_refused(command):
    parent = f"finetune.model={saved('language_model')}"
    assert "which is decoder-only" in command("run", "trec", parent, status=2).err


@pytest.mark.parametrize(("task", "rate"), [("masked_lm", 0.15), ("denoise", 0.3)])
def test_writing_out_the_default_noise_is_the_same_task(task, rate):
    given = [f"task={task}", "model.encoder_layers=1"]
    left_out, written = (load_recipe("mini-gpt", given + e) for e in ([], [f"noise.rate={rate}"]))
    assert left_out.as_task() == written.as_task()


def test_lines_past_a_files_end_are_refused_at_once(command):
    Path("a.tsv").write_text("A dog runs.\tEin Hund rennt.\n" * 5)
    refused = command("run", "demo", "data.train={path: a.tsv, lines: [9, 12]}", status=2)
    assert "The train set has no pair" in refused.err
    shifted = "data.valid={path: a.tsv, lines: [2, 3], references: [a.tsv]}"
    assert "two line-aligned files" in command("run", "demo", shifted, status=2).err
