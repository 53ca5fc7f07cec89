"""The parts of sharded training that need no second process. The rest is in test_sharding.py."""

import copy
import tempfile

import pytest
import tiny
import torch
from torch import nn
from torch.testing import assert_close

from attnflow import RunError
from attnflow.model.averaging import average
from attnflow.model.network.blocks import observed_blocks
from attnflow.model.training import shards
from attnflow.model.training.distributed import squared_norm
from attnflow.model.training.parallelism import mapped_parameters
from attnflow.model.training.parallelism.mapped_parameters import parameters_in_files
from attnflow.model.weights import Weights

FILE = "weights.safetensors"


def stored_by(workers, matrices, vectors, opened=None):
    """Return tensors as so many workers store them, cut by `torch.chunk` as FSDP cuts them."""
    files = {FILE: vectors} | {shards.shard_name(FILE, number): {} for number in range(workers)}
    for name, matrix in matrices.items():
        for number, rows in enumerate(matrix.chunk(workers)):
            files[shards.shard_name(FILE, number)][name] = rows

    def open_file(name):
        if opened is not None:
            opened.append(name)
        return tiny.on_disk(files[name])

    index = shards.index_of({name: matrix.shape for name, matrix in matrices.items()}, workers)
    return shards.ShardedWeights(FILE, index, open_file)


@pytest.mark.parametrize("rows", [1, 5, 12])
@pytest.mark.parametrize(("writers", "readers"), [(2, 2), (2, 3), (4, 1), (4, 3), (3, 7)])
def test_any_number_of_workers_read_their_rows_from_any_number_of_shards(rows, writers, readers):
    matrix = torch.randn(rows, 2, 3)
    stored = stored_by(writers, {"matrix": matrix}, {})
    for rank, expected in enumerate(matrix.chunk(readers)):
        assert stored.rows("matrix", shards.rows_of_shard(rows, readers, rank)).equal(expected)


def test_a_worker_fetches_only_the_shards_that_hold_its_rows():
    opened = []
    stored = stored_by(4, {"matrix": torch.randn(16, 2)}, {"bias": torch.randn(3)}, opened)
    assert "matrix" in stored and stored.shapes == {"matrix": (16, 2), "bias": (3,)}
    stored.rows("matrix", shards.rows_of_shard(16, 4, 2))
    assert opened == [FILE, shards.shard_name(FILE, 2)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_checkpoints_of_different_numbers_of_workers_are_averaged(dtype):
    matrices = torch.randn(3, 5, 2).to(dtype)
    biases = torch.randn(3, 4)
    checkpoints = [
        tiny.on_disk({"matrix": matrices[0], "bias": biases[0]}),
        stored_by(3, {"matrix": matrices[1]}, {"bias": biases[1]}),
        stored_by(2, {"matrix": matrices[2]}, {"bias": biases[2]}),
    ]
    expected = {"matrix": matrices.double().mean(0).to(dtype), "bias": biases.mean(0)}
    assert_close(Weights.temporary(average(checkpoints)).mapped(), expected)


def is_mapped(tensor):
    return not tensor.untyped_storage().resizable()


@pytest.mark.parametrize("kind", ["full", "lstm", "conv"])
def test_a_network_that_is_built_in_files_has_the_same_first_weights(kind, monkeypatch):
    monkeypatch.setattr(mapped_parameters, "SMALLEST_BYTES", 256)
    changes = tiny.SWAPPED.get(kind, {})
    with parameters_in_files():
        network = tiny.model(**changes)
    assert all(is_mapped(weight) for weight in network.parameters() if weight.nbytes >= 256)
    assert_close(network.state_dict(), tiny.model(**changes).state_dict(), rtol=0, atol=0)


def test_a_copied_layer_goes_to_a_file_of_its_own():
    with parameters_in_files():
        first = nn.Linear(512, 512)
        second = copy.deepcopy(first)
        nn.init.zeros_(first.weight)
    assert is_mapped(second.weight) and second.weight.any()
    assert not is_mapped(nn.Linear(512, 512).weight)


def test_a_temporary_folder_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with pytest.raises(RunError, match=r"gone.*TMPDIR"), parameters_in_files():
        nn.Linear(512, 512)


def block_names(network, blocks):
    return [name for name, module in network.named_modules() if module in blocks]


def test_the_blocks_of_our_transformer_are_its_layers():
    network = tiny.model()
    expected = [f"{stack}.layers.{index}" for stack in ("encoder", "decoder") for index in (0, 1)]
    assert block_names(network, network.blocks()) == expected


def test_a_users_embedding_that_is_also_read_as_the_output_layer_is_in_no_block():
    network = tiny.model(**tiny.SWAPPED["lstm"])
    parts = ["rightwards", "leftwards", "decoder", "query", "combine"]
    assert block_names(network, network.blocks()) == [f"module.{part}" for part in parts]


def test_watching_a_network_leaves_its_buffers_and_the_random_numbers_alone():
    network = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout())
    before = copy.deepcopy(network.state_dict())
    random_state = torch.get_rng_state()
    assert observed_blocks(network, lambda: network(torch.randn(4, 3))) == [network[0]]
    assert_close(network.state_dict(), before)
    assert torch.get_rng_state().equal(random_state)


def test_the_norm_of_many_gradients_is_exact_enough_to_be_the_same_in_shards():
    gradients = torch.randn(20_000_000)
    expected = gradients.double().square().sum()
    assert squared_norm(gradients).item() == pytest.approx(expected.item(), rel=5e-5)
