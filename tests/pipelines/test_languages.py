"""Several directions in one recipe. The third language is German, written backwards."""

import json
from pathlib import Path

import pretrained
import pytest
import released
import tiny
import torch
from torch.testing import assert_close
from workspaces import LocalRun

import attnflow
from attnflow import InputError
from attnflow.data.shards import from_parquet, sides
from attnflow.infra.home import Home
from attnflow.infra.storage.artifact import CacheEntry
from attnflow.infra.storage.folder import Folder
from attnflow.infra.tracking.client import pointing_at
from attnflow.model.backends.loading import open_model
from attnflow.model.description import Use
from attnflow.model.settings import DecodeSettings
from attnflow.model.tasks import TRANSLATE
from attnflow.pipelines.models.references import find
from attnflow.pipelines.recipe.loading import load_recipe
from attnflow.pipelines.reports.comparison import compare

LANGUAGES = [
    "data.source=[en,de,fr]",
    "data.target=[en,de,fr]",
    "data.directions=[en-de,de-en,en-fr]",
]
pytestmark = pytest.mark.filterwarnings("ignore::attnflow.model.prediction.TextWarning")


def test_lists_give_every_direction_unless_some_are_named():
    recipe = load_recipe("demo", ["data.source=[en,pt-BR]", "data.target=[en,pt-BR,de]"])
    assert [each.name for each in recipe.directions] == [
        "en-pt-BR",
        "en-de",
        "pt-BR-en",
        "pt-BR-de",
    ]
    assert load_recipe(recipe.document()) == recipe
    assert load_recipe("demo", ["data.target=[de]"]).direction == "en to de"


def test_files_that_differ_in_their_language_are_paired_for_each_direction():
    recipe = load_recipe("demo", [*LANGUAGES, "data.train=[t.en, t.de, t.fr]"])
    assert [(Path(s.path[1]).name, s.languages) for s in recipe.data.train] == [
        ("t.de", ("en", "de")),
        ("t.fr", ("en", "fr")),
    ]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("data.directions=[en-es]", "directions names en-es"),
        ("data.train={path: [a, b]}", "needs `languages`"),
        ("data.train={path: a.tsv, languages: [de, fr]}", "no direction has"),
        ("train.both_directions_steps=5", "for one direction"),
        ("task=summarize", "a list of languages is for translation"),
    ],
)
def test_a_slip_is_refused(change, words):
    with pytest.raises(InputError, match=words):
        load_recipe("demo", [*LANGUAGES, change])


@pytest.mark.parametrize("kind", ["nllb", "mbart", "m2m100", "t5", "gpt2"])
@torch.no_grad()
def test_each_direction_of_a_checkpoint_reads_as_it_would_alone(kind, tmp_path):
    folder = find(str(pretrained.make(kind, tmp_path / kind)), Home(tmp_path)).read()
    directions, decode = (("en", "de"), ("de", "fr")), DecodeSettings(beam=2, max_tokens=5)
    several = open_model(folder.fitted(Use(TRANSLATE, "en", "de", None, directions), ""), decode)
    (text,), examples, alone = several.tokenizer.encode(["The dog."]), [], []
    for direction in directions:
        one = open_model(folder.fitted(Use(TRANSLATE, *direction), ""), decode)
        assert several.translate(["The dog."], to=direction[1]) == one.translate(["The dog."])
        source = several.between(*direction)._encode_whole("The dog.", is_target=False)
        examples.append((source, text))
        alone.append(tiny.logits(one.model, [(text, text)]))
    assert_close(tiny.logits(several.model, examples), torch.cat(alone), atol=1e-4, rtol=1e-4)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A table of three languages, whose French covers a fifth of it, and a glossary."""
    folder, rows = (
        tmp_path_factory.mktemp("languages"),
        zip(tiny.text("train", "en")[:600], tiny.text("train", "de"), strict=False),
    )
    lines = (f"{en}\t{de}\t{de[::-1] * (n % 5 == 0)}\n" for n, (en, de) in enumerate(rows))
    (folder / "all.tsv").write_text("en\tde\tfr\n" + "".join(lines))
    (folder / "terms.tsv").write_text("en\tde\nthe\tjener\n")
    return folder


def overrides(files):
    data = [f"data.train={files}/all.tsv", "data.valid=null", "data.test=null", "data.split_size=6"]
    return ["name=several", *LANGUAGES, *data, f"decode.glossary={files}/terms.tsv"]


@pytest.fixture(scope="module")
def run(files, tmp_path_factory):
    """Every stage, with no engine. The home is a stored one, whose database has its tables."""
    from mlflow import MlflowClient

    home = Home(released.unpack(tmp_path_factory.mktemp("several")))
    with pointing_at(home):
        client = MlflowClient()
        experiment = client.get_experiment_by_name("small").experiment_id
        ids = {"run_id": client.create_run(experiment).info.run_id, "experiment_id": experiment}
    extras = "train.augment_case=0.1", "export.ctranslate2=fp32"
    local = LocalRun(home.path, *overrides(files), *extras, **ids)
    local.until("register")
    return local


def stored(run, stage):
    return CacheEntry(Folder.at(Path(run.reports[stage].path).parent)).find()


def test_what_one_direction_holds_out_no_direction_trains_on(run):
    corpus, sentences = stored(run, "clean"), {}
    for name in corpus.names():
        if name.endswith(".parquet") and not name.startswith("dropped"):
            sentences[name] = {
                text for side in sides(from_parquet(corpus.read(name))) for text in side
            }
    training = sentences.pop("train/00000.parquet")
    assert len(sentences) == 6 and all(each and not each & training for each in sentences.values())
    assert sentences["test/en-de/pairs.parquet"] == sentences["test/de-en/pairs.parquet"]


def test_the_small_direction_is_drawn_more_often_by_its_temperature(run):
    kept = [
        row["count"]
        for row in stored(run, "clean").json("report.json")["tally"]
        if row["rule"] == "kept"
    ]
    drawn = [n * w for n, w in zip(kept, stored(run, "train").spec["source weights"], strict=True)]
    assert drawn[2] / drawn[0] == pytest.approx((kept[2] / kept[0]) ** (1 / 5), rel=1e-4)


def test_scores_are_by_direction_and_their_mean(run):
    report = run.reports["evaluate"]
    scores = report.results.scores["test"]
    metrics = {point.name: point.value for sent in run.live.reports for point in sent.metrics}
    assert list(scores["directions"]) == ["en-de", "de-en", "en-fr"]
    assert scores["chrf"] == pytest.approx(
        sum(each["chrf"] for each in scores["directions"].values()) / 3
    )
    assert metrics["scores/test/chrf"] == scores["chrf"] and "valid/en-fr/bleu" in metrics
    assert (
        scores["directions"]["en-de"]["terms_kept"] == 1
        and "terms_kept" not in scores["directions"]["en-fr"]
    )
    page = report.run_files["report.html"]
    assert "test/en-fr" in page and "keep their terms" in page
    assert (
        report.results.exports["ctranslate2-fp32"]["scores"]["test"]["directions"].keys()
        == scores["directions"].keys()
    )


@pytest.mark.slow
def test_a_rival_is_compared_by_direction_and_judged_by_the_mean(engines, files):
    run = engines.run(*overrides(files), "train.augment_case=0.1", "export.ctranslate2=fp32")
    rival = engines.run(*overrides(files), "train.steps=10")
    assert list(compare([run, rival], ["test"])["sets"]) == [
        "test/en-de",
        "test/de-en",
        "test/en-fr",
    ]
    metrics = engines.mlflow.get_run(rival.run_id).data.metrics
    assert metrics["champion/holder_bleu"] == pytest.approx(run.scores["valid"]["bleu"])


def test_the_language_is_chosen_alike_in_python_and_in_the_registered_model(run, monkeypatch):
    import mlflow.pyfunc

    monkeypatch.setenv("ATTNFLOW_HOME", str(run.home.path))
    registered = run.reports["register"].results.registered
    model, texts = attnflow.load(registered), ["The dog sees the child."]
    with pytest.raises(InputError, match="Choose with --to"):
        model.translate(texts)
    with pytest.raises(InputError, match="and not to es"):
        model.translate(texts, to="es")
    german, french = (model.translate(texts, to=code) for code in ("de", "fr"))
    assert german[0].count("jener") == 2 and "jener" not in french[0]
    with pointing_at(run.home):
        served = mlflow.pyfunc.load_model(registered)
    assert [served.predict(texts, {"to": code}) for code in ("de", "fr")] == [german, french]
    assert "Wau" in served.predict(texts, {"to": "fr", "glossary": "dog\tWau"})[0]
    assert json.loads(Path(run.reports["average"].path, "config.json").read_text())["directions"]


def test_a_table_that_does_not_name_its_languages_is_refused(files, tmp_path):
    (files / "bare.tsv").write_text("".join(f"A dog {n}.\tEin Hund {n}.\n" for n in range(30)))
    run = LocalRun(tmp_path / "home", *overrides(files), f"data.train={files}/bare.tsv")
    with pytest.raises(InputError, match=r"bare\.tsv:1: it does not say which languages"):
        run.until("ingest")


@pytest.mark.slow
def test_a_multilingual_checkpoint_learns_several_directions(engines, files, tmp_path):
    parent = pretrained.make("nllb", tmp_path / "nllb")
    data = {
        "source": ["en", "de"],
        "target": ["en", "de", "fr"],
        "directions": ["en-de", "de-en", "en-fr"],
    }
    data |= {"train": str(files / "all.tsv"), "split_size": 4}
    recipe = {
        "name": "tuned",
        "data": data,
        "finetune": {"model": str(parent)},
        "train": {"steps": 3},
    }
    from attnflow.pipelines.records.record import Record

    record = engines.start(
        Record.new(engines.home, load_recipe(recipe, ["decode.max_tokens=4", "compute.threads=1"]))
    )
    assert record.state == "finished", record.cause
    assert "parent_bleu" in record.scores["test"]["directions"]["en-fr"]
    assert attnflow.load(record.name).translate(["The dog."], to="fr") != [""]
