import re
import runpy
from pathlib import Path

import pytest

from attnflow.pipelines.recipe.loading import load_recipe

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_page_of_recipe_keys_is_current():
    generator = runpy.run_path(str(ROOT / "docs/make_keys.py"))
    assert generator["PAGE"].read_text() == generator["page"]()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_example_recipe_loads(tmp_path):
    example = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.S)[1]
    (tmp_path / "example.yaml").write_text(example)
    assert load_recipe(tmp_path / "example.yaml").name == "manuals-en-de"
