"""LoRA on a Llama with random weights in bf16. It needs transformers, PEFT and bitsandbytes."""

import importlib.util
import tempfile
from pathlib import Path
from typing import Any

LIBRARIES = ("transformers", "peft", "bitsandbytes")


def missing_libraries() -> list[str]:
    """Return those of the needed libraries that are not installed."""
    return [name for name in LIBRARIES if not importlib.util.find_spec(name)]


def lora_trainer(sizes: dict[str, int], device: Any, base: str | None, **options: Any) -> Any:
    """Return the trainer of adapters on a new model of these sizes, which has `base` as its own.

    The options are those of `new_trainer`.
    """
    import torch
    import transformers

    from attnflow.model.backends.transformers.backend import TransformersBackend
    from attnflow.model.backends.transformers.checkpoint import (
        CAUSAL,
        CheckpointConfig,
        CheckpointShape,
    )
    from attnflow.model.settings import LoraSettings, TrainSettings
    from attnflow.model.training.setup import new_trainer
    from attnflow.model.weights import write_weights

    config = transformers.LlamaConfig(**sizes, dtype="bfloat16")
    shape = CheckpointShape(
        d_model=config.hidden_size,
        heads=config.num_attention_heads,
        d_k=config.head_dim,
        d_ff=config.intermediate_size,
        encoder_layers=0,
        decoder_layers=config.num_hidden_layers,
        dropout=0.0,
    )
    checkpoint = CheckpointConfig(
        config=config.to_dict(), generation={}, head=CAUSAL, prompt="{text}"
    )
    backend = TransformersBackend(checkpoint, shape)
    settings = TrainSettings(learning_rate=0.003, warmup_steps=5, label_smoothing=0.0)
    with tempfile.TemporaryDirectory() as folder:
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(config)
        # The library's own `save_pretrained` would write on the first worker alone.
        weights = write_weights(Path(folder), model.named_parameters(), metadata={"format": "pt"})
        del model

        def prepare(network: Any) -> None:
            network.start_from(weights, same_labels=True)
            network.add_adapters(LoraSettings(base=base))

        return new_trainer(backend, settings, config.vocab_size, device, prepare=prepare, **options)
