"""Writes recipe-keys.md from the settings classes: python docs/make_keys.py"""

import json
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Literal, get_args, get_origin

from attnflow.data.source import Source
from attnflow.model.settings import LoraSettings
from attnflow.pipelines.recipe.reference import blocks, meanings
from attnflow.pipelines.recipe.schema import Recipe

PAGE = Path(__file__).with_name("recipe-keys.md")
HEAD = """# Recipe keys

`docs/make_keys.py` writes this page from the settings classes. [Recipes](recipes.md) explains
`extends`, overrides and paths, and [tasks](tasks.md) the values of `task`.
"""


def table(title: str, settings: type) -> str:
    texts, rows = meanings(settings), []
    for field in fields(settings):
        required = field.default is MISSING and field.default_factory is MISSING
        unset = field.default in (None, MISSING)
        default = "required" if required else "" if unset else json.dumps(field.default).strip('"')
        choices = get_args(field.type) if get_origin(field.type) is Literal else ()
        one_of = f" One of {', '.join(f'`{each}`' for each in choices)}." if choices else ""
        rows.append(f"| `{field.name}` | {default} | {texts[field.name]}{one_of} |\n")
    return f"\n## {title}\n\n| Key | Default | Meaning |\n|---|---|---|\n{''.join(rows)}"


def page() -> str:
    top = "".join(f"| `{name}` | {text} |\n" for name, text in meanings(Recipe).items())
    tables = [table(f"`{name}`", kind) for name, kind in blocks().items()]
    tables.insert(1, table("A source in `data.train`, `data.valid` or `data.test`", Source))
    tables.insert(3, table("`finetune.lora`", LoraSettings))
    return f"{HEAD}\n| Key | Meaning |\n|---|---|\n{top}{''.join(tables)}"


if __name__ == "__main__":
    PAGE.write_text(page())
