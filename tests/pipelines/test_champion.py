"""Which model becomes the champion, through whole runs on real engines."""

from pathlib import Path

import pytest
import tiny
from sacrebleu.metrics import BLEU, TER

from attnflow.model.metrics import ter_cost
from attnflow.pipelines.reports.comparison import compare

pytestmark = pytest.mark.slow


def champion(engines, name):
    number = engines.mlflow.get_registered_model(name).aliases.get("champion")
    return number and int(number)


def test_a_rollback_holds_under_a_glossary_other_labels_and_after_a_deletion(engines, tmp_path):
    always_wins = "name=rolled", "registry.margin=-100"
    engines.run(*always_wins)
    longer = *always_wins, "train.steps=25"
    winner = engines.run(*longer)
    engines.mlflow.set_registered_model_alias("rolled", "champion", "1")
    (glossary := tmp_path / "terms.tsv").write_text("child\tKind\n")
    again = engines.run(*longer, f"decode.glossary={glossary}")
    assert "version 3, not the champion: a person rolled it back" in again.ending
    assert engines.mlflow.get_run(again.run_id).data.tags["champion.outcome"] == "rolled-back"

    for number in ("2", "3"):
        engines.mlflow.delete_model_version("rolled", number)
    relabelled = engines.run(*longer, "model.max_length=200")
    paths = (Path(r.stages["average"].path, "model.safetensors") for r in (winner, relabelled))
    assert len({path.read_bytes() for path in paths}) == 1
    assert "a person rolled it back" in relabelled.ending and champion(engines, "rolled") == 1

    tags = engines.mlflow.get_run(engines.retry(winner).run_id).data.tags
    assert (tags["champion.outcome"], tags["attempt_2.champion.outcome"]) == ("won", "rolled-back")


def test_without_the_alias_a_model_must_beat_the_best_version_that_was_not_rolled_back(engines):
    good = engines.run("name=removed", "train.steps=150")
    engines.run("name=removed", "train.steps=25", "registry.margin=-100")
    engines.mlflow.delete_registered_model_alias("removed", "champion")
    poor = engines.run("name=removed")
    assert poor.scores["valid"]["bleu"] < good.scores["valid"]["bleu"]
    assert "not the champion" in poor.ending and "for version 1" in poor.ending
    assert champion(engines, "removed") is None
    assert engines.run("name=removed", "train.steps=150").verdict == "promoted"
    assert champion(engines, "removed") == 1

    model = engines.mlflow.get_model_version("removed", "1").source.removeprefix("models:/")
    engines.mlflow.delete_logged_model(model)
    assert engines.run("name=removed", "registry.margin=-1").verdict == "promoted"  # nobody is left


def test_a_gate_on_ter_has_it_measured_however_slow_it_is(engines, monkeypatch):
    monkeypatch.setattr(ter_cost, "TER_SECONDS", 0)
    slow = "name=slow", "decode.beam=1"
    assert "ter" not in engines.run(*slow, until="evaluate").scores["valid"]
    gated = engines.run(*slow, "registry.require={valid.ter: 1000}")
    assert gated.verdict == "promoted" and gated.scores["valid"]["ter"] > 0


def test_a_run_and_compare_skip_blank_lines_of_a_further_reference(engines, tmp_path):
    first = tiny.text("test", "de")
    second = [text if n % 7 == 3 else None for n, text in enumerate(reversed(first))]
    (path := tmp_path / "second.de").write_text("".join(f"{text or ''}\n" for text in second))
    source = f"data.test={{path: 'synthetic://demo/test.{{lang}}', references: '{path}'}}"
    run = engines.run(source, "train.steps=150", until="evaluate")
    outputs = Path(run.stages["evaluate"].path, "test.de").read_text().splitlines()
    compared = compare([run, run])["sets"]["test"]["systems"][1]
    for key, oracle in {"bleu": BLEU(), "ter": TER()}.items():
        expected = pytest.approx(oracle.corpus_score(outputs, [first, second]).score)
        assert run.scores["test"][key] == expected and compared[key] == expected
    assert run.scores["test"]["signature"].startswith("nrefs:var|")
