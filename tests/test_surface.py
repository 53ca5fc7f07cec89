"""What is public changes only on purpose: `python tests/test_surface.py` writes the list anew.

A name that the docs have shown may leave it only with an upgrade step in CHANGELOG.md.
"""

import inspect
import json
from dataclasses import fields
from pathlib import Path

import attnflow
from attnflow.data.source import Source
from attnflow.model.attention_maps import AttentionMaps
from attnflow.model.metrics.names import METRICS
from attnflow.model.tasks import TASKS
from attnflow.model.translation.translator import Translator
from attnflow.pipelines.api import Result
from attnflow.pipelines.cli.parser import build
from attnflow.pipelines.recipe.layers import built_in_names
from attnflow.pipelines.recipe.loading import load_recipe
from attnflow.pipelines.recipe.reference import json_schema
from attnflow.pipelines.runs.requests import STAGES

PINNED = Path(__file__).with_name("stored") / "surface.txt"
METHODS = "translate generate stream classify fill summarize predict n_best attention".split()  # noqa: SIM905


def command_line():
    for name, parser in build()._subparsers._group_actions[0].choices.items():
        for action in parser._actions[1:]:
            for word in action.option_strings or [action.metavar]:
                yield from (
                    f"attnflow {name} {word} {each}".strip() for each in action.choices or [""]
                )


def recipes():
    yield from (f"recipe {name}" for name in built_in_names())
    yield from (f"key {key}" for key in load_recipe("demo").flat())
    yield from (f"source key {field.name}" for field in fields(Source))
    for part in (schema := json_schema(), *schema["$defs"].values()):
        for key, about in part.get("properties", {}).items():
            yield from (f"value {key}={each}" for each in about.get("enum", ()))


def python():
    def called(name, function):
        parameters = inspect.signature(function).parameters.values()
        for place, each in enumerate(p for p in parameters if p.name != "self"):
            where = "keyword" if each.kind == each.KEYWORD_ONLY else place + 1
            yield f"python {name} {where} {each.name}{'' if each.default is each.empty else '='}"

    yield from (f"python {name}" for name in attnflow.__all__)
    yield from (*called("run", attnflow.run), *called("load", attnflow.load))
    for task, each in TASKS.items():
        kind = Translator if task == "translate" else each.predictor  # that one is imported on use
        for method in (name for name in METHODS if hasattr(kind, name)):
            yield from called(f"{task}.{method}", getattr(kind, method))
    yield from (f"python maps.{field.name}" for field in fields(AttentionMaps))


def results():
    yield from (f"result {field.name}" for field in fields(Result))
    yield from (f"result stages.{name}" for name in STAGES)
    yield from (f"result scores.SET.{key}" for key in METRICS)


def surface():
    return {*command_line(), *recipes(), *python(), *results()}


def test_the_public_surface_has_lost_nothing_and_gained_nothing_by_accident():
    assert surface() == set(PINNED.read_text().splitlines())


def test_json_results_keep_their_keys(command):
    """Those of `run`, `sweep` and `compare` are read in the tests of the flow."""
    Path("a.tsv").write_text("A dog runs.\tEin Hund rennt.\n")
    counts = {"pairs", "skipped", "mended", "judged", "misaligned"}
    expected = {
        "inspect a.tsv --source en --target de": counts | {"sample", "files"},
        "score a.tsv --ref a.tsv": {"systems"},
        "status": {"runs"},
        "gc": {"folders", "bytes", "deleted"},
        "run demo --dry-run": {"stages", "plan"},
        "sweep demo --seeds 1 2 --dry-run": {"runs"},
    }
    assert {w: set(json.loads(command(*w.split(), "--json").out)) for w in expected} == expected
    assert set(json.loads(command("retry", "none", "--json", status=2).out)) == {"error"}


if __name__ == "__main__":
    lines = surface()
    for line in sorted(set(PINNED.read_text().splitlines()) - lines):
        print(f"No longer public: {line}")
    PINNED.write_text("".join(f"{line}\n" for line in sorted(lines)))
