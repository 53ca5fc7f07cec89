"""`registry.metric` and a user's own metrics, from the recipe to the contest."""

import numpy as np
import pytest
import released
import tiny
from rapidfuzz import fuzz, process
from sacrebleu.metrics import BLEU
from workspaces import LocalRun

from attnflow import InputError
from attnflow.data.source import Languages
from attnflow.infra.home import Home
from attnflow.infra.tracking.client import pointing_at
from attnflow.model.metrics import METRICS, Measurement, Outputs, measure
from attnflow.model.metrics.user_metric import UserMetric
from attnflow.model.training.progress import LOWER_IS_BETTER
from attnflow.pipelines.checks.preflight import preflight
from attnflow.pipelines.dataset_operations.reading import read_shard
from attnflow.pipelines.recipe.loading import load_recipe
from attnflow.pipelines.records.decision import Outcome
from attnflow.pipelines.registry.gates import breaches
from attnflow.pipelines.reports.comparison import compare_set
from attnflow.pipelines.reports.directions import with_means
from attnflow.pipelines.reports.scored import ScoredSet
from attnflow.pipelines.sweeps.plan import trials_of

QUICK = "train={steps: 150, checkpoint_every: 50, log_every: 50}", "decode.beam=1"
FUNCTION = "def score(sources, translations, references):\n    return {}\n"
BREVITY = FUNCTION.format("-sum(map(len, translations)) / len(translations)")


def own_metric(folder, code):
    (folder / "metrics.py").write_text(code)
    return f"evaluate.metrics.own={folder}/metrics.py:score"


@pytest.mark.parametrize(
    ("base", "overrides", "message"),
    [
        ("demo", ["registry.metric=chrF"], r"registry.metric is 'chrF'.*bleu, chrf, chrfpp, ter"),
        ("demo", ["registry.metric=comet"], "`evaluate` adds COMET"),
        ("trec", ["registry.metric=bleu"], "accuracy, macro_f1, loss"),
        ("demo", ["train.valid_metric=terms"], "must be loss or bleu or chrf"),
        ("demo", ["evaluate.metrics.bleu=a.py:f"], "one of attnflow's own figures"),
        ("demo", ["evaluate.metrics.own_ci=a.py:f"], "one of attnflow's own figures"),
        ("demo", ["evaluate.metrics={a/b: a.py:f}"], "must be a letter and"),
        ("demo", ["evaluate.metrics.own=a.py"], "must be like file.py:function"),
        ("mini-gpt", ["evaluate.metrics.own=a.py:f"], "for a task with answers"),
    ],
)
def test_a_recipe_that_names_a_wrong_metric_is_refused(base, overrides, message):
    with pytest.raises(InputError, match=message):
        load_recipe(base, overrides)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def other(): pass", "has no function or class score"),
        ("def score(:", "does not load"),
        ("def score(a, b): return 1", r"score\(sources, translations, references\) cannot be"),
        (FUNCTION.format("None"), "returned None, and must return one number"),
        (FUNCTION.format("'0.5'"), "returned '0.5', and must"),
        (FUNCTION.format("True"), "returned True, and must"),
        (FUNCTION.format("__import__('numpy').ones(1)"), r"returned array\(\[1.\]\), and must"),
    ],
)
def test_a_wrong_function_is_refused_before_any_engine_starts(tmp_path, code, message):
    with pytest.raises(InputError, match=f"evaluate.metrics.own: .*{message}"):
        preflight(load_recipe("demo", [own_metric(tmp_path, code)]))


def test_the_main_metric_picks_the_best_checkpoints_only_where_those_are_averaged():
    def valid_metric(*overrides):
        return load_recipe("demo", ["registry.metric=ter", *overrides]).train.valid_metric

    best = "average={best: 1}", "train.keep_best=1"
    assert valid_metric() == valid_metric(*best, "train.valid_metric=loss") == "loss"
    assert valid_metric(*best) == "ter"
    answer_metrics = {key for key, metric in METRICS.items() if not metric.needs_model}
    lower = {key for key in answer_metrics if METRICS[key].sign < 0}
    assert lower | {"loss"} == set(LOWER_IS_BETTER)


def test_a_sweeps_variant_cannot_change_the_metric_that_ranks_it():
    recipe = load_recipe("demo", ["sweep={grid: {registry.metric: [chrf, ter]}}"])
    with pytest.raises(InputError, match=r"cannot change registry\.metric"):
        trials_of(recipe)


def share_right(sources, translations, references):
    return float(
        np.mean([ours == theirs for ours, theirs in zip(translations, references, strict=True)])
    )


def stored_set(wrong_lines, signature="nrefs:1|code:1"):
    """Return a set that was scored by a user's function, as `compare` reads it back."""
    references = [f"the line {number} is here" for number in range(100)]
    answers = ["wrong" if line in wrong_lines else text for line, text in enumerate(references)]
    metric = UserMetric("own", "own", function=share_right, signature=signature)
    measurements = measure(["bleu", "chrf"], answers, [references])
    measurements["own"] = Measurement.of(metric, Outputs(answers, [references], None, references))
    scored = ScoredSet(references, [references], answers, measurements)
    languages = Languages("en", "de")
    files = {name: text.encode() for name, text in scored.files("test", languages).items()}

    def read(name):
        if name not in files:
            raise FileNotFoundError(name)
        return files[name]

    return ScoredSet.read(read, "test", languages, scored.summary())


def test_stored_scores_of_a_function_give_an_interval_and_a_paired_test():
    sets = {"base": range(50), "as good": range(51, 100), "better": range(38)}
    runs = [(name, stored_set(wrong)) for name, wrong in sets.items()]
    base, as_good, better = compare_set("test", runs, 0)["systems"]
    assert (base["own"], as_good["own"], better["own"]) == (0.5, 0.51, 0.62)
    assert base["own_ci"] == pytest.approx(1.96 * 0.05, rel=0.2)  # that of a binomial share
    assert as_good["own_p"] > 0.2 and better["own_p"] < 0.02

    changed = [runs[0], ("other code", stored_set(range(50), "nrefs:1|code:2"))]
    assert "own" not in compare_set("test", changed, 0)["systems"][0]
    assert breaches({"test": base}, {"test.own": 0.6}) == [
        "test own is 0.5000, and must be at least 0.6"
    ]


def test_the_mean_over_directions_leaves_out_one_that_has_no_novel_line():
    parts = {"test/a": {"novel": {"bleu": None}}, "test/b": {"novel": {"bleu": 20.0}}}
    assert with_means(parts)["test"]["novel"] == {"bleu": 20.0}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return Home(released.unpack(tmp_path_factory.mktemp("metrics")))


@pytest.fixture
def register(home):
    from mlflow import MlflowClient

    def run_to_the_end(*overrides):
        experiment = client.get_experiment_by_name("small").experiment_id
        run_id = client.create_run(experiment).info.run_id
        run = LocalRun(home.path, *QUICK, *overrides, run_id=run_id, experiment_id=experiment)
        return run.until("register").decision, run.values["evaluate"].scores["valid"]

    with pointing_at(home):
        client = MlflowClient()
        yield run_to_the_end


@pytest.mark.slow
def test_near_copies_are_scored_apart_and_searched_once_for_all_models(home):
    run = LocalRun(home.path, *QUICK)
    scores = run.until("evaluate").scores["test"]
    report = run.reports["evaluate"]
    shards = run.values["clean"].shards
    pairs = [row for name in shards.names("train/") for row in read_shard(shards, name).to_pylist()]
    pairs.sort(key=lambda row: (row["part"], row["line"]))
    sources = [row["source"] for row in pairs]
    best = [
        process.extractOne(line, sources, scorer=fuzz.ratio) for line in tiny.text("test", "en")
    ]
    references = tiny.text("test", "de")
    copies = [pairs[index]["target"] for _, _, index in best]
    novel = [line for line, (_, ratio, _) in enumerate(best) if ratio < 70]
    answers = report.files["translations/test.de.txt"].splitlines()

    assert 0 < scores["near_copies"] == (len(best) - len(novel)) / len(best) < 1
    assert scores["lookup"] == {
        "bleu": BLEU().corpus_score(copies, [references]).score,
        "searched": 1,
    }
    of_novel = [answers[line] for line in novel], [[references[line] for line in novel]]
    assert scores["novel"]["bleu"] == BLEU().corpus_score(*of_novel).score
    points = {point.name: point.value for point in report.metrics}
    assert points["scores/test/near_copies"] == scores["near_copies"]
    assert points["scores/test/novel/bleu"] == scores["novel"]["bleu"]
    assert points["scores/test/lookup/bleu"] == scores["lookup"]["bleu"]
    assert f"{scores['near_copies']:.1%}" in report.run_files["report.html"]

    LocalRun(home.path, *QUICK, "average.last=1").until("evaluate")
    assert len(list(home.path.rglob("nearest.json"))) == 1


@pytest.mark.slow
def test_a_function_is_scored_again_when_its_file_changes(home, tmp_path):
    def evaluated(code):
        run = LocalRun(home.path, *QUICK, own_metric(tmp_path, code), "registry.metric=own")
        run.until("evaluate")
        return run

    run = evaluated(BREVITY)
    report = run.reports["evaluate"]
    answers = report.files["translations/test.de.txt"].splitlines()
    expected = -sum(map(len, answers)) / len(answers)
    assert report.results.scores["test"]["own"] == expected
    assert f"test own {expected:.3f}" in report.summary
    assert "averaging/valid_own_gain" in {point.name for point in report.metrics}
    changed = evaluated(FUNCTION.format("len(sources)"))
    assert changed.values["evaluate"].scores["test"]["own"] == len(answers)
    assert changed.ran == ["evaluate"] and evaluated(BREVITY).ran == []


@pytest.mark.slow
def test_a_function_that_fails_on_the_real_text_stops_the_run_before_training(home, tmp_path):
    run = LocalRun(home.path, own_metric(tmp_path, FUNCTION.format("1 / 0")), "train.seed=7")
    preflight(run.recipe)
    with pytest.raises(InputError, match=r"set valid, .*ZeroDivisionError.*metrics.py, line 2"):
        run.until("train")
    points = [point.name for report in run.live.reports for point in report.metrics]
    assert "train/loss" not in points


@pytest.mark.slow
@pytest.mark.parametrize(("key", "sign"), [("ter", -1), ("own", 1)])
def test_any_metric_ranks_the_checkpoints(home, tmp_path, key, sign):
    best = "average={best: 1}", "train.keep_best=1", f"registry.metric={key}"
    run = LocalRun(home.path, *QUICK, own_metric(tmp_path, BREVITY), *best)
    model = run.until("average")
    curve = [point for point in run.values["train"].points() if point.name == f"valid/{key}"]
    assert len({point.value for point in curve}) == 3
    assert model.steps == [max(curve, key=lambda point: sign * point.value).step]


@pytest.mark.slow
def test_a_champion_of_another_metric_is_scored_afresh_in_the_chosen_one(register, tmp_path):
    _, champion = register("name=chosen")
    rival = "name=chosen", "average.last=1", "registry.margin=1000"
    for key in ("bleu", "chrf", "ter"):
        decision, scores = register(*rival, f"registry.metric={key}")
        match = decision.match
        assert (match.metric, match.challenger, match.rival) == (key, scores[key], champion[key])
    assert match.lead == champion["ter"] - scores["ter"] != 0
    for number in (1, 2):
        own = own_metric(tmp_path, FUNCTION.format(number))
        assert register(*rival, own, "registry.metric=own")[0].match.rival == number


@pytest.mark.slow
def test_the_same_weights_win_or_lose_by_their_decoding(register):
    _, first = register("name=decoded", "registry.metric=chrf", "decode.max_tokens=2")
    decision, whole = register("name=decoded", "registry.metric=chrf")
    assert decision.outcome is Outcome.WON and decision.match.rival == first["chrf"]
    decision, _ = register("name=decoded", "registry.metric=chrf", "decode.max_tokens=1")
    assert decision.outcome is Outcome.LOST and decision.match.rival == whole["chrf"]
