"""Copying attnflow's own code, to send it to a Ray cluster or to log it with an MLflow model."""

import shutil
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def stage_modules(folder: Path, packages: tuple[str, ...]) -> Path:
    """Copy the source files of these packages into `folder/attnflow`, and return that path.

    The package's own folder will not do: in a checkout it has another name, and holds much else.
    """
    files = [file for package in packages for file in (ROOT / package).rglob("*")]
    modules = [file for file in files if file.suffix in (".py", ".c", ".h")]
    parents = {ROOT / parent for package in packages for parent in Path(package).parents}
    initializers = [parent / "__init__.py" for parent in parents]
    for module in initializers + modules:
        copy = folder / "attnflow" / module.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(module, copy)
    return folder / "attnflow"
