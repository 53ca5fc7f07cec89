"""A run's folder, its exports and its decoding settings, with no engine."""

import pytest
from workspaces import LocalRun

import attnflow


@pytest.mark.slow
def test_the_folder_and_both_exports_decode_as_the_run_does(tmp_path):
    overrides = "decode.beam=1", "export={huggingface: fp32, ctranslate2: fp32}"
    run = LocalRun(tmp_path, *overrides)
    run.until("evaluate")
    results = run.reports["evaluate"].results
    exported = [export["scores"]["test"]["chrf"] for export in results.exports.values()]
    assert exported == pytest.approx([results.scores["test"]["chrf"]] * 2, abs=1)
    model = attnflow.load(run.reports["average"].path)
    sources, translations = zip(*results.samples, strict=True)
    assert model.decode == run.recipe.decode and model.translate(sources) == list(translations)

    wider = LocalRun(tmp_path, "decode.beam=3")
    wider.until("average")
    assert (wider.states["train"], wider.states["average"]) == ("cached", "cached")
    assert attnflow.load(wider.reports["average"].path).decode.beam == 3
