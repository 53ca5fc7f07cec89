"""export."""

import os
import sys
from argparse import Namespace
from pathlib import Path

from ...infra.home import Home
from ...model.exchange import export as exporting
from ...model.exchange.formats import Export
from ...model.pretrained.fitting import Use, fitted_without_training
from ..recipe.glossary import load_glossary
from ..references import find


def export(arguments: Namespace) -> None:
    how = Export(format=arguments.format, precision=arguments.precision)
    model = find(arguments.model, Home.find(), trust_code=True)  # no format takes code, or runs it
    use = Use(None, arguments.source, arguments.target)
    folder, decode = fitted_without_training(model.read(), use, arguments.model)
    decode = load_glossary(decode, folder.directions or [(folder.source, folder.target)])
    exporting.export(folder, decode, how, Path(os.path.expanduser(arguments.output)))
    print(f"Wrote {arguments.output}", file=sys.stderr)
