"""download, ingest, clean and tokenize, called with no engine and no record."""

import json
from pathlib import Path

import pytest
import tiny
from file_server import Cut, FileServer, Reply
from workspaces import LocalRun

from attnflow import InputError, Stopped
from attnflow.data.shards import from_parquet
from attnflow.pipelines.runner.report import Report
from attnflow.pipelines.stages.tokenize import KEEPS_WORD_START, tokenize


def write_corpus(folder, pairs, extra=()):
    for side, code in enumerate(("en", "de")):
        lines = [*tiny.text("train", code)[:pairs], *(pair[side] for pair in extra)]
        (folder / f"mine.{code}").write_text("\n".join(lines) + "\n")
    return f"data.train={folder}/mine.{{lang}}"


def table(pairs):
    sides = (tiny.text("train", code)[:pairs] for code in ("en", "de"))
    return "".join(f"{a}\t{b}\n" for a, b in zip(*sides, strict=True)).encode()


def metrics(report: Report):
    return {point.name: point.value for point in report.metrics}


@pytest.fixture
def run(tmp_path):
    """Runs the pipeline up to a stage, on one store."""

    def run(*overrides, until, **options):
        local = LocalRun(tmp_path / "home", *overrides, **options)
        local.until(until)
        return local

    return run


def test_a_download_is_retried_then_cached_and_fetched_again_when_it_changes(run):
    with FileServer() as server:
        url = server.add("a.tsv", table(100), faults=[Cut(900), Reply(429, {"Retry-After": "0"})])
        assert "500 pairs" in run(f"data.train={url}", until="ingest").reports["ingest"].summary
        assert run(f"data.train={url}", until="ingest").ran == []
        server.add("a.tsv", table(150))
        assert "550 pairs" in run(f"data.train={url}", until="ingest").reports["ingest"].summary


def test_a_second_try_keeps_the_inputs_that_the_first_resolved(run, tmp_path):
    first = run(write_corpus(tmp_path, 120), until="ingest")
    write_corpus(tmp_path, 7)
    assert first.until("clean").report.kept == 120
    assert first.ran == ["clean"]


def test_local_files_are_copied_to_the_store_only_for_other_machines(tmp_path):
    local = LocalRun(tmp_path / "home", write_corpus(tmp_path, 20))
    assert [file.copy for file in local.until("download")[0].files] == [None, None]
    local.executor.is_local = False
    source, _ = local.until("download")[0].files
    assert source.copy.read(*source.copy.names()) == (tmp_path / "mine.en").read_bytes()


def test_a_stage_heeds_a_request_to_stop(tmp_path):
    local = LocalRun(tmp_path / "home")
    local.stop.make("Enough.")
    with pytest.raises(Stopped, match="Enough"):
        local.until("download")


def test_an_edited_corpus_is_read_again_and_its_leaks_are_counted(run, tmp_path):
    before = run(write_corpus(tmp_path, 100), until="clean")
    a, b, c = tiny.text("test", "en")[:3]
    markup = "<script>alert(1)</script>"
    planted = [(text, "Das ist ein ganz anderer Satz.") for text in (a, b, f" {c.upper()}  ")]
    after = run(write_corpus(tmp_path, 100, [*planted, (markup, markup)]), until="clean")
    assert before.ran == after.ran == ["download", "ingest", "clean"]
    report = after.reports["clean"]
    counts = [metrics(report)[f"data/{name}"] for name in ("leaks/test", "dropped/copy", "kept")]
    assert counts == [3, 1, 100]
    assert [dataset.name for dataset in report.datasets] == ["train", "valid", "test"]
    page = report.files["data/report.html"]
    assert "&lt;script&gt;" in page and markup not in page and "line 104" in page


def test_missing_sets_are_split_off_and_a_vocabulary_may_be_brought_or_shrink(run, tmp_path):
    overrides = write_corpus(tmp_path, 50), "data.valid=null", "data.test=null"
    shrunk = run(*overrides, "vocab.size=37000", until="vocab")
    assert "yields only" in shrunk.live.warnings[-1]
    sets = {path.name for path in Path(shrunk.reports["clean"].path).iterdir()}
    assert sets == {"train", "valid", "test", "report.json", "trained_on.bin"}
    (tmp_path / "own.model").write_bytes(tiny.pieces())
    own = run(*overrides, f"vocab.model={tmp_path}/own.model", until="tokenize")
    assert own.reports["vocab"].summary == "400 pieces"


def test_losing_most_of_a_corpus_warns_and_losing_all_is_refused(run, tmp_path):
    corpus, code = write_corpus(tmp_path, 100), tmp_path / "mine.py"
    code.write_text("def few(s, t): return len(s) % 5 == 0\ndef none(s, t): return False\n")
    few = run(corpus, f"clean.filter={code}:few", until="clean")
    assert "MOST OF THE" in few.reports["clean"].warnings[0]
    with pytest.raises(InputError, match="The rule `filter` took 100"):
        run(corpus, f"clean.filter={code}:none", until="clean")


def test_a_filter_runs_again_when_a_file_that_it_depends_on_changes(run, tmp_path):
    (words := tmp_path / "words.txt").write_text("child")
    code = f"word = open({str(words)!r}).read()\ndef keep(source, _): return word not in source"
    (tmp_path / "rule.py").write_text(code)
    recipe = write_corpus(tmp_path, 200), f"clean.filter={tmp_path}/rule.py:keep"
    before = run(*recipe, f"depends_on={words}", until="clean")
    words.write_text("friend")
    after = run(*recipe, f"depends_on={words}", until="clean")
    assert after.ran == ["clean"]
    assert after.reports["clean"].summary != before.reports["clean"].summary


def test_tokenize_counts_its_tokens_and_the_pairs_that_are_too_long(run, tmp_path):
    local = run(write_corpus(tmp_path, 200), "model.max_length=12", until="tokenize")
    shards, report = local.values["tokenize"].shards, local.reports["tokenize"]
    (rows,) = (from_parquet(shards.read(name)) for name in shards.names("train/"))
    cleaned, figures = local.values["clean"].report.kept, metrics(report)
    assert 0 < len(rows) == figures["data/kept"] < cleaned
    assert figures["data/dropped/too_many_tokens"] == cleaned - len(rows)
    assert f"{figures['data/tokens']:,} tokens; {cleaned - len(rows)} pairs too" in report.summary


def test_rerun_and_a_deleted_shard_make_only_that_stage_again(run, tmp_path):
    corpus = write_corpus(tmp_path, 100)
    first = run(corpus, until="tokenize")
    assert run(corpus, until="tokenize", rerun=["vocab"]).ran == ["vocab"]
    (shard,) = Path(first.reports["tokenize"].path).glob("train/*.parquet")
    shard.unlink()
    assert run(corpus, until="tokenize").ran == ["tokenize"]


@pytest.mark.parametrize(("extra", "ran"), [([], []), ([("A ▁ b.", "Ein ▁ b.")], ["tokenize"])])
def test_older_tokens_are_made_again_only_for_text_with_a_word_start(run, tmp_path, extra, ran):
    corpus = write_corpus(tmp_path, 100, extra)
    first = run(corpus, until="tokenize")
    stored = first.values["tokenize"].shards
    files = {name: stored.read(name) for name in stored.names()}
    report = json.loads(files["report.json"])
    del report[KEEPS_WORD_START]
    files["report.json"] = json.dumps(report).encode()

    def write_as_before(writer):
        for name, content in files.items():
            writer.write(name, content)

    first.workspace(tokenize).cache.build(stored.spec, write_as_before, afresh=True)
    assert run(corpus, until="tokenize").ran == ran
    assert run(corpus, until="tokenize").ran == []
