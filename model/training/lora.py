"""LoRA (Hu et al. 2021), by PEFT: each matrix stays, and the product of two thin ones is added."""

import warnings
from collections.abc import Mapping

import torch

from ..backends.transformers.network import PretrainedNetwork
from ..description import ModelDescription
from ..folder import ModelFolder
from ..libraries import library
from ..network.base import Network
from ..settings import LoraSettings
from ..vocabulary.tokenizer import load_tokenizer


def adapt(network: Network, settings: LoraSettings) -> None:
    """A matrix that is frozen gets no adapter. A new head and new tokens are trained in full."""
    assert isinstance(network, PretrainedNetwork)
    module, peft, tokens = network.module, library("peft"), network.checkpoint.new_tokens
    whole = (*network.head_parts(), *network.fresh)
    trained = {name: each for name, each in module.named_parameters() if each.requires_grad}
    matrices = {
        name: matrix
        for name, matrix in network.matrices().items()
        if matrix.weight.requires_grad
        and matrix is not module.get_output_embeddings()
        and not f"{name}.weight".startswith(whole)
    }
    tables = [name for name, table in network.token_tables().items() if table.weight.requires_grad]
    config = peft.LoraConfig(
        r=settings.rank,
        lora_alpha=settings.alpha or 2 * settings.rank,
        target_modules=list(matrices),
        fan_in_fan_out=not any(isinstance(each, torch.nn.Linear) for each in matrices.values()),
        trainable_token_indices=dict.fromkeys(tables, tokens) if tokens and tables else None,
    )
    # PEFT changes the module in place. Its wrapper is needed only to merge.
    vars(network)["wrapper"], network.adapted = peft.get_peft_model(module, config), True
    for name, weight in trained.items():
        weight.requires_grad_(name.startswith(whole))


def merged(
    model: ModelDescription,
    parent: ModelFolder,
    settings: LoraSettings,
    checkpoint: Mapping[str, torch.Tensor],
) -> dict[str, torch.Tensor]:
    """Return the whole weights of `model` at a checkpoint of its adapters."""
    size, labels = load_tokenizer(model.vocabulary).vocab_size, model.task.labels
    with torch.random.fork_rng(devices=[]):
        network = model.backend.new_network(size, len(labels))
        assert isinstance(network, PretrainedNetwork)
        network.start_from(parent.weights, parent.task.labels == labels)
        adapt(network, settings)  # an adapter that the checkpoint lacks adds zero
    network.load_state_dict(checkpoint)
    with warnings.catch_warnings():  # Flan-T5's config calls its output layer tied
        warnings.filterwarnings("ignore", "Input and output embeddings are no longer tied")
        network.module = vars(network)["wrapper"].merge_and_unload()
    network.adapted = False
    return network.state_dict()
