"""attnflow: raw text to a trained, averaged, scored and registered Transformer.

What this module exports is public. The packages under it are internal.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .pipelines.api import load, run

__version__ = "0.2.0"
__all__ = ["InputError", "RunError", "Stopped", "__version__", "load", "run"]


class InputError(ValueError):
    """A recipe, a file or an argument is wrong. The message says where, why and what to do."""


class RunError(RuntimeError):
    """A run failed for a known cause that trying again at once would not remove."""


class Stopped(BaseException):
    """A signal or a time limit ended a run, with its work saved.

    Like KeyboardInterrupt, it passes through `except Exception`.
    """


def __getattr__(name: str) -> object:
    # Imported on first use, so that `attnflow --help` and a bare model stay light.
    if name in ("load", "run"):
        from .pipelines import api

        return getattr(api, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
