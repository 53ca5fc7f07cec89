"""Weights on disk: streamed into shards, and mapped from them."""

import hashlib
import weakref

import torch
from safetensors.torch import save

from attnflow.model.weights import INDEX, WEIGHTS, Weights, write_weights

TENSORS = {
    "z": torch.arange(12.0).view(3, 4).T,
    "ä.half": torch.ones(5, dtype=torch.float16),
    "brain": torch.ones(2, 3, dtype=torch.bfloat16),
    "count": torch.tensor(7),
    "mask": torch.tensor([True, False, True]),
    "empty": torch.zeros(0, 4),
    "a": torch.rand(9, dtype=torch.float64),
}
ONE_FILE = save({name: tensor.contiguous() for name, tensor in TENSORS.items()})


def test_one_shard_is_the_file_that_safetensors_writes(tmp_path):
    weights = write_weights(tmp_path, TENSORS.items())
    assert weights.files == [tmp_path / WEIGHTS] == list(tmp_path.iterdir())
    assert (tmp_path / WEIGHTS).read_bytes() == ONE_FILE


def test_shards_keep_each_tensor_in_its_dtype_and_have_the_digest_of_one_file(tmp_path):
    write_weights(tmp_path, TENSORS.items(), shard_bytes=80)
    weights = Weights.at(tmp_path)
    names = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
    assert [file.name for file in weights.files] == [*names, INDEX]
    torch.testing.assert_close(dict(weights), TENSORS, rtol=0, atol=0)
    torch.testing.assert_close(weights.mapped(), TENSORS, rtol=0, atol=0)
    assert (weights.dtypes["brain"], weights.shapes["z"]) == ("bfloat16", (4, 3))
    assert weights.digest() == hashlib.sha256(ONE_FILE).hexdigest()


def test_the_writer_lets_go_of_each_tensor_before_it_asks_for_the_next(tmp_path):
    made = []

    def new_tensor():
        assert all(earlier() is None for earlier in made)
        tensor = torch.ones(4)
        made.append(weakref.ref(tensor))
        return tensor

    assert len(write_weights(tmp_path, ((name, new_tensor()) for name in "abc"))) == 3


def test_changing_a_mapped_tensor_leaves_its_file_alone_and_a_temporary_folder_goes():
    weights = Weights.temporary(TENSORS.items())
    path = weights.path
    weights["a"].zero_()
    assert weights["a"].equal(TENSORS["a"])
    del weights
    assert not path.exists()
