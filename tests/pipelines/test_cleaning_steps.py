"""The file of dropped pairs, the user's steps, and held-out sets, with no engine."""

import shutil
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from workspaces import InProcessDataset, LocalRun

from attnflow import InputError
from attnflow.data.shards import from_parquet
from attnflow.pipelines.recipe.loading import load_recipe

EXAMPLES = Path(__file__).parents[2] / "examples"
MASK = f"{EXAMPLES}/mask_addresses.py:mask_addresses"
SPLIT_OFF = "data.valid=null", "data.test=null"


def numbered(numbers, word="Satz"):
    return [(f"Sentence {number}.", f"{word} {number}.") for number in numbers]


def write(name, pairs):
    Path(name).write_text("en\tde\n" + "".join(f"{source}\t{target}\n" for source, target in pairs))


def clean(*overrides):
    run = LocalRun("home", *overrides)
    run.until("clean")
    return run


def dropped_rows(run):
    return pq.read_table(run.reports["clean"].facts["dropped_file"]).to_pylist()


def training_pairs(run):
    shards = run.values["clean"].shards
    rows = [
        row
        for name in shards.names("train/")
        for row in from_parquet(shards.read(name)).to_pylist()
    ]
    return {(row["source"], row["target"]) for row in rows}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("attnflow.data.shards.SHARD_ROWS", 150)
    monkeypatch.setattr("attnflow.pipelines.stages.clean.writing.SHARD_ROWS", 150)


def test_every_dropped_pair_is_in_one_file_with_its_place(tmp_path):
    write("test.tsv", [("It is late, isn't it?", "Es ist spät, oder?")])
    odd = [("Same", "same"), ("No target", ""), ("A door", "#N/A"), ("It is late isn't it", "Spät")]
    write("a.tsv", [*odd, *numbered(range(200))])
    write("b.tsv", numbered(range(190, 400)))
    run = clean("data.train=[a.tsv, b.tsv]", "data.test=test.tsv")
    rows = [(Path(row.pop("file")).name, *row.values()) for row in dropped_rows(run)]
    assert sorted(rows) == [
        ("a.tsv", 2, "copy", "Same", "same"),
        ("a.tsv", 3, "untranslated", "", ""),
        ("a.tsv", 4, "filler", "A door", "#N/A"),
        ("a.tsv", 5, "leak", "It is late isn't it", "Spät"),
        *[
            ("b.tsv", line, "duplicate", *pair)
            for line, pair in enumerate(numbered(range(190, 200)), 2)
        ],
    ]
    report = run.reports["clean"]
    assert Counter(report.facts["dropped"]) == Counter(row[2] for row in rows)
    assert report.facts["dropped"]["too_long"] == 0
    assert "dropped.parquet" in report.notes[0]
    assert report.facts["dropped_file"] in report.files["data/report.html"]

    shutil.copytree(tmp_path, "moved", ignore=shutil.ignore_patterns("home", "moved"))
    moved = clean("data.train=[moved/a.tsv, moved/b.tsv]", "data.test=test.tsv")
    assert moved.ran == []
    assert {Path(row["file"]).parent.name for row in dropped_rows(moved)} == {"moved"}


def test_what_a_step_masks_survives_nowhere_and_hides_no_leak():
    pairs = [(f"Ask u{n}@a.org for {n}.", f"Frag u{n}@a.org nach {n}.") for n in range(300)]
    write("a.tsv", [*pairs, pairs[9], ("x@a.org", "x@a.org"), ("Ask w@a.org.", "")])
    write("test.tsv", pairs[:1])
    Path("b.en").write_text("y@a.org\nAsk z@a.org.\n")
    Path("b.de").write_text("\nFrag z@a.org.\n")
    Path("rules.py").write_text("def none(pairs): return [None] * len(pairs)")
    sources = "data.train=[a.tsv, {path: 'b.{lang}', steps: rules.py:none}]"
    run = clean(sources, "data.valid=null", "data.test=test.tsv", f"clean.steps={MASK}")
    corpus, report = run.values["clean"], run.reports["clean"]
    everything = training_pairs(run), corpus.held_out("valid"), dropped_rows(run), report.files
    assert "a.org" not in repr(everything)
    assert ("Ask <EMAIL> for 1.", "Frag <EMAIL> nach 1.") in training_pairs(run)
    assert corpus.held_out("test") == ([pairs[0][0]], [pairs[0][1]])
    assert corpus.leaks["test"] == 1
    assert corpus.report.dropped == dict.fromkeys(
        ["leak", "duplicate", "copy", "empty", "untranslated", "step/none"], 1
    )


COUNTING = """
class Odd:
    gpu = True

    def __init__(self):
        open("made", "a").write("x")

    def __call__(self, pairs):
        return [pair if int(pair[0][9:-1]) % 2 else None for pair in pairs]

def shout(pairs):
    return ((source, target.upper() + "\\nJa.") for source, target in pairs)
"""


def test_a_class_is_made_once_and_runs_again_only_for_other_code_or_text():
    write("a.tsv", numbered(range(400)))
    Path("rules.py").write_text(COUNTING)
    recipe = "data.train=a.tsv", "clean.steps=[rules.py:Odd, rules.py:shout]"
    run = clean(*recipe)
    odd = range(1, 400, 2)
    assert training_pairs(run) == {(f"Sentence {n}.", f"SATZ {n}. Ja.") for n in odd}
    assert dropped_rows(run)[0]["source"] == "Sentence 0."
    assert "Sentence 0." not in repr(run.reports["clean"].files)  # `shout` has not seen it.
    assert clean(*recipe, "clean.max_characters=99").ran == ["clean"]
    assert Path("made").read_text() == "x"
    Path("rules.py").write_text(COUNTING.replace("% 2", "% 4"))
    assert len(training_pairs(clean(*recipe))) == 300


@pytest.mark.parametrize(("device", "expected"), [("cuda", [0, 1]), ("cpu", [0])])
def test_only_a_source_whose_step_asks_gets_a_gpu(device, expected, monkeypatch):
    asked = []
    map_on_actors = InProcessDataset.map_on_actors

    def noting_gpus(dataset, load, gpus=0):
        asked.append(gpus)
        return map_on_actors(dataset, load, gpus)

    monkeypatch.setattr(InProcessDataset, "map_on_actors", noting_gpus)
    write("a.tsv", numbered(range(30)))
    write("b.tsv", numbered(range(30, 60)))
    Path("rules.py").write_text(COUNTING)
    sources = "data.train=[a.tsv, {path: b.tsv, steps: [rules.py:Odd]}]"
    run = clean(sources, "clean.steps=rules.py:shout", f"compute.device={device}")
    assert asked == expected
    assert len(training_pairs(run)) == 45


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("pairs[1:]", r"a\.tsv:2-31: the step mine returned 29 answers for a batch of 30"),
        ("None", r"a\.tsv:2-31: the step mine returned None"),
        ("[True for _ in pairs]", r"a\.tsv:2: the step mine answered True"),
        ("[*pairs[:-1], ('a', None)]", r"a\.tsv:31: the step mine answered \('a', None\)"),
        ("['ab' for _ in pairs]", r"a\.tsv:2: the step mine answered 'ab'"),
        ("[('a', '\\ud800') for _ in pairs]", r"a\.tsv:2: .* valid strings"),
        (
            "[1 / (int(pair[0][9:-1]) - 7) and pair for pair in pairs]",
            r"a\.tsv:9: the step mine raised ZeroDivisionError: .* \(rules\.py, line 2\)",
        ),
        ("[None] * len(pairs)", r"No training pair is left. The rule `step/mine` took 30"),
    ],
)
def test_a_wrong_answer_is_refused_with_its_file_and_line(body, message):
    write("a.tsv", numbered(range(30)))
    Path("rules.py").write_text(f"def mine(pairs):\n    return {body}\n")
    with pytest.raises(InputError, match=message):
        clean("data.train=a.tsv", "clean.steps=rules.py:mine")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["clean.steps=rules.py"], "file.py:name"),
        (["data.valid={path: a.tsv, steps: rules.py:mine}"], "only a training source"),
        (["data.train={path: a.tsv, held_out: false}", *SPLIT_OFF], "valid must be given"),
    ],
)
def test_a_misplaced_setting_is_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        load_recipe("demo", overrides)


@pytest.mark.parametrize("languages", [[], ["data.source=[en, de]", "data.target=[en, de]"]])
def test_a_source_that_gives_nothing_leaves_the_sets_as_they_were(languages):
    write("memory.tsv", numbered(range(300)))
    write("bought.tsv", [*numbered(range(100, 900)), *numbered(range(300), "Zeile")])
    before = clean("data.train=memory.tsv", *SPLIT_OFF, *languages).values["clean"]
    sources = "data.train=[{path: bought.tsv, held_out: false}, memory.tsv]"
    run = clean(sources, *SPLIT_OFF, *languages)
    after = run.values["clean"]
    assert after.sizes == before.sizes
    for name in before.sizes:
        assert after.digest(name) == before.digest(name)
        assert after.places(name) == before.places(name)
        trained = {text for pair in training_pairs(run) for text in pair}
        assert not trained & set(after.held_out(name)[0])
    split_off = [row for row in after.report.rows if row["rule"] == "split_off"]
    assert all("memory" in after.report.sources[row["part"]] for row in split_off)
