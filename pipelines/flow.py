"""The Prefect flow. Its diagram is `stages.all_stages`."""

from pathlib import Path
from typing import Any

from prefect import State, flow
from prefect.states import Cancelled

from .. import Stopped
from ..infra.home import Home
from ..infra.storage.artifact import Damaged
from .runs.context import Run
from .runs.session import open_run
from .stages import all_stages


@flow(name="attnflow", persist_result=False)
def text_to_model(
    recipe: dict[str, Any], home: str | None = None, run_name: str | None = None
) -> State[None] | None:
    """Raw text to a trained, averaged, scored and registered Transformer."""
    try:
        with open_run(recipe, Home(Path(home)) if home else Home.find(), run_name) as run:
            run_stages(run)
    except Stopped as stop:
        return Cancelled(message=str(stop))
    return None


def run_stages(run: Run) -> None:
    try:
        all_stages(run)
    except Damaged as damage:  # found only on reading; a second pass makes it again
        run.warn(f"{damage}, and will be made again.")
        all_stages(run)
