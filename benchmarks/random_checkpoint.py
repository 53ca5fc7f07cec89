"""A Llama checkpoint of any size in bf16, with random weights, which takes seconds to write."""

import json
from collections.abc import Sequence
from pathlib import Path

import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

from attnflow.model.weights import write_weights

END = "<|endoftext|>"
BLOCK = 1_000_003  # random values, repeated to fill each matrix; a prime, so that no rows are alike
# The shapes of TinyLlama and of Llama 3.2 3B.
SHAPES = {
    "1.1B": {
        "hidden_size": 2048,
        "intermediate_size": 5632,
        "num_hidden_layers": 22,
        "num_attention_heads": 32,
        "num_key_value_heads": 4,
        "vocab_size": 32_000,
    },
    "3B": {
        "hidden_size": 3072,
        "intermediate_size": 8192,
        "num_hidden_layers": 28,
        "num_attention_heads": 24,
        "num_key_value_heads": 8,
        "vocab_size": 128_256,
        "tie_word_embeddings": True,
    },
}


def write_checkpoint(path: Path, shape: dict, texts: Sequence[str]) -> int:
    """Write a checkpoint whose tokenizer suits the texts, and return its number of parameters."""
    config = transformers.LlamaConfig(
        **shape,
        bos_token_id=0,
        eos_token_id=0,
        dtype="bfloat16",
        architectures=["LlamaForCausalLM"],
    )
    config.save_pretrained(path)
    _tokenizer(texts, config.vocab_size).save_pretrained(path)
    with torch.device("meta"):
        parameters = dict(transformers.LlamaForCausalLM(config).named_parameters())
    block = torch.randn(BLOCK, generator=torch.Generator().manual_seed(0)).mul(0.02).bfloat16()

    def values(number: int, size: torch.Size) -> torch.Tensor:
        """Return ones for a norm, and for a matrix the block from another start each time."""
        if len(size) == 1:
            return torch.ones(size, dtype=torch.bfloat16)
        repeated = block.roll(4099 * number).repeat(size.numel() // BLOCK + 1)
        return repeated[: size.numel()].view(size)

    named = enumerate(parameters.items())
    tensors = ((name, values(number, weight.shape)) for number, (name, weight) in named)
    write_weights(path, tensors, metadata={"format": "pt"})
    return sum(weight.numel() for weight in parameters.values())


def _tokenizer(texts: Sequence[str], size: int) -> transformers.GPT2Tokenizer:
    """Learn a tokenizer from the texts, and fill it up to a size with tokens that none holds."""
    learner = ByteLevelBPETokenizer()
    learner.train_from_iterator(texts, size, special_tokens=[END], show_progress=False)
    learnt = json.loads(learner.to_str())["model"]
    vocab = learnt["vocab"]
    vocab |= {f"Ġfiller{number}": number for number in range(len(vocab), size)}
    return transformers.GPT2Tokenizer(vocab=vocab, merges=list(map(tuple, learnt["merges"])))
