"""export."""

import sys
from argparse import Namespace
from pathlib import Path

from ...model.exchange import export as exporting
from ...model.exchange.formats import Export
from ..api import find_model


def export(arguments: Namespace) -> None:
    how = Export(format=arguments.format, precision=arguments.precision)
    exporting.export(*find_model(arguments.model), how, Path(arguments.output).expanduser())
    print(f"Wrote {arguments.output}", file=sys.stderr)
