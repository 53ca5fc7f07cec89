"""The commands that start no engine."""

import csv
import json
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import tiny
import torch
from commands import Workplace

import attnflow
from attnflow.pipelines.recipe.loading import load_recipe


def corpus(pairs, stem="mine"):
    for code in ("en", "de"):
        Path(f"{stem}.{code}").write_text("\n".join(tiny.text("train", code)[:pairs]) + "\n")


def test_help_imports_nothing_heavy():
    code = "import sys, attnflow.pipelines.cli as c; c.parser.build(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-Pc", code], text=True).split()
    assert not {"torch", "ray", "prefect", "mlflow", "pydantic", "pyarrow", "numpy"} & set(modules)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["model.heads=5"], "heads (5) must divide d_model (64)"),
        (["train.step=5"], "Did you mean train.steps?"),
        (["data.train=absent.{lang}"], "absent.en"),
        (["data.train=mine.{lang}", "data.valid=null"], "has 5 usable pairs"),
        (["data.train=[mine.en, odd.de]"], "mine.en"),
        (["data.train={path: [mine.en, odd.de]}"], "5 lines"),
        (["data.mirror=absent"], "is not a folder"),
        (["compute.device=cuda", f"compute.workers={torch.cuda.device_count() + 2}"], "GPUs"),
        (["compute.workers=4096"], "Lower"),
        (["clean.filter=absent.py:keep"], "absent.py"),
        (["--until", "trian"], "The stages are"),
    ],
)
def test_a_wrong_run_is_refused_before_anything_starts(command, words, message):
    corpus(5), corpus(6, "odd")
    output = command("run", "demo", *words, status=2)
    assert message in output.err and output.err.count("\n") == 1
    assert not Path(".attnflow").exists()


def test_a_dry_run_of_a_new_recipe_makes_nothing(command):
    stages = json.loads(command("run", "demo", "--dry-run", "--json").out)["stages"]
    assert stages["download"] == {"state": "would run", "reason": "it has not run yet"}
    assert len(stages) == 9 and not Path(".attnflow").exists()


def test_recipes_lists_them_and_says_that_the_demo_is_synthetic(command):
    lines = dict(line.split(maxsplit=1) for line in command("recipes").out.splitlines())
    assert "synthetic" in lines["demo"] and "multi30k" in lines
    assert "d_model: 1024" in command("recipes", "wmt14-en-de-big").out


def test_output_is_utf_8_in_any_locale():
    words = [sys.executable, "-Pm", "attnflow", "recipes", "demo", "description=Zoë"]
    assert "Zoë".encode() in subprocess.check_output(words, env={"PYTHONIOENCODING": "ascii"})


def test_inspect_counts_what_is_read_and_skipped(command):
    Path("a.en").write_text("one\n\n[b]three[/b]\n")
    Path("a.de").write_text("eins\nzwei\ndrei\n")
    words = "inspect", "a.de", "a.en", "--source", "en", "--target", "de"
    result = json.loads(command(*words, "--json").out)
    assert (result["pairs"], result["skipped"]) == (2, {"empty": 1})
    assert result["sample"] == [["one", "eins"], ["[b]three[/b]", "drei"]]
    assert "[b]three[/b]" in command(*words).out


def test_init_writes_a_recipe_that_fits_and_overwrites_nothing(command, tmp_path):
    corpus(300), corpus(12_000, "large")
    Path("recipes").mkdir()
    languages = "--source", "en", "--target", "de"
    command("init", "--train", "mine.en", "mine.de", *languages, "-o", "recipes/small.yaml")
    command("init", "--train", "large.{lang}", *languages)
    small, large = load_recipe("recipes/small.yaml"), load_recipe("recipe.yaml")
    assert small.data.train[0].path == (f"{tmp_path}/mine.en", f"{tmp_path}/mine.de")
    assert small.vocab.size < large.vocab.size and small.train.steps < large.train.steps
    assert small.train.both_directions_steps == small.train.steps // 3  # it is seen many times
    assert small.model.dropout > large.model.dropout and not large.train.both_directions_steps
    absent = "--train", "mine.{lang}", "--valid", "absent.tsv", "-o", "-"
    assert "absent.tsv" in command("init", *absent, *languages, status=2).err
    assert "exists" in command("init", "--train", "mine.{lang}", *languages, status=2).err


@pytest.fixture
def model(tmp_path):
    network = tiny.model(400, max_length=32)
    folder = tiny.folder(network)
    folder.save(tmp_path)
    return tmp_path


def test_translate_gives_a_line_for_each_line_and_warns_of_a_long_one(command, model):
    lines = ["Hello", "", "   ", "the " * 100, "a\rb\u2028c"]
    output = command("translate", model, "--beam", 1, stdin="\r\n".join(lines).encode())
    assert [bool(line) for line in output.out.split("\n")] == [
        True,
        False,
        False,
        True,
        True,
        False,
    ]
    assert "standard input:4: 101 tokens" in output.err
    assert output.out.split("\n")[0] == attnflow.load(model).translate(["Hello"], beam=1)[0]


def test_evaluate_gives_the_same_scores_in_one_batch_or_in_several(command, model, monkeypatch):
    Path("test.tsv").write_text("en\tde\nThe dog.\tDer Hund.\nA cat.\tEine Katze.\nNo.\tNein.\n")
    words = "evaluate", model, "--test", "test.tsv", "--beam", 1, "--json"
    whole = command(*words).out
    monkeypatch.setattr("attnflow.model.tasks.scores.BATCH_SENTENCES", 2)
    assert command(*words).out == whole
    assert "test.tsv, line 4" in Path("evaluation.html").read_text()


def test_translate_starts_without_the_engines_or_pytorchs_compiler(model):
    command = [sys.executable, "-PX", "importtime", "-m", "attnflow", "translate", model]
    imports = subprocess.run(command, input="Hi", text=True, capture_output=True, check=True).stderr
    modules = {line.split()[-1] for line in imports.splitlines()}
    assert "torch" in modules and not modules & {"torch._dynamo", "ray", "prefect", "mlflow"}


def test_translate_lists_samples_and_takes_an_ensemble(command, model):
    def output(*flags, status=0):
        return command("translate", model, *flags, stdin=b"Hello\n\nNow\n", status=status)

    rows = [row.split("\t") for row in output("--n-best", 2).out.splitlines()]
    assert [row[0] for row in rows] == ["1", "1", "2", "3", "3"]
    assert float(rows[0][1]) >= float(rows[1][1]) and rows[2][2] == ""
    assert output("--ensemble", model).out == output().out == f"{rows[0][2]}\n\n{rows[3][2]}\n"
    assert output("--sample").out == output("--sample").out != output("--sample", "--seed", 2).out
    assert "temperature must be" in output("--temperature", -1, status=2).err


def test_translate_answers_a_pipe_that_stays_open_and_ends_cleanly_at_ctrl_c(model):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-Pm", "attnflow", "translate", model]
    hearing = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
    with subprocess.Popen(command, preexec_fn=hearing, **pipes) as process:
        for text in ("Hello", "Now"):
            process.stdin.write(f"{text}\n".encode())
            process.stdin.flush()
            assert (
                process.stdout.readline().decode()
                == attnflow.load(model).translate([text])[0] + "\n"
            )
        process.send_signal(signal.SIGINT)
        said = [line for line in process.stderr if b"repeats itself" not in line]  # as it may
        assert (process.wait(60), said) == (75, [b"Stopped.\n"])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:text .* translated in parts")
def test_translate_on_ray_gives_the_same_lines_and_leaves_no_process(model, tmp_path):
    texts = tiny.text("train", "en")[:4100]
    (tmp_path / "in.txt").write_text("\n".join(texts))
    with Workplace(tmp_path) as place:
        process = place.start("translate", model, "-i", "in.txt", "--ray", "--beam", 1)
        assert process.communicate()[0].splitlines() == attnflow.load(model).translate(
            texts, beam=1
        )
        assert (process.returncode, place.processes()) == (0, []), place.errors


def test_translate_may_overwrite_its_input_but_not_with_half_a_result(command, model):
    Path("text").write_bytes(b"Hello\n\xff\n")
    assert "text:2" in command("translate", model, "-i", "text", "-o", "text", status=2).err
    assert Path("text").read_bytes() == b"Hello\n\xff\n"
    Path("text").write_text("Hello\n")
    command("translate", model, "-i", "text", "-o", "text")
    assert Path("text").read_text() == attnflow.load(model).translate(["Hello"])[0] + "\n"


@pytest.mark.parametrize("reference", ["nothing", "models:/nothing@champion"])
def test_an_unknown_model_is_refused(command, reference):
    assert reference in command("translate", reference, status=2).err


def test_score_equals_the_sacrebleu_command_with_or_without_a_byte_order_mark(command):
    Path("hyp").write_text("Der Hund läuft sehr schnell.\nfalsch\nauch falsch\n")
    text = "Der Hund läuft sehr schnell.\nDie Katze schläft.\nEin Vogel singt laut.\n"
    Path("ref").write_text(text), Path("marked").write_text(text, encoding="utf-8-sig")
    theirs = json.loads(
        subprocess.check_output([sys.executable, "-m", "sacrebleu", "ref", "-i", "hyp", "-w", "8"])
    )
    for reference in ("ref", "marked"):
        (ours,) = json.loads(command("score", "hyp", "--ref", reference, "--json").out)["systems"]
        assert ours["bleu"] == pytest.approx(theirs["score"]) and ours["bleu"] < 60
        assert ours["signature"] == theirs["signature"]


def test_score_names_both_counts_of_unequal_files(command):
    Path("hyp").write_text("a\nb\n"), Path("ref").write_text("a\nb\nc\n")
    assert "hyp has 2 lines, but ref has 3" in command("score", "hyp", "--ref", "ref", status=2).err


@pytest.mark.parametrize("references", ["A", "C", "D", "all"])
def test_score_reproduces_the_published_wmt21_scores(command, corpora, references):
    folder = corpora / "wmt/wmt21-systems"
    with (folder / "published-scores.tsv").open() as table:
        published = {
            (r["system"], r["metric"]): float(r["score"])
            for r in csv.DictReader(table, delimiter="\t")
        }
    systems = sorted({system for system, _ in published})
    files = [folder / f"newstest2021.en-de.hyp.{system}.de.gz" for system in systems]
    flags = [
        f"--ref={folder}/newstest2021.en-de.ref.{r}.de.gz" for r in references.replace("all", "ACD")
    ]
    flags += ["--metrics", "bleu", "chrf"]  # TER would take minutes
    scored = json.loads(command("score", *files, *flags, "--target", "de", "--json").out)["systems"]
    for system, scores in zip(systems, scored, strict=True):
        for metric in ("bleu", "chrf"):
            assert scores[metric] == pytest.approx(
                published[system, f"{metric}-{references}"], abs=1e-9
            )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--cron", "61 * * * *"], "minute"),
        (["--cron", "* * *"], "five fields"),
        (["--cron", "0 2 * * *", "--timezone", "Europe/Berlni"], "Europe/Berlin"),
    ],
)
def test_a_wrong_schedule_is_refused(command, flags, message):
    assert message in command("schedule", "demo", *flags, status=2).err


@pytest.mark.parametrize("encoding", ["hex", "utf-9"])
def test_what_is_no_text_encoding_is_refused(command, encoding):
    Path("text").write_text("abc\n")
    output = command("score", "text", "--ref", "text", "--encoding", encoding, status=2)
    assert f"{encoding!r} is unknown" in output.err


@pytest.mark.parametrize(
    "words", ["run demo model.attention=", "sweep demo --grid model.attention="]
)
def test_a_users_attention_is_tried_before_any_stage_runs(command, tmp_path, words):
    words = f"{words}bad.py:Alibi".split()
    assert "cannot read" in command(*words, status=2).err
    code = (tiny.EXAMPLES / "alibi.py").read_text()
    (tmp_path / "bad.py").write_text(code.replace("if causal:", "if False:"))
    assert "looks at the future" in command(*words, status=2).err
    assert not (tmp_path / ".attnflow").exists()
