import gzip
import json
import os
import subprocess
import unicodedata
from pathlib import Path
from types import SimpleNamespace

import pytest

from attnflow import InputError, RunError
from attnflow.data.source import Languages
from attnflow.model.metrics import Measurement, Outputs, measure, metric_keys, summary
from attnflow.model.metrics.comet import Comet, require_comet
from attnflow.model.metrics.ter_cost import TER_SECONDS, ter_seconds
from attnflow.model.metrics.tokenizers import paper_tokenizer, unspaced_language
from attnflow.model.settings import EvaluateSettings
from attnflow.model.tasks import TRANSLATE

COMET_MODEL = os.environ.get("ATTNFLOW_TEST_COMET")


def score(hypotheses, references, language=None, paper=False, tokenized=False):
    return summary(measure(metric_keys(paper, tokenized), hypotheses, references, language))


def comet(model, sources, hypotheses, reference):
    return Measurement.of(Comet(model=model), Outputs(hypotheses, [reference], sources=sources))


def test_references_nested_the_wrong_way_round_are_refused():
    with pytest.raises(InputError):
        score(["a b c d", "e", "f"], [["a b c d"], ["x"], ["y"]])


@pytest.mark.parametrize(
    ("language", "tokenizer"),
    [
        ("de", "13a"),
        (None, "13a"),
        ("zh-CN", "zh"),
        ("th", "char"),
        ("zho_Hans", "zh"),
        ("cmn", "zh"),
        ("tha", "char"),
    ],
)
def test_the_tokenizer_goes_by_the_target_language(language, tokenizer):
    assert f"|tok:{tokenizer}|" in score(["a"], [["a"]], language)["signature"]


def test_the_papers_bleu_splits_german_compounds_without_overlap():
    tokens = paper_tokenizer("de")("Ein Rich-Text, a-b-c”.")
    assert tokens == 'Ein Rich ##AT##-##AT## Text , a ##AT##-##AT## b-c " .'
    assert paper_tokenizer("fr")("peut-être") == "peut-être"
    assert paper_tokenizer("deu")("a-b") == "a ##AT##-##AT## b"


def test_the_papers_bleu_gives_credit_for_part_of_a_compound():
    output, reference = "Das ist ein alter Rich-Text-Editor.", "Das ist ein alter Rich-Text-Modus."
    scores = score([output], [[reference]], "de", paper=True)
    assert scores["paper_bleu"] > scores["bleu"] + 10


def test_the_tokenized_multi30k_reference_has_the_published_12103_tokens(corpora):
    with gzip.open(corpora / "multi30k/test_2016_flickr.de.gz", "rt") as file:
        lines = file.read().splitlines()
    counts = measure(["tokenized_bleu"], lines, [lines], "de")["tokenized_bleu"].counts
    assert sum(reference_length for _, reference_length, *_ in counts) == 12_103


def test_tokenized_bleu_ignores_case_and_the_style_of_quotes_but_keeps_compounds_whole():
    reference = 'Ein Mann im T-Shirt ruft laut "Hallo" herüber.'
    same = score(
        ["ein mann im t-shirt ruft laut „hallo“ herüber ."], [[reference]], "de", False, True
    )
    assert same["tokenized_bleu"] == pytest.approx(100)
    assert "|case:lc|eff:no|tok:moses-de|" in same["tokenized_bleu_signature"]
    apart = score([reference.replace("-", " - ")], [[reference]], "de", tokenized=True)
    assert apart["tokenized_bleu"] < 70


def test_a_system_does_not_differ_from_itself():
    outputs, references = ["a b c d e", "f g h i"], [["a b c d x", "f g h y"]]
    first, second = (measure(["bleu"], outputs, references)["bleu"] for _ in range(2))
    assert second.p_value(first) == 1


def test_comet_without_its_command_says_how_to_get_it(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="pipx install unbabel-comet"):
        comet("Unbabel/wmt22-comet-da", ["a"], ["b"], ["c"])


@pytest.mark.slow
@pytest.mark.skipif(not COMET_MODEL, reason="needs comet-score, and a model in ATTNFLOW_TEST_COMET")
def test_comet_is_its_commands_system_score_times_100(tmp_path):
    texts = {"-s": ["A dog.", "A cat."], "-t": ["Ein Hund.", "Nein"], "-r": ["Ein Hund.", "Katze"]}
    command = ["comet-score", "--model", COMET_MODEL, "--gpus", "0", "--only_system"]
    for flag, lines in texts.items():
        (tmp_path / flag).write_text("\n".join(lines))
        command += [flag, tmp_path / flag]
    theirs = float(subprocess.check_output(command).split()[-1])
    assert comet(COMET_MODEL, *texts.values()).score == pytest.approx(100 * theirs, abs=0.01)


def test_a_comet_that_cannot_start_is_found_beforehand(tmp_path, monkeypatch):
    (script := tmp_path / "comet-score").write_text(
        "#!/bin/sh\necho \"No module named 'pkg_resources'\" >&2; exit 1"
    )
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RunError, match=r"does not start.*setuptools<82.*pkg_resources"):
        require_comet()


def scored(command, hypotheses, references, *flags):
    Path("hyp").write_text("\n".join(hypotheses)), Path("ref").write_text("\n".join(references))
    output = command("score", "hyp", "--ref", "ref", "--json", *flags)
    return json.loads(output.out)["systems"][0], output.err


def test_without_a_target_the_script_chooses_the_tokenizer(command):
    given = [
        "今天的天气很好，我们去公园走走。",
        "他每天早晨坐火车去上班。",
        "这家商店晚上九点就关门。",
    ]
    right = [
        "今天的天气很好，我们去公园散步。",
        "他每天早上坐火车去上班。",
        "这家商店晚上九点关门。",
    ]
    scores, warnings = scored(command, given, right)
    assert round(scores["bleu"], 2) == 76.70 and "ter" in scores and not warnings
    assert scored(command, given, right, "--target=yue") == (scores, warnings)


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("今日は天気がいいので、公園へ行きます。", "ja"),
        ("请打开 Windows 的设置页面。", "zh"),
        ("วันนี้อากาศดีมาก เราไปสวนกัน", "th"),
        ("今天 的 天气 很 好 。", None),
        ("오늘은 날씨가 좋습니다.", None),
        ("The sign says 出口, which means exit.", None),
        ("", None),
    ],
)
def test_text_without_spaces_is_known_by_its_script(text, language):
    assert unspaced_language([text]) == language


def test_decomposed_accents_match_composed_ones_on_either_side(command):
    composed = ["Der Bäcker öffnet früh die Tür."]
    decomposed = [unicodedata.normalize("NFD", composed[0])]
    for sides in ((composed, decomposed), (decomposed, composed)):
        scores, _ = scored(command, *sides)
        assert [round(scores[key]) for key in ("bleu", "chrf", "ter")] == [100, 100, 0]


@pytest.mark.parametrize("line", ["字符" * 200, "one word " * 500], ids=["Chinese", "English"])
def test_ter_is_left_out_where_it_would_be_slow_unless_it_is_asked_for(command, line):
    scores, warnings = scored(command, [line], [line])
    assert "ter" not in scores and "chrfpp" in scores and "--metrics ter" in warnings
    assert scored(command, [line[:110]], [line[:110]], "--metrics", "ter")[0]["ter"] == 0


def test_ter_stays_for_a_wmt_test_set(corpora):
    with gzip.open(corpora / "wmt/newstest2014.en-fr.fr.gz", "rt") as file:
        lines = file.readlines()
    assert ter_seconds([lines], [lines], "fr") < TER_SECONDS


def test_a_run_takes_ter_only_if_it_is_quick_on_every_set():
    from attnflow.pipelines.stages.evaluate.scorer import Scorer

    sets = {"valid": ["a short line"] * 1000, "test": ["word " * 1000]}
    corpus = SimpleNamespace(
        sides_of=lambda _: Languages("en", "de"),
        with_references=lambda name: (sets[name], [sets[name]]),
    )
    scorer = Scorer(corpus, TRANSLATE, None, EvaluateSettings(paper_bleu=True))
    assert scorer.metrics(["valid"]) == ["bleu", "chrf", "chrfpp", "ter", "paper_bleu"]
    assert scorer.metrics(["valid", "test"]) == ["bleu", "chrf", "chrfpp", "paper_bleu"]
