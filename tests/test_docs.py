import json
import re
import runpy
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

from attnflow.pipelines.recipe.loading import load_recipe
from attnflow.pipelines.recipe.reference import json_schema

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def test_the_page_of_recipe_keys_is_current():
    generator = runpy.run_path(str(ROOT / "docs/make_keys.py"))
    assert generator["PAGE"].read_text() == generator["page"]()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_a_section_name_one_that_exists(page):
    for file, section in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", page.read_text()):
        titles = re.findall(r"(?m)^#+ (.*)", (page.parent / file if file else page).read_text())
        assert section in [
            re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in titles
        ]


def test_the_example_recipe_loads(tmp_path):
    example = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.S)[1]
    (tmp_path / "example.yaml").write_text(example)
    assert load_recipe(tmp_path / "example.yaml").name == "manuals-en-de"


def test_the_schema_takes_every_recipe_that_we_show_and_finds_mistakes():
    validator = jsonschema.Draft202012Validator(json_schema())
    validator.check_schema(validator.schema)
    texts = [path.read_text() for path in ROOT.glob("pipelines/recipes/*.yaml")]
    texts += [t for page in PAGES for t in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S)]
    for recipe in [*map(YAML(typ="safe", pure=True).load, texts), load_recipe("trec").document()]:
        validator.validate(json.loads(json.dumps(recipe)))
    mistakes = {"train": {"step": 1}}, {"task": "gpt"}, {"data": {"train": [{"paths": "a"}]}}
    assert not any(map(validator.is_valid, mistakes))
    assert "Attention heads" in json.dumps(validator.schema)


def test_every_public_name_is_in_the_docs():
    text = "\n".join(page.read_text() for page in PAGES)
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", text, re.S))
    shown = set(re.findall(r"[\w-]+", code))
    surface = (ROOT / "tests/stored/surface.txt").read_text()
    # A line's first word is its kind. Capitals stand for values, and numbers for positions.
    names = set(re.findall(r"[\w-]+", re.sub(r"(?m)^\w+ ", "", surface))) - {"keyword"}
    assert {name for name in names - shown if not name.isupper() and not name.isdigit()} == set()
