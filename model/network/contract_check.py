"""A self-check of a user's attention or network on one small batch, before training starts."""

import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ... import InputError
from ..settings import ModelSettings
from ..shape import NetworkShape
from ..tokens import Example, TokenBatch
from .base import Inputs, Network

VOCAB_SIZE = 53
EOS_ID = 2
LONG = 150  # tokens in the longer of the two trial sentences
SHORT = 7
TOLERANCE = 1e-4  # as a share of the largest logit


def try_out(settings: ModelSettings, new_network: Callable[[ModelSettings, int], Network]) -> None:
    """Build a one-layer version of the model, and raise InputError if it fails a trial batch.

    `new_network` builds it from settings and a vocabulary size. The error names the line of the
    user's file, if the fault has one.
    """
    shallow = replace(
        settings,
        encoder_layers=min(settings.encoder_layers, 1),
        decoder_layers=min(settings.decoder_layers, 1),
    )
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            fault = _find_fault(new_network(shallow, VOCAB_SIZE))
    except (Exception, SystemExit) as error:
        fault = _describe_error(error, settings.code_file)
    if fault:
        key = "network" if settings.network else "attention"
        raise InputError(f"model.{key}: on a trial batch, {getattr(settings, key)} {fault}.")


def _describe_error(error: BaseException, code_file: str | None) -> str:
    """Describe an exception as "fails in line N: ...", by its last line in the user's file."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == code_file]
    location = f" in line {lines[-1]}" if lines else ""
    return f"fails{location}: {type(error).__name__}: {str(error).strip('. ')}"


def _find_fault(network: Network) -> str | None:
    """Check a network's gradients, masking and decoding, and describe the first fault, if any."""
    settings = network.settings
    rng = np.random.default_rng(0)
    short = _random_example(settings, SHORT, rng)
    long = _random_example(settings, min(LONG, settings.max_length), rng)
    for weight in network.parameters():  # A gate that starts at zero would hide what is behind it.
        weight.data += 0.02 * torch.randn_like(weight)
    if not _has_finite_gradients(network.train(), [short, long]):
        return "gives a gradient that is not finite, as when a padded position sees no key"
    network.eval()
    with torch.inference_mode():
        alone = _logits(network, short)
        if _differ(alone, _logits(network, short)):
            return "gives other logits each time. Draw random numbers only if self.training"
        if settings.decoder_layers and _sees_the_future(network, long):
            return "looks at the future: later tokens changed the logits of earlier ones"
        if _differ(alone, _logits(network, short, long)[: len(alone)]):
            return "looks at padding: a longer sentence in the batch changed a shorter one's logits"
        if settings.decoder_layers and _decodes_differently(network, short, long, alone):
            return "gives other logits when it decodes token by token than in training"
    return None


def _random_example(settings: NetworkShape, length: int, rng: np.random.Generator) -> Example:
    """Draw an example of random tokens, in the form that this family of model trains on."""
    source = np.r_[rng.integers(3, VOCAB_SIZE, length - 1), EOS_ID]
    target = np.r_[rng.integers(3, VOCAB_SIZE, length - 1), EOS_ID]
    given = source if settings.encoder_layers else source[-1:]
    return given, target


def _inputs(network: Network, examples: Sequence[Example]) -> Inputs:
    """Pack the examples as one batch. An encoder-only network predicts at every position."""
    given, gold = zip(*examples, strict=True)
    return network.pack(TokenBatch(given, gold, [np.arange(len(tokens)) for tokens in gold]))


def _logits(network: Network, *examples: Example) -> Tensor:
    """Run the network on the examples as one batch, and return the logits (N, V)."""
    logits: Tensor = network(_inputs(network, examples))
    return logits


def _has_finite_gradients(network: Network, examples: list[Example]) -> bool:
    """Backpropagate the loss of the examples, and return whether every gradient is finite."""
    inputs = _inputs(network, examples)
    torch.autograd.backward(F.cross_entropy(network(inputs), inputs.target.tokens, reduction="sum"))
    gradients = (weight.grad for weight in network.parameters())
    return all(gradient is None or gradient.isfinite().all() for gradient in gradients)


def _sees_the_future(network: Network, example: Example) -> bool:
    """Return whether changing the target's later tokens changes the logits of its first ones."""
    source, target = example
    changed_target = np.r_[target[:3], target[3:-1] - 1, EOS_ID]
    # The fourth token is predicted from the first three, which are the same in both.
    return _differ(_logits(network, example)[:4], _logits(network, (source, changed_target))[:4])


def _decodes_differently(network: Network, short: Example, long: Example, expected: Tensor) -> bool:
    """Return whether decoding `short` step by step departs from its teacher-forced logits.

    It is decoded beside `long`, in a beam of three that is reordered after every step.
    """
    sources = [short[0], long[0]] if network.settings.encoder_layers else []
    decoder = network.start_decoding(sources)
    prefixes = torch.tensor(np.r_[EOS_ID, short[1]]).expand(2, 3, -1)
    for length, logits in enumerate(expected, start=1):
        log_p = decoder.step(prefixes[:, :, :length])
        if _differ(logits.log_softmax(0), log_p[0, 0]):
            return True
        decoder.reorder(torch.arange(2), torch.tensor([2, 0, 1, 5, 3, 4]))
    return False


def _differ(expected: Tensor, actual: Tensor) -> bool:
    """Return whether two tensors differ by more than the tolerance. A NaN counts as differing."""
    return not (actual - expected).abs().max() <= TOLERANCE * expected.abs().max()
