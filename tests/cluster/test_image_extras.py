"""The Docker image can do all that the package can."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def test_the_image_installs_every_extra_but_the_developers():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    dockerfile = (ROOT / "infra" / "deploy" / "Dockerfile").read_text()
    installed = re.search(r'"/source\[(.*?)\]"', dockerfile)[1].split(",")
    extras = {name for name, packages in project["optional-dependencies"].items() if packages}
    assert set(installed) == extras - {"dev"}
