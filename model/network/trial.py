"""Trying an attention or a network on one small batch, before any work is spent on it."""

import traceback
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ... import InputError
from ..settings import ModelSettings
from ..tokens import Example
from .base import Network
from .building import new_network

VOCAB_SIZE, EOS_ID, LONG, SHORT = 53, 2, 150, 7
TOLERANCE = 1e-4  # of the largest logit


def try_out(settings: ModelSettings, code: bytes) -> None:
    """Raises InputError, with the line of the user's file if the fault has one."""
    encoders, decoders = min(settings.encoder_layers, 1), min(settings.decoder_layers, 1)
    shallow = replace(settings, encoder_layers=encoders, decoder_layers=decoders)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            fault = _fault(new_network(shallow, VOCAB_SIZE, code=code))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [
            f" in line {each.lineno}" for each in frames if each.filename == settings.code_file
        ]
        fault = f"fails{''.join(lines[-1:])}: {type(error).__name__}: {str(error).strip('. ')}"
    if fault:
        key = "network" if settings.network else "attention"
        raise InputError(f"model.{key}: on a trial batch, {getattr(settings, key)} {fault}.")


def _fault(network: Network) -> str | None:
    settings, random = network.settings, np.random.default_rng(0)

    def example(length: int) -> Example:
        source, target = (np.r_[random.integers(3, VOCAB_SIZE, length - 1), EOS_ID] for _ in "st")
        predicted = target if settings.decoder_layers else np.c_[np.arange(length), target]
        return source if settings.encoder_layers else source[-1:], predicted

    def differ(expected: Tensor, *examples: Example) -> bool:
        return _differ(expected, network(network.collate(examples))[: len(expected)])

    short, long = example(SHORT), example(min(LONG, settings.max_length))
    for weight in network.parameters():  # a gate that starts at zero would hide what is behind it
        weight.data += 0.02 * torch.randn_like(weight)
    torch.autograd.backward(network.train().loss(network.collate([short, long]), 0.0))
    if not all(w.grad is None or w.grad.isfinite().all() for w in network.parameters()):
        return "gives a gradient that is not finite, as when a padded position sees no key"
    with torch.inference_mode():
        alone = network.eval()(network.collate([short]))
        if differ(alone, short):
            return "gives other logits each time. Draw random numbers only if self.training"
        if settings.decoder_layers:
            early, ending = network(network.collate([long]))[:4], np.r_[long[1][3:-1] - 1, EOS_ID]
            if differ(early, (long[0], np.r_[long[1][:3], ending])):
                return "looks at the future: later tokens changed the logits of earlier ones"
        if differ(alone, short, long):
            return "looks at padding: a longer sentence in the batch changed a shorter one's logits"
        if settings.decoder_layers:
            decoder = network.start_decoding([short[0], long[0]] if settings.encoder_layers else [])
            prefixes = torch.tensor(np.r_[EOS_ID, short[1]]).expand(2, 3, -1)
            for length, logits in enumerate(alone, start=1):
                if _differ(logits.log_softmax(0), decoder.step(prefixes[:, :, :length])[0, 0]):
                    return "gives other logits when it decodes token by token than in training"
                decoder.reorder(torch.arange(2), torch.tensor([2, 0, 1, 5, 3, 4]))
    return None


def _differ(expected: Tensor, found: Tensor) -> bool:
    return not (found - expected).abs().max() <= TOLERANCE * expected.abs().max()
