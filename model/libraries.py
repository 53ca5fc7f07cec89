"""The libraries that only some models need, which are imported when they are first used."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from .. import InputError


def need(name: str, extra: str = "huggingface") -> None:
    """Raise InputError unless a library is installed, naming the extra that brings it."""
    if find_spec(name) is None:
        raise InputError(f"This needs {name}: pip install 'attnflow[{extra}]'")


def library(name: str = "transformers") -> Any:
    """Import a module of one of Hugging Face's libraries, or say how to install it."""
    need(name.partition(".")[0])
    return import_module(name)
