"""Importing this module turns off the engines' telemetry, unless the user has set a switch."""

import os

from . import SWITCHES

for name, value in SWITCHES.items():
    os.environ.setdefault(name, value)
