"""The libraries that only some models need, which are imported when they are first used."""

import logging
import sys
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


def bitsandbytes() -> Any:
    """Import bitsandbytes, or say how to install it, without letting it reach the hub.

    On a processor with bf16, its import downloads and runs a kernel from the hub by means of the
    package `kernels`. We never use that kernel, so the package is hidden for the moment.
    """
    if "bitsandbytes" in sys.modules:
        return sys.modules["bitsandbytes"]
    need("bitsandbytes", "int4")
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)  # It would complain.
    modules: dict[str, Any] = sys.modules
    kernels = modules.get("kernels")
    modules["kernels"] = None
    try:
        return import_module("bitsandbytes")
    finally:
        del modules["kernels"]
        if kernels:
            modules["kernels"] = kernels


def peft() -> Any:
    """Import PEFT, after bitsandbytes if that is installed, since PEFT would import it as it is."""
    if find_spec("bitsandbytes"):
        bitsandbytes()
    return library("peft")
