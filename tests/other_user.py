"""Running a command as a second user of the machine."""

import os
import shutil
import subprocess

import pytest

NOBODY = 65534
needs_other_user = pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("curl"), reason="it takes root, and curl"
)


def as_other_user(*command):
    return subprocess.run(
        list(map(str, command)),
        user=NOBODY,
        group=NOBODY,
        extra_groups=[],
        cwd="/",
        env={"PATH": os.environ["PATH"]},  # so it has no proxy
        capture_output=True,
        text=True,
        errors="replace",
        timeout=120,
    )
