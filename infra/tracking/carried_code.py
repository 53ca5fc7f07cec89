"""Making a registered model run the copy of attnflow that it carries, whichever one is installed.

A model's entry file imports `attnflow`. In a process that has imported another release, it would
get that release's modules. So the file is made to import its own copy under a name of its own.
"""

import re
import uuid
from contextlib import suppress
from pathlib import Path

from ..home import Home
from ..storage.folder import Folder
from .digests import CHECKSUMS

ENTRY_FILE = "pyfunc_model.py"
IMPORT = re.compile(r"^( *from )attnflow\b", re.MULTILINE)
LOADER = """\
import importlib.util
import pathlib
import sys

if {name!r} not in sys.modules:
    _package = pathlib.Path(__file__).absolute().parent / "code" / "attnflow" / "__init__.py"
    _spec = importlib.util.spec_from_file_location({name!r}, _package)
    sys.modules[{name!r}] = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(sys.modules[{name!r}])

"""


def use_carried_code(model: Path) -> None:
    """Rewrite a saved model's entry file to import the package that lies beside it.

    A file that has been rewritten already is left alone.
    """
    entry = (model / ENTRY_FILE).read_text(encoding="utf-8")
    if not IMPORT.search(entry):
        return
    name = f"attnflow_{uuid.uuid4().hex[:12]}"
    renamed = IMPORT.sub(rf"\g<1>{name}", entry)
    Folder.at(model).write(ENTRY_FILE, (LOADER.format(name=name) + renamed).encode())


def migrate_registered_models(home: Home) -> None:
    """Give the models that earlier releases registered in a home their own code in any process.

    Those models have no list of checksums. A home that cannot be written is left as it is.
    """
    for entry in home.artifacts.glob(f"*/models/*/artifacts/{ENTRY_FILE}"):
        if not entry.with_name(CHECKSUMS).exists():
            with suppress(OSError):
                use_carried_code(entry.parent)
