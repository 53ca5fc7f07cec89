"""The command `export`, which writes a model in another tool's format."""

import os
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from ... import InputError
from ...data.text.languages import UNKNOWN, serves
from ...infra.home import Home
from ...model.description import ModelDescription, Use
from ...model.export import export as exporting
from ...model.export.formats import Export
from ..models.references import find
from ..recipe.glossary import load_glossary


def export(arguments: Namespace) -> None:
    """Export the model that the command line names, with its decoding settings and glossary."""
    found = find(arguments.model, Home.find(), trust_code=True)  # No format takes or runs code.
    use = Use(source=arguments.source, target=arguments.target)
    folder = found.read().fitted_without_training(use, arguments.model)
    _require_languages(folder, arguments)
    folder = replace(folder, decode=load_glossary(folder.decode, folder.all_directions))
    usual = folder.backend.precision if arguments.format == "huggingface" else "fp32"
    how = Export(format=arguments.format, precision=arguments.precision or usual)
    exporting.export(folder, how, Path(os.path.expanduser(arguments.output)))
    print(f"Wrote {arguments.output}", file=sys.stderr)


def _require_languages(model: ModelDescription, arguments: Namespace) -> None:
    """Refuse a --source or --target that none of the model's directions has."""

    def is_served(language: str, wanted: str | None) -> bool:
        return not wanted or language == UNKNOWN or serves(language, wanted)

    directions = model.task.language_pairs(model.all_directions)
    if not directions:
        return
    for source, target in directions:
        if is_served(source, arguments.source) and is_served(target, arguments.target):
            return
    known = ", ".join(" to ".join(direction) for direction in directions)
    given = {"from": arguments.source, "to": arguments.target}
    asked = " ".join(f"{word} {language}" for word, language in given.items() if language)
    raise InputError(f"{arguments.model} translates {known}, and not {asked}.")
