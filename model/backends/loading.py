"""From a model folder to the predictor of its task."""

from typing import Any

import torch
from safetensors.torch import load

from ... import InputError
from ..devices import default_device
from ..folder import CONFIG, ModelFolder
from ..settings import DecodeSettings
from ..vocabulary.tokenizer import load_tokenizer
from .native.building import new_network


def open_model(folder: ModelFolder, decode: DecodeSettings, device: str | None = None) -> Any:
    """Ready to use, and on a GPU if there is one and no device is named. It runs `folder.code`."""
    task, tokenizer = folder.task, load_tokenizer(folder.vocabulary)
    with torch.random.fork_rng(devices=[]):  # the caller's random numbers are not ours to spend
        model = new_network(folder.settings, tokenizer.vocab_size, len(task.labels), folder.code)
        try:
            model.load(load(folder.weights))
        except RuntimeError as error:
            first = str(error).splitlines()[1].strip()[:300]
            raise InputError(f"The model's {CONFIG} does not suit its weights: {first}") from None
    model.to(device or default_device()).eval()
    predictor = task.predictor(task, model, tokenizer, decode)
    predictor.source, predictor.target = folder.source, folder.target
    predictor.directions = folder.directions
    return predictor
