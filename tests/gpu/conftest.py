"""These tests also run from a checkout that is not installed, on a machine with no engines."""

import importlib.util
import sys
from pathlib import Path

if not importlib.util.find_spec("attnflow"):
    spec = importlib.util.spec_from_file_location(
        "attnflow", Path(__file__).parents[2] / "__init__.py"
    )
    sys.modules["attnflow"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["attnflow"])
