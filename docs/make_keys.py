"""Writes recipe-keys.md from the settings classes: python docs/make_keys.py"""

import ast
import inspect
import json
from collections.abc import Iterator
from dataclasses import MISSING, fields, is_dataclass
from itertools import pairwise
from pathlib import Path
from typing import Literal, get_args, get_origin

from attnflow.data.source import Source
from attnflow.pipelines.recipe.schema import Recipe

PAGE = Path(__file__).with_name("recipe-keys.md")
HEAD = """# Recipe keys

`docs/make_keys.py` writes this page from the settings classes. [Recipes](recipes.md) explains
`extends`, `name`, overrides and paths.
"""


def docstrings(settings: type) -> Iterator[tuple[str, str]]:
    for base in filter(is_dataclass, settings.__mro__):
        for first, second in pairwise(ast.parse(inspect.getsource(base)).body[0].body):
            if isinstance(first, ast.AnnAssign) and isinstance(second, ast.Expr):
                yield first.target.id, " ".join(second.value.value.split())


def table(title: str, settings: type) -> str:
    meanings, rows = dict(docstrings(settings)), []
    for field in fields(settings):
        required = field.default is MISSING and field.default_factory is MISSING
        unset = field.default in (None, MISSING)
        default = "required" if required else "" if unset else json.dumps(field.default).strip('"')
        choices = get_args(field.type) if get_origin(field.type) is Literal else ()
        one_of = f" One of {', '.join(f'`{each}`' for each in choices)}." if choices else ""
        rows.append(f"| `{field.name}` | {default} | {meanings[field.name]}{one_of} |\n")
    return f"\n## {title}\n\n| Key | Default | Meaning |\n|---|---|---|\n{''.join(rows)}"


def page() -> str:
    blocks = [(name, info.annotation) for name, info in Recipe.model_fields.items()]
    tables = [table(f"`{name}`", kind) for name, kind in blocks if is_dataclass(kind)]
    tables.insert(1, table("A source in `data.train`, `data.valid` or `data.test`", Source))
    return HEAD + "".join(tables)


if __name__ == "__main__":
    PAGE.write_text(page())
