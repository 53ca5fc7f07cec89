"""Who may import whom."""

import ast
import subprocess
import sys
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


def imported_by(path):
    """The outside libraries, and the top-level packages of ours, that a module imports."""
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
        yield from (name[name[0] == "attnflow" and len(name) > 1] for name in names)


@pytest.mark.parametrize("package", FORBIDDEN)
def test_a_package_imports_no_sibling_and_no_engine_that_is_not_its_own(package):
    for path in (ROOT / package).rglob("*.py"):
        assert not set(imported_by(path)) & FORBIDDEN[package] - {package}, path


@pytest.mark.parametrize("module", ["flow", "schedules", "serving"])
def test_the_engines_call_outs_are_off_before_any_engine_is_imported(module):
    code = f"""
import os, sys
def watch(event, details):
    if event == "import" and details[0] in {ENGINES}:
        print(os.getenv("DO_NOT_TRACK"), os.getenv("MLFLOW_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)
sys.addaudithook(watch)
import attnflow.pipelines.{module}
"""
    assert subprocess.check_output([sys.executable, "-Pc", code], env={}) == b"true true\n"
