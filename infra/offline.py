"""Importing this switches off the engines' call-outs, unless the user has set a switch."""

import os

from . import SWITCHES

os.environ.update(SWITCHES | dict(os.environ))
