"""export."""

import os
import sys
from argparse import Namespace
from pathlib import Path

from ...infra.home import Home
from ...model.exchange import export as exporting
from ...model.exchange.formats import Export
from ..references import find


def export(arguments: Namespace) -> None:
    how = Export(format=arguments.format, precision=arguments.precision)
    model = find(arguments.model, Home.find(), trust_code=True)  # no format takes code, or runs it
    exporting.export(*model.read(), how, Path(os.path.expanduser(arguments.output)))
    print(f"Wrote {arguments.output}", file=sys.stderr)
