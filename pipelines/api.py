"""`attnflow.run` and `attnflow.load`, on which the command line is built too."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import InputError
from ..infra.home import Home
from ..model.exchange.exported import ABOUT, ExportedTranslator
from ..model.folder import ModelFolder
from ..model.settings import DecodeSettings

if TYPE_CHECKING:
    from ..model.decoding.translator import Translator


@dataclass(frozen=True)
class Result:
    """What a run made. The fields are the keys of `attnflow run --json`."""

    name: str
    run_id: str | None
    model: str | None
    registered: str | None
    stages: dict[str, dict[str, Any]]
    scores: dict[str, dict[str, Any]]


def run(
    recipe: str | Path | Mapping[str, Any],
    overrides: Mapping[str, object] | Iterable[str] = (),
    *,
    until: str | None = None,
    rerun: Iterable[str] = (),
) -> Result:
    """Take a recipe, by name, path or as a mapping, through every stage that is not cached.

    `overrides` is `{"train.steps": 2000}` or `["train.steps=2000"]`. Raises InputError if something
    given is wrong, Stopped after a signal or a time limit, and RunError for any other failure.
    """
    from .runs.launch import new_record, start

    return start(new_record(recipe, overrides, until, rerun))


def load(
    model: str | Path | Result, *, device: str | None = None
) -> "Translator | ExportedTranslator":
    """A model to `translate` a list of texts with: a folder, a run, or `models:/name@champion`."""
    reference = model.name if isinstance(model, Result) else str(model)
    if is_export(reference):
        return ExportedTranslator(Path(reference).expanduser(), device=device)
    folder, decode = find_model(reference)
    from ..model.decoding.translator import Translator

    return Translator.of(folder, decode, device)


def is_export(reference: str) -> bool:
    """Whether this names a CTranslate2 export, which can translate and nothing else."""
    return (Path(reference).expanduser() / ABOUT).exists()


def find_model(reference: str) -> tuple[ModelFolder, DecodeSettings]:
    home, path = Home.find(), Path(reference).expanduser()
    if reference.startswith("models:/"):
        return _registered(reference, home)
    if is_export(reference):
        raise InputError(f"{reference} is a CTranslate2 export. Give the model it was made from.")
    if (path / "config.json").exists():
        return ModelFolder.open(path), DecodeSettings()

    from .runs.record import all_records, find_record

    # A recipe's name stands for its newest run that has a model.
    made = [each for each in all_records(home) if each.recipe["name"] == reference and each.model]
    try:
        record = made[-1] if made else find_record(home, reference)
    except InputError as error:
        raise InputError(
            f"{reference} is not a model folder, with a config.json. {error}"
        ) from None
    return ModelFolder.read(record.model_artifact().read), DecodeSettings(**record.recipe["decode"])


def _registered(uri: str, home: Home) -> tuple[ModelFolder, DecodeSettings]:
    if home.tracking_uri.endswith(str(home.path / "mlflow.db")) and not home.path.is_dir():
        raise InputError(f"{uri}: nothing is registered here, as {home.path} does not exist.")
    from ..infra.tracking.client import pointing_at
    from .serving import registered_model

    with pointing_at(home):
        return registered_model(uri)


_find_model = find_model
