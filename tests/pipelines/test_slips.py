"""A slip gets one message and status 2, and loses nothing."""

import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest
import released
import tiny
from commands import ENVIRONMENT
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from attnflow import InputError
from attnflow.pipelines.cli import main
from attnflow.pipelines.console import terminal
from attnflow.pipelines.recipe.loading import load_recipe
from attnflow.pipelines.recipe.schema import dependencies

BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 9)
)
LATIN = os.fsdecode(b"caf\xe9")
KEYS = [*load_recipe("demo").flat(), "data", "model", "sweep", "data.train.weight", "extends", ""]
ODD = """-_|0x_|1e999|.nan|true|null|~x|~x/y.py:Z|2024-02-30|-1|0|1|3.5|[]|{}|[[1]]|[null]
*a|!!binary|!!set {a}|!!int|a,b|{1:2}|[1,2,3]|.|/|a:b:c|~|''|{lang}|//:|s3://|&a [*a]
{? [1]: 2}|{1: 2}|{path: 1}|[{path: [a]}]|{a: {b: []}}|{variants: {a: {1: 2}}}
{grid: {a.b: [1]}}|!!binary eA==|a\0b"""
VALUES = st.sampled_from([*re.split("[|\n]", ODD), "9" * 30, "x" * 300]) | st.text(max_size=8)
SEEDED = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("ATTNFLOW_TEST_EXAMPLES", 100)),
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)


@pytest.fixture
def model(command):
    """A translation model that a release stored, as the folder `model`."""
    released.unpack(Path.cwd())
    folder = json.loads(command("status", "small", "--json").out)["runs"][0]
    (config,) = Path(".attnflow/store/average").glob("*/*/config.json")
    config.parent.rename("model")
    return folder["name"]


@SEEDED
@given(st.lists(st.tuples(st.sampled_from(KEYS), VALUES), min_size=1, max_size=2), st.booleans())
def test_any_recipe_is_loaded_or_refused(tmp_path, changes, in_a_file):
    lines = [key.replace(".", ":\n  ", 1) + f": {value}\n" for key, value in changes]
    (file := tmp_path / "a.yaml").write_text("".join(["extends: demo\n", *lines]))
    overrides = [] if in_a_file else [f"{key}={value}" for key, value in changes]
    try:
        recipe = load_recipe(file if in_a_file else "demo", overrides)
    except InputError as error:
        assert str(error)
    else:
        assert load_recipe(recipe.document()).document() == recipe.document()


FLAGS = "beam", "n-best", "length-penalty", "top-k", "top-p", "temperature", "seed", "ensemble"
COMMANDS = [
    *(f"translate model text --{flag}" for flag in FLAGS),
    *("translate model -i", "translate model text -o", "attention model text --layer"),
    *(
        "attention model",
        "fill -i small.yaml",
        "status",
        "compare small",
        "recipes",
        "gc --abandon",
    ),
    *("sweep demo --dry-run --grid", "sweep demo --dry-run --seeds"),
    *("inspect --source en --target de", "export model --format huggingface -o"),
]


@SEEDED
@given(st.sampled_from(COMMANDS), VALUES.filter(lambda word: not {*"\0/"} & {*word}))
def test_any_command_is_carried_out_or_refused(model, capsys, words, value):
    capsys.readouterr()
    try:
        main([*words.split(), value])
    except SystemExit as stop:
        assert stop.code in (0, 2), capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run demo data.train=~data/x.tsv", "~data/x.tsv"),
        ("run demo train.steps=-_", "train.steps should be a valid integer"),
        ("run demo train.steps=true", "train.steps should be a number"),
        ("run demo extends=multi30k", "Give multi30k itself as the recipe"),
        ("run demo depends_on=absent.txt", "depends_on: cannot read"),
        ("run demo clean.filter=exits.py:keep", "does not load: SystemExit(0)"),
        (f"run demo description={LATIN}", "is not UTF-8"),
        (f"run demo data.train={LATIN}.tsv", "is not UTF-8"),
        (f"translate model {LATIN}", "is not UTF-8"),
        ("run bomb.yaml", "bomb.yaml: with its aliases spelt out"),
        ("run circle.yaml", "circle.yaml: with its aliases spelt out"),
        ("sweep demo --grid data.train.weight=1,2", "data.train.path is missing"),
        ("translate model text --n-best 4096", "beam must be at least 1 and below 4096"),
        ("translate model text -o loop", "Too many levels of symbolic links"),
        ("export model --format huggingface -o loop", "already exists"),
    ],
)
def test_a_slip_gets_one_message(command, model, words, message):
    Path("bomb.yaml").write_text(BOMB)
    Path("circle.yaml").write_text("data: &a {train: *a}")
    Path("exits.py").write_text("import sys; sys.exit(0)")
    Path(f"{LATIN}.tsv").write_text("".join(f"dog {n}\tHund {n}\n" for n in range(30)))
    Path("loop").symlink_to("loop")
    errors = command(*words.split(), status=2).err
    assert message in errors and errors.count("\n") == 1


def test_what_only_looks_odd_is_taken(command, model):
    assert load_recipe("demo", ["description=2024-02-30"]).description == "2024-02-30"
    greedy = command("translate", "model", "A dog.", "--beam", "1").out
    assert command("translate", "model", "A dog.", "--top-p", "1e-50").out == greedy
    assert "give -i before it" in command("translate", "model", "small.yaml", status=2).err


def test_an_output_keeps_its_mode_and_replaces_no_other_file(command, model):
    Path("out.partial").write_text("mine")
    Path("out").touch(0o600)
    command("translate", "model", "A dog.", "-o", "out")
    assert Path("out").stat().st_mode & 0o777 == 0o600 and Path("out").read_text()
    assert [each.read_text() for each in Path().glob("out.*")] == ["mine"]


def test_damaged_stored_files_are_named(command, model):
    config = json.loads(Path("model/config.json").read_text())
    config["model"]["d_ff"] += 1
    Path("model/config.json").write_text(json.dumps(config))
    assert "does not suit its weights" in command("translate", "model", "A dog.", status=2).err
    path = Path(".attnflow/runs", model, "run.json")
    for text in (path.read_text()[:99], json.dumps(json.loads(path.read_text()) | {"recipe": {}})):
        path.write_text(text)
        assert f"{path} is damaged" in command("status").err
        assert f"{path} is damaged" in command("retry", model, status=2).err


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("status >/dev/full", 1, "No space left"),
        ("recipes >&-", 2, "Standard output is closed"),
        ("translate model <&-", 2, "Standard input is closed"),
    ],
)
def test_a_stream_that_cannot_be_used_is_an_error(model, line, status, message):
    words = f"'{sys.executable}' -m attnflow {line}"
    done = subprocess.run(words, shell=True, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True)
    assert done.returncode == status and message in done.stderr and done.stderr.count("\n") == 1


def test_a_terminal_that_has_hung_up_does_not_change_the_status():
    screen, line = pty.openpty()
    os.close(screen)
    command = [sys.executable, "-m", "attnflow", "recipes", "absent"]
    assert subprocess.run(command, env=ENVIRONMENT, stderr=line).returncode == 2
    os.close(line)


def test_the_time_left_after_a_resume_counts_only_new_steps(monkeypatch, capsys):
    clock = iter([0, 10, 50])
    with terminal.Terminal().progress("train") as advance, monkeypatch.context() as patch:
        patch.setattr(terminal.time, "monotonic", clock.__next__)
        for done, total in ((0, None), (900, 1000), (950, 1000)):
            advance(done, total, "")
    assert "40.0 s left" in capsys.readouterr().err


def test_the_time_left_counts_the_wait_for_the_first_of_a_sweeps_runs(monkeypatch, capsys):
    clock = iter([0, 59, 60])
    with terminal.Terminal().progress("sweep") as advance, monkeypatch.context() as patch:
        patch.setattr(terminal.time, "monotonic", clock.__next__)
        for done in (0, 0, 1):
            advance(done, 2, "")
    assert "60.0 s left" in capsys.readouterr().err


def test_a_file_that_the_users_code_reads_is_in_its_keys():
    from attnflow.model.backends.native.backend import NativeBackend
    from attnflow.pipelines.stages.vocab import Vocab

    files, shape = dependencies((str(tiny.EXAMPLES / "lstm.py"),)), load_recipe("demo").model
    own = [Vocab(None, NativeBackend(shape, b"code"), each).model_spec for each in ({}, files)]
    assert own[0] != own[1]
    assert "depends_on" not in Vocab(None, NativeBackend(shape), files).model_spec
