"""The commands in the docs, page by page, on real engines, with small models and corpora."""

import csv
import re
import shlex
import shutil
from itertools import pairwise
from pathlib import Path

import pretrained
import pytest
import tasks
import tiny
from commands import SMALL

from attnflow.pipelines.cli import sweeps
from attnflow.pipelines.cli.parser import parse
from attnflow.pipelines.recipe import layers
from attnflow.pipelines.records.record import Record
from attnflow.pipelines.runs import launcher

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# These serve until stopped, or need a network or a Ray of their own. Each has a test of its own.
ONLY_PARSED = r"attnflow (ui|schedule|serve|doctor)|Unbabel/|wmt14-|-pretrained"
ONLY_PARSED += r"|Helsinki-NLP/|google-t5/|facebook/|distilbert/|run t5.yaml|s3://"
# In the place of these, the guides get a small model with random weights.
STOOD_IN_FOR = r"google-t5/t5-small|facebook/nllb-200-distilled-1.3B"


def commands_in(page):
    """Each with its standard input."""
    for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.S):
        for line in block.splitlines():
            line = re.sub(STOOD_IN_FOR, "t5", line) if page.parent.name == "guides" else line
            if found := re.match(r'(?:echo "(.*)" \| )?(attnflow .*)', line):
                yield found[2].replace(" RUN", " multi30k"), (found[1] or "").encode()


def test_every_command_in_the_docs_is_understood():
    lines = [line for page in PAGES for line, _ in commands_in(page)]
    assert len([parse(shlex.split(line, comments=True)[1:]) for line in lines]) > 40


@pytest.fixture
def typed(command, engines, tmp_path, monkeypatch):
    (recipes := tmp_path / "built-in").mkdir()
    names = {"train": "train", "val": "valid", "test_2016_flickr": "test"}
    for path in layers.BUILT_IN.glob("*.yaml"):
        address, text = r"https://\S+/task1/raw/(\w+)\.(\S+?)\.gz", path.read_text()
        text = re.sub(r"  checksums:\n(    .*\n)+", "", text)
        text = re.sub(address, lambda at: f"synthetic://demo/{names[at[1]]}.{at[2]}", text)
        text = text.replace(", en-fr, fr-en]", "]")  # the synthetic corpus has no French
        text = re.sub(r"https://\S+/tinyshakespeare/input.txt", "synthetic://demo/train.en", text)
        text = text.replace("[1, 35525]", "[1, 300]").replace("[35526, 40000]", "[301, 340]")
        (recipes / path.name).write_text(text)
    monkeypatch.setattr(layers, "BUILT_IN", recipes)
    for module in (launcher, sweeps):
        monkeypatch.setattr(module, "launch", engines.start)
    monkeypatch.setenv("ATTNFLOW_HOME", str(engines.home.path))
    write_the_files_that_the_docs_name()

    def typed(line, stdin=b""):
        line = line.replace("--to fr", "--to de").replace("steps=2000", "steps=25")
        words = shlex.split(line, comments=True)[1:]
        if "--from" in words:
            pretrained.make("t5", "t5")
        if "their-model/" in words:
            (run,) = engines.home.runs.glob("alibi-*")
            shutil.copytree(Record.load(run).stages["average"].path, "their-model")
            stdin = b"The child sees the friend."
        if words[:2] == ["run", "tuned.yaml"]:
            words += ["train.steps=2", "decode.max_tokens=6", "compute.threads=1"]
        elif words[0] in ("run", "sweep") and "table3" not in words:  # whose rows need its width
            words[2:2] = [*SMALL, "compute.threads=1", "evaluate.last_checkpoint=false"]
        return command(*words, stdin=stdin)

    for name in ("demo", "multi30k"):  # which the README has made before any other page is read
        if not list(engines.home.runs.glob(f"{name}-*")):
            typed(f"attnflow run {name}")
    return typed


def write_the_files_that_the_docs_name():
    rivals = Path(shutil.copytree(ROOT / "examples", "examples"), "rivals.yaml")
    rivals.write_text(re.sub(r"train\.steps: \d+", "train.steps: 20", rivals.read_text()))
    english, german = (tiny.text("train", code)[:400] for code in ("en", "de"))
    unit = '<tu><tuv xml:lang="en"><seg>{}</seg></tuv><tuv xml:lang="de"><seg>{}</seg></tuv></tu>'
    # Two sentences to a unit make text that no parent was trained on, as its held-out sets need.
    memory = (map(" ".join, pairwise(lines)) for lines in (english, german))
    Path("memory.tmx").write_text(f"<tmx><body>{''.join(map(unit.format, *memory))}</body></tmx>")
    Path("memory.yaml").write_text("data: {source: en, target: de, train: memory.tmx}")
    for name, part in (("train", slice(360)), ("val", slice(360, None))):
        for code, lines in (("en", english), ("de", german)):
            Path(f"{name}.{code}").write_text("\n".join(lines[part]))
    bought = zip(*(tiny.text("train", code)[300:600] for code in ("en", "de")), strict=True)
    rows = [*map("\t".join, bought), "Write to a@b.org.\tSchreiben Sie an a@b.org.", "Hello\t#N/A"]
    Path("bought.tsv").write_text("\n".join(rows))
    Path("messages.po").write_text('msgid "Save the account of %s."\nmsgstr ""\n')
    for name, page in {
        "terms.tsv": "translation-memory",
        "nightly.yaml": "nightly",
        "mixed.yaml": "noisy-data",
        "mask.py": "noisy-data",
        "large.yaml": "large-model",
        "sharp.py": "change-the-model",
    }.items():
        text = (ROOT / f"docs/guides/{page}.md").read_text()
        block = re.search(rf"`{name}`[^`]*```\w*\n(.*?)```", text, re.S)[1]
        # A saved recipe is run with SMALL, so its parent must have that shape.
        Path(name).write_text(re.sub(STOOD_IN_FOR, "models:/multi30k@champion", block))
    Path("in.txt").write_text("\n".join(english[:3]))
    for name in ("baseline.de", "new.de", "ref.A.de", "ref.B.de"):
        Path(name).write_text("\n".join(german[:3]))
    with Path("reviews.csv").open("w") as file:
        csv.writer(file).writerows(zip(*tasks.corpus(tasks.TASKS["classify"]), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name)
        for page in PAGES
        if any(not re.search(ONLY_PARSED, line) for line, _ in commands_in(page))
    ],
)
def test_the_commands_of_a_page_work_in_their_order(page, typed):
    for line, stdin in commands_in(page):
        if not re.search(ONLY_PARSED, line):
            output = typed(line, stdin)
            assert output.out or output.err or " -o " in line, line
