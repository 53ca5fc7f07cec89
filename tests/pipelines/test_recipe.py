import pytest

from attnflow import InputError
from attnflow.model.settings import DecodeSettings, ModelSettings
from attnflow.pipelines.recipe.layers import built_in_names, to_yaml
from attnflow.pipelines.recipe.loading import load_recipe


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(text, name="mine.yaml", encoding="utf-8"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding=encoding)
        return name

    return write


@pytest.mark.parametrize("name", built_in_names())
def test_a_printed_recipe_is_that_recipe(name, write):
    recipe = load_recipe(name)
    assert load_recipe(write(to_yaml(recipe.document()))) == recipe


@pytest.mark.parametrize(
    ("name", "shape", "steps", "every", "last", "vocab"),
    [
        ("en-de-base", (512, 2048, 8, 0.1), 100_000, 1500, 5, 37_000),
        ("en-de-big", (1024, 4096, 16, 0.3), 300_000, 600, 20, 37_000),
        ("en-fr-base", (512, 2048, 8, 0.1), 100_000, 1500, 5, 32_000),
        ("en-fr-big", (1024, 4096, 16, 0.1), 300_000, 600, 20, 32_000),
    ],
)
def test_the_wmt14_recipes_are_the_papers(name, shape, steps, every, last, vocab):
    recipe = load_recipe(f"wmt14-{name}")
    train, keys = recipe.train, ("d_model", "d_ff", "heads", "dropout")
    assert recipe.model == ModelSettings(**dict(zip(keys, shape, strict=True)))
    assert (recipe.model.norm, recipe.model.encoder_layers, recipe.model.decoder_layers) == (
        "post",
        6,
        6,
    )
    assert (train.steps, train.checkpoint_every, recipe.average.last) == (steps, every, last)
    assert (train.batch_tokens, train.warmup_steps, train.learning_rate) == (25_000, 4000, None)
    assert (recipe.vocab.size, train.label_smoothing, train.optimizer) == (vocab, 0.1, "adam")
    assert recipe.decode == DecodeSettings(beam=4, length_penalty=0.6, max_extra_tokens=50)
    assert len(recipe.data.train) == (3 if "de" in name else 5)


def test_paths_are_relative_to_their_file_and_overrides_to_the_current_folder(write, tmp_path):
    name = write("extends: demo\ndata:\n  train: ['c/a.{lang}', b.tmx]\n", "sub/mine.yaml")
    recipe = load_recipe(name, ["data.test={lang}.txt", "data.mirror=m"])
    assert [s.path for s in recipe.data.train] == [
        f"{tmp_path}/sub/c/a.{{lang}}",
        f"{tmp_path}/sub/b.tmx",
    ]
    assert recipe.data.test["test"][0].path == f"{tmp_path}/{{lang}}.txt"
    assert recipe.data.mirror == f"{tmp_path}/m"
    assert (recipe.name, recipe.description, recipe.data.valid) == ("mine", "", None)


def test_two_files_that_differ_in_the_language_are_one_source(write, tmp_path):
    recipe = load_recipe("demo", {"data.train": ["a.de.gz", "a.en.gz", "b.en.tsv", "b.de.tsv"]})
    sides = (f"{tmp_path}/a.en.gz", f"{tmp_path}/a.de.gz")
    assert [s.path for s in recipe.data.train] == [
        sides,
        f"{tmp_path}/b.en.tsv",
        f"{tmp_path}/b.de.tsv",
    ]


def test_one_way_of_averaging_replaces_another_and_a_test_set_adds_to_the_others():
    recipe = load_recipe("demo", ["average.best=2", "data.test.news=n.tsv"])
    assert (recipe.average.best, recipe.average.ema) == (2, False)
    assert list(recipe.data.test) == ["test", "news"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_norwegian_is_a_language_and_1e_3_a_number(write, encoding):
    text = "extends: demo\r\ndata: {target: no}\r\ntrain: {learning_rate: 1e-3}\r\ncompute:\r\n"
    recipe = load_recipe(write(text, encoding=encoding))
    assert (recipe.data.target, recipe.train.learning_rate) == ("no", 0.001)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "model:\n  head: 4",
            "mine.yaml:3: model.head is not a recipe key. Did you mean model.heads?",
        ),
        ("trian: {steps: 1}", "mine.yaml:2: trian is not a recipe key. Did you mean train?"),
        ("train: {dropout: 0}", "Did you mean model.dropout?"),
        ("data: {train: {path: a, wieght: 2}}", "Did you mean data.train.weight?"),
        ("model:\n  heads: 5", "mine.yaml:3: model: heads (5) must divide d_model (64)"),
        ("train:\n  steps: many", "mine.yaml:3: train.steps should be a valid integer"),
        ("train: {steps: 0}", "steps must be at least 1"),
        ("train: {learning_rate: .nan}", "train.learning_rate should be a finite number"),
        ("model: {norm: mid}", "model.norm should be 'post' or 'pre', not 'mid'"),
        ("model: big", "model should be a block of keys"),
        ("average: {last: 50}", "raise train.keep_last"),
        ("name: a/b", "name may hold"),
        ("compute: {workers: [3, 2]}", "workers must be"),
        ("model: {}\nmodel: {}", "mine.yaml:3: not valid YAML: found duplicate key"),
        ("data: {train: a.{lang}}", "may need quotes"),
    ],
)
def test_a_wrong_recipe_gets_one_plain_message(write, text, message):
    with pytest.raises(InputError) as error:
        load_recipe(write(f"extends: demo\n{text}\n"))
    assert message in str(error.value) and "\n" not in str(error.value)


def test_a_circle_of_recipes_and_a_misspelt_name_are_refused(write):
    write("extends: mine.yaml", "other.yaml")
    with pytest.raises(InputError, match="circle"):
        load_recipe(write("extends: other.yaml"))
    with pytest.raises(InputError, match="Did you mean multi30k"):
        load_recipe("multi30")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"train": {"path": "a.{lang}", "model": "m"}}, "one language"),
        ({"train": {"path": "a.de", "tag": "<bt>"}}, "need `model`"),
        ({"valid": {"path": "a.de", "model": "m"}}, "only a training source"),
        ({"train": {"path": "a.de", "model": "m"}, "valid": None}, "valid must be given"),
        ({"train": {"path": "a.tsv", "lines": [5, 4]}}, r"\[first, last\]"),
    ],
)
def test_a_wrong_source_for_a_model_is_refused(data, message):
    with pytest.raises(InputError, match=message):
        load_recipe("demo", {f"data.{key}": value for key, value in data.items()})
