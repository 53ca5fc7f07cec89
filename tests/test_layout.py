"""Who may import whom."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ENGINES = {"ray", "prefect", "mlflow"}
PACKAGES = {"model", "data", "infra", "pipelines"}
FORBIDDEN = {
    "model": ENGINES | PACKAGES | {"pydantic", "pyarrow"},
    "data": ENGINES | PACKAGES | {"torch"},
    "infra": PACKAGES,
}


# Each part of `pipelines` may import only those before it.
LAYERS = """console recipe records serving models server reports planning checks dataset_operations
runner training diagnostics registry stages pipeline orchestration runs sweeps flow schedules api
cli""".split()  # noqa: SIM905


def imports_of(path):
    """Every dotted name that a module imports, also inside its functions, as a list of parts."""
    here = path.relative_to(ROOT).parent.parts
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names = [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = list(here[: len(here) + 1 - node.level]) if node.level else []
            module = node.module.split(".") if node.module else []
            names = [[*base, *module, alias.name] for alias in node.names]
        else:
            continue
        yield from (name[name[0] == "attnflow" and len(name) > 1 :] for name in names)


def imported_by(path):
    """The outside libraries, and the top-level packages of ours. `data/text` is open to all."""
    return (name[0] for name in imports_of(path) if name[:2] != ["data", "text"])


def test_no_module_is_in_an_import_cycle():
    files = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
    modules = {tuple(p.relative_to(ROOT).with_suffix("").parts): p for p in files}
    modules = {name[:-1] if name[-1] == "__init__" else name: p for name, p in modules.items()}

    def module_of(name):
        return next((n for end in range(len(name), 0, -1) if (n := (*name[:end],)) in modules), ())

    graph = {name: set(map(module_of, imports_of(path))) - {name} for name, path in modules.items()}
    assert len(list(TopologicalSorter(graph).static_order())) > len(files)  # it raises at a cycle


def test_the_imports_within_pipelines_go_one_way():
    for path in (ROOT / "pipelines").rglob("*.py"):
        own = path.relative_to(ROOT / "pipelines").with_suffix("").parts[0]
        allowed = LAYERS[: LAYERS.index(own) + 1] if own in LAYERS else []
        assert {name[1] for name in imports_of(path) if name[0] == "pipelines"} <= {*allowed}, path


def test_the_search_sees_no_text():
    for path in (ROOT / "model" / "search").glob("*.py"):
        ours = {tuple(name[:2]) for name in imports_of(path) if name[0] in PACKAGES}
        allowed = {"search", "network", "kernels", "devices", "settings", "tokens"}
        assert ours <= {("model", part) for part in allowed}, path


def test_the_handling_of_text_imports_nothing_else_of_ours():
    for path in (ROOT / "data" / "text").glob("*.py"):
        assert not set(imported_by(path)) & PACKAGES, path


def syntax_outside_the_tasks():
    """Each node of the source outside `model/tasks`, after its file."""
    for package in PACKAGES:
        for path in (ROOT / package).rglob("*.py"):
            name = path.relative_to(ROOT).as_posix()
            if not name.startswith("model/tasks/"):
                yield from ((name, node) for node in ast.walk(ast.parse(path.read_text())))


def test_no_code_outside_the_tasks_compares_with_a_tasks_name():
    from attnflow.model.tasks import TASKS

    for name, node in syntax_outside_the_tasks():
        if isinstance(node, ast.Compare):
            sides = [node.left, *node.comparators]
            operands = [each for side in sides for each in getattr(side, "elts", [side])]
            texts = {each.value for each in operands if isinstance(each, ast.Constant)}
            assert not texts & TASKS.keys(), f"{name}:{node.lineno}"


def test_a_task_has_no_flag_to_branch_on():
    from attnflow.model.tasks import TASKS

    for task in TASKS.values():
        flags = [name for name in dir(task) if isinstance(getattr(task, name), bool)]
        assert not flags, "Give Task a method for what the caller wants."


def test_no_code_outside_the_tasks_tells_them_apart_by_class_identity_or_noise():
    one_task = re.compile(r"TRANSLATE(\.name)?|TASKS\['\w+'\](\.name)?")
    for name, node in syntax_outside_the_tasks():
        if isinstance(node, ast.Compare):
            sides = map(ast.unparse, [node.left, *node.comparators])
            assert not any(map(one_task.fullmatch, sides)), f"{name}:{node.lineno}"
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance":
            assert not re.search(r"\wTask\b", ast.unparse(node.args[1])), f"{name}:{node.lineno}"
        elif isinstance(node, ast.Attribute) and node.attr == "noise":
            assert "task" not in ast.unparse(node.value).lower(), f"{name}:{node.lineno}"


def test_each_file_among_the_stages_is_a_stage_of_the_pipeline():
    from attnflow.pipelines import pipeline
    from attnflow.pipelines.runner.stage import Stage
    from attnflow.pipelines.runs.requests import STAGES

    assert {name for name, each in vars(pipeline).items() if isinstance(each, Stage)} == set(STAGES)


def test_the_stages_import_no_engine_and_no_pytorch():
    code = f"""
import sys, attnflow.pipelines.pipeline
assert not {ENGINES | {"torch"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-Pc", code], check=True)


def test_starting_a_run_imports_no_engine_and_sets_no_variable():
    code = f"""
import os, sys
before = dict(os.environ)
import attnflow.pipelines.api, attnflow.pipelines.reports.summary
from attnflow.pipelines.runs import launcher, requests
requests.new_run("demo", ["compute.threads=1"], "train", [])
assert dict(os.environ).keys() == before.keys() and not {ENGINES} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-Pc", code], env={}, check=True)


@pytest.mark.parametrize("package", FORBIDDEN)
def test_a_package_imports_no_sibling_and_no_engine_that_is_not_its_own(package):
    for path in (ROOT / package).rglob("*.py"):
        assert not set(imported_by(path)) & FORBIDDEN[package] - {package}, path


@pytest.mark.parametrize(
    "module", ["flow", "schedules.managing", "serving.mlflow_model", "stages.train", "cli.ui"]
)
def test_the_engines_call_outs_are_off_before_any_engine_is_imported(module):
    code = f"""
import os, sys
def watch(event, details):
    if event == "import" and details[0] in {ENGINES}:
        print(os.getenv("DO_NOT_TRACK"), os.getenv("MLFLOW_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)
sys.addaudithook(watch)
import attnflow.pipelines.{module}
import prefect
"""
    assert subprocess.check_output([sys.executable, "-Pc", code], env={}) == b"true true\n"


# Each part of `model` may import only those before it, and those on its own line.
MODEL_LAYERS = [
    {"shape", "safetensors_format"},
    {"settings", "tokens", "devices", "libraries", "weights", "attention_maps"},
    {"confidence", "prediction"},
    {"averaging", "host"},
    {"vocabulary"},
    {"kernels"},
    {"network"},
    {"search"},
    {"metrics"},
    {"predictor"},
    {"translation", "requests"},
    {"tasks"},
    {"description"},
    {"folder"},
    {"training", "backends", "planning"},
    {"export"},
]


def test_no_import_within_the_model_climbs():
    level = {part: number for number, parts in enumerate(MODEL_LAYERS) for part in parts}
    climbing = []
    for path in (ROOT / "model").rglob("*.py"):
        own = path.relative_to(ROOT / "model").with_suffix("").parts[0]
        imported = {name[1] for name in imports_of(path) if name[0] == "model"}
        climbing += [(str(path), part) for part in imported if level[part] > level[own]]
    assert not climbing


def test_no_code_outside_the_backends_asks_which_kind_of_model_it_has():
    """It may build a model on our own layers, but never tests for one, or sees the other kinds."""
    kinds = re.compile(r"\w+Backend|\w+Vocabulary|\w+Tokenizer|PretrainedNetwork")
    questions = {"is_pretrained", "is_paired", "is_export", "model_type"}
    asking = []
    for path in (path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        if path.is_relative_to(ROOT / "model" / "backends"):
            continue
        for name in imports_of(path):
            if name[:2] == ["model", "backends"] and name[2] in ("transformers", "ctranslate2"):
                asking.append((str(path), ".".join(name)))
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance":
                is_question = bool(kinds.search(ast.unparse(node.args[1])))
            elif isinstance(node, ast.Attribute):
                is_question = node.attr in questions or ast.unparse(node).endswith("backend.name")
            else:
                is_question = isinstance(node, ast.Name) and node.id in questions
            if is_question and path != ROOT / "model" / "folder.py":  # It writes the name down.
                asking.append((str(path), ast.unparse(node)))
    assert not asking
