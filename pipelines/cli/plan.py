"""The command `plan`, which says what a run would need. It starts no engine."""

import json
import sys
from argparse import Namespace

from ...infra.home import Home
from ..console.terminal import Terminal
from ..planning.plan import plan_run
from ..planning.presenting import as_json, as_lines
from ..recipe.loading import load_recipe


def plan(arguments: Namespace) -> None:
    """Print a recipe's memory, time and storage on the named GPUs, or on this machine."""
    recipe = load_recipe(arguments.recipe, arguments.overrides)
    planned = plan_run(recipe, Home.find(), arguments.gpus)
    if arguments.json:
        print(json.dumps(as_json(planned)))
    else:
        Terminal(sys.stdout).say("\n".join(as_lines(planned)))
