"""The memory that the C code works in, and a `Decoder` on it for any kind of search."""

import ctypes
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...kernels.cpu import log_softmax
from ...kernels.library import Rows
from ...tokens import Tokens
from . import structs
from .weights import PackedNetwork

NODE = np.dtype(structs.Node)
CACHE_LINE = 16  # floats
SPARE_POSITIONS = 16  # beyond the source's length, before a sentence's cache has to grow


def _floats(count: int) -> tuple[NDArray[np.float32], int]:
    """Return memory for so many floats, which starts at a cache line, and its address."""
    try:
        memory = np.empty(count + CACHE_LINE, np.float32)
    except MemoryError as error:  # A search halves its batches on PyTorch's kind of this error.
        raise torch.OutOfMemoryError(str(error)) from None
    address = memory.ctypes.data
    skipped = -address // 4 % CACHE_LINE
    return memory[skipped : skipped + count], address + 4 * skipped


class Sentence(structs.Sentence):
    """One source with up to `width` hypotheses, and the arrays that its struct points to."""

    def __init__(self, network: PackedNetwork, source: Tokens, width: int, eos_id: int) -> None:
        super().__init__(source_length=len(source), width=width, open=1)
        self._floats_of_token = network.struct.decoder.depth * network.entry_size
        self._source = np.ascontiguousarray(source, np.int64)
        self.source = self._source.ctypes.data
        self._memory, self.memory = _floats(len(source) * self._floats_of_token)
        self._allocate(len(source) + SPARE_POSITIONS)
        self.tree[0, 0] = (eos_id, 0, 0, 0)
        self.address = ctypes.addressof(self)

    def make_room(self) -> None:
        """See that this position and the next have room in the cache and the tree."""
        if self.position + 1 >= len(self.tree):
            tree, cache = self.tree, self._cache
            self._allocate(2 * len(tree))
            self.tree[: len(tree)] = tree
            self._cache[: len(cache)] = cache

    def _allocate(self, positions: int) -> None:
        """Replace the cache and the tree of hypotheses with new ones for so many positions."""
        self._cache, self.cache = _floats(positions * self.width * self._floats_of_token)
        self.tree = np.zeros((positions, self.width), NODE)
        self.nodes = self.tree.ctypes.data


class Runner:
    """One thread's way to run a packed network on batches, with the room for their activations."""

    def __init__(self, network: PackedNetwork, threads: int) -> None:
        self.network = network
        self._functions = structs.functions()
        self._workspace = structs.Workspace(threads=threads)
        self._rows = 0
        self._activations: dict[str, NDArray[np.float32]] = {}
        self._logits = np.empty((0, network.struct.output.outputs), np.float32)

    def encode(self, sentences: Sequence[Sentence]) -> None:
        """Run the encoder, and give each sentence the keys and values of its source."""
        self._reserve_activations(sum(sentence.source_length for sentence in sentences))
        self._call("encode", sentences)

    def logits(self, sentences: Sequence[Sentence]) -> Tensor:
        """Return the logits after each open hypothesis. The next call overwrites them."""
        rows = self._prepare_step(sentences)
        self._call("decode", sentences)
        return torch.from_numpy(self._logits[:rows, : self.network.struct.vocab_size])

    def beam_step(self, sentences: Sequence[Sentence], rules: structs.Rules) -> None:
        """Grow each sentence's hypotheses by one token, as beam search does."""
        self._prepare_step(sentences)
        self._call("beam_step", sentences, ctypes.byref(rules))

    def _prepare_step(self, sentences: Sequence[Sentence]) -> int:
        """Make room for a step of the decoder, and return the number of its rows."""
        rows = 0
        for sentence in sentences:
            sentence.make_room()
            rows += sentence.open
        self._reserve_activations(rows)
        if rows > len(self._logits):
            outputs = self._logits.shape[1]
            logits, address = _floats(rows * outputs)
            self._logits = logits.reshape(rows, outputs)
            self._workspace.logits = Rows(address, outputs)
        return rows

    def _reserve_activations(self, rows: int) -> None:
        """Make room for the activations of so many tokens."""
        if rows <= self._rows:
            return
        self._rows = rows
        narrow = self.network.padded(self.network.settings.d_model)
        wide = self.network.widest
        for name, width in {"x": narrow, "normed": narrow, "hidden": wide, "second": wide}.items():
            stride = width + CACHE_LINE  # Rows a power of two apart would crowd each other out.
            self._activations[name], address = _floats(rows * stride)
            setattr(self._workspace, name, Rows(address, stride))
        self._activations["spare"], self._workspace.spare = _floats(rows * wide)

    def _call(self, name: str, sentences: Sequence[Sentence], *more: object) -> None:
        """Call a C function on a batch."""
        count = len(sentences)
        addresses = (ctypes.c_void_p * count)(*[sentence.address for sentence in sentences])
        setting = ctypes.byref(self.network.struct), ctypes.byref(self._workspace)
        getattr(self._functions, name)(*setting, addresses, ctypes.c_int64(count), *more)


class PackedDecoder:
    """A step-by-step decoder on a packed network, for up to `width` hypotheses a sentence."""

    def __init__(self, network: PackedNetwork, sources: Sequence[Tokens], width: int) -> None:
        self.runner = Runner(network, torch.get_num_threads())
        self.sentences = [Sentence(network, source, width, 0) for source in sources]
        self.runner.encode(self.sentences)

    def step(self, prefixes: Tensor) -> Tensor:
        """Return the log-probabilities (B, W, V) of the token after each prefix (B, W, T).

        The next step may overwrite them.
        """
        batch_size, width, _ = prefixes.shape
        for sentence, tokens in zip(self.sentences, prefixes[:, :, -1].numpy(), strict=True):
            sentence.open = width
            sentence.tree["token"][sentence.position, :width] = tokens
        logits = self.runner.logits(self.sentences).contiguous()
        return log_softmax(logits).view(batch_size, width, -1)

    def reorder(self, sentences: Tensor, hypotheses: Tensor) -> None:
        """Keep these of the B sentences and these of the B * W hypotheses, in this order."""
        self.sentences = [self.sentences[index] for index in sentences.tolist()]
        by_sentence = hypotheses.numpy().reshape(len(sentences), -1)
        for sentence, parents in zip(self.sentences, by_sentence, strict=True):
            sentence.position += 1
            sentence.tree["parent"][sentence.position, : len(parents)] = parents % sentence.open
