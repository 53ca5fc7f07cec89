"""What the tasks in which a model searches for a text's answer have in common."""

from collections.abc import Callable
from dataclasses import dataclass

from ..settings import DecodeSettings
from .base import Task
from .heads import CAUSAL, SEQ2SEQ


@dataclass(frozen=True, kw_only=True)
class TextToTextTask(Task):
    """A task whose answers are written freely, and so may have several references."""

    text_columns: tuple[str, ...] = ("source", "target")
    heads: tuple[str, ...] = (SEQ2SEQ, CAUSAL)  # A decoder answers by completing a prompt.
    zero_shot_heads: tuple[str, ...] = (SEQ2SEQ, CAUSAL)
    options: tuple[str, ...] = ("finetune.prompt", "references")

    def default_prompt(self, usual_prompt: Callable[[], str]) -> str:
        """Return the prompt with which a public checkpoint is usually asked for an answer."""
        return usual_prompt()

    def checkpoint_decode(self, stated: DecodeSettings) -> DecodeSettings:
        """Return the search that the checkpoint states."""
        return stated

    def scoring_beam(self, decode: DecodeSettings) -> int:
        """Return the beam of these settings."""
        return decode.beam
