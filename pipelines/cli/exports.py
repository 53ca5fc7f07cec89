"""export."""

import os
import sys
from argparse import Namespace
from pathlib import Path

from ... import InputError
from ...data.text.languages import UNKNOWN, serves
from ...infra.home import Home
from ...model.backends.transformers.task_setup import Use, fitted_without_training
from ...model.export import export as exporting
from ...model.export.formats import Export
from ...model.folder import ModelFolder
from ..models.references import find
from ..recipe.glossary import load_glossary


def export(arguments: Namespace) -> None:
    how = Export(format=arguments.format, precision=arguments.precision)
    model = find(arguments.model, Home.find(), trust_code=True)  # no format takes code, or runs it
    use = Use(None, arguments.source, arguments.target)
    folder, decode = fitted_without_training(model.read(), use, arguments.model)
    if folder.task.translates and (arguments.source or arguments.target):
        _require_languages(folder, arguments)
    decode = load_glossary(decode, folder.directions or [(folder.source, folder.target)])
    exporting.export(folder, decode, how, Path(os.path.expanduser(arguments.output)))
    print(f"Wrote {arguments.output}", file=sys.stderr)


def _require_languages(folder: ModelFolder, arguments: Namespace) -> None:
    """Refuse a --source or --target that none of the model's directions has."""

    def fits(own: str, wanted: str | None) -> bool:
        return not wanted or own == UNKNOWN or serves(own, wanted)

    directions = folder.directions or [(folder.source, folder.target)]
    for source, target in directions:
        if fits(source, arguments.source) and fits(target, arguments.target):
            return
    known = ", ".join(" to ".join(direction) for direction in directions)
    given = {"from": arguments.source, "to": arguments.target}
    asked = " ".join(f"{word} {language}" for word, language in given.items() if language)
    raise InputError(f"{arguments.model} translates {known}, and not {asked}.")
