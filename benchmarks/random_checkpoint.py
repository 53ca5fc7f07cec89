"""Large checkpoints with random weights, which take seconds to write."""

import json
from collections.abc import Sequence
from pathlib import Path

import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

from attnflow.model.weights import write_weights

END = "<|endoftext|>"
BLOCK = 1_000_003  # random values, repeated to fill each matrix; a prime, so that no rows are alike
LLAMA = {"bos_token_id": 0, "eos_token_id": 0, "architectures": ["LlamaForCausalLM"]}
T5 = {
    "pad_token_id": 0,
    "eos_token_id": 0,
    "decoder_start_token_id": 0,
    "architectures": ["T5ForConditionalGeneration"],
}
CONFIGS = {
    # T5-large, with fewer layers
    "310M": transformers.T5Config(
        d_model=1024,
        d_ff=4096,
        num_heads=16,
        num_layers=10,
        num_decoder_layers=9,
        dtype="float32",
        **T5,
    ),
    # TinyLlama
    "1.1B": transformers.LlamaConfig(
        hidden_size=2048,
        intermediate_size=5632,
        num_hidden_layers=22,
        num_attention_heads=32,
        num_key_value_heads=4,
        vocab_size=32_000,
        dtype="bfloat16",
        **LLAMA,
    ),
    # Llama 3.2 3B
    "3B": transformers.LlamaConfig(
        hidden_size=3072,
        intermediate_size=8192,
        num_hidden_layers=28,
        num_attention_heads=24,
        num_key_value_heads=8,
        vocab_size=128_256,
        tie_word_embeddings=True,
        dtype="bfloat16",
        **LLAMA,
    ),
}


def write_checkpoint(path: Path, size: str, texts: Sequence[str]) -> int:
    """Write a checkpoint whose tokenizer suits the texts, and return its number of parameters."""
    config = CONFIGS[size]
    config.save_pretrained(path)
    _tokenizer(texts, config.vocab_size).save_pretrained(path)
    with torch.device("meta"):
        model = getattr(transformers, config.architectures[0])(config)
    parameters = dict(model.named_parameters())
    generator = torch.Generator().manual_seed(0)
    block = torch.randn(BLOCK, generator=generator).mul(0.02).to(config.dtype)

    def values(number: int, shape: torch.Size) -> torch.Tensor:
        """Return ones for a norm, and for a matrix the block from another start each time."""
        if len(shape) == 1:
            return torch.ones(shape, dtype=config.dtype)
        repeated = block.roll(4099 * number).repeat(shape.numel() // BLOCK + 1)
        return repeated[: shape.numel()].view(shape)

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
