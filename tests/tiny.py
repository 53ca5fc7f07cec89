"""Small models, batches and corpora for tests."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from safetensors.torch import save

from attnflow.data.batches import BatchPlan
from attnflow.data.settings import VocabSettings
from attnflow.data.sources import fetch
from attnflow.data.vocabulary import learn
from attnflow.model.backends.native.backend import NativeBackend
from attnflow.model.backends.native.building import new_network
from attnflow.model.folder import ModelFolder
from attnflow.model.settings import ModelSettings, TrainSettings
from attnflow.model.tasks import TRANSLATE
from attnflow.model.tasks.losses import cross_entropy
from attnflow.model.tasks.masked_lm import collate_masked
from attnflow.model.tokens import TokenBatch
from attnflow.model.training.distributed import ProcessGroup
from attnflow.model.training.loop import train
from attnflow.model.training.trainer import Trainer
from attnflow.model.vocabulary.sentencepiece_model import SentencePieceVocabulary
from attnflow.model.vocabulary.tokenizer import load_tokenizer
from attnflow.model.weights import Weights

VOCAB, END = 23, 2
SHAPE = {"d_model": 16, "heads": 2, "d_ff": 24, "encoder_layers": 2, "decoder_layers": 2}
MODERN = {"positions": "rotary", "norm_type": "rms", "activation": "swiglu"}
EXAMPLES = Path(__file__).parents[1] / "examples"
SWAPPED = {  # with options so small that a short sentence meets every case
    "window": {"attention": "window", "attention_options": {"size": 3}},
    "strided": {"attention": "strided", "attention_options": {"stride": 3}},
    "linformer": {"attention": "linformer", "attention_options": {"rank": 4}},
    "performer": {"attention": "performer", "attention_options": {"features": 12}},
    "alibi": {"attention": f"{EXAMPLES}/alibi.py:Alibi"},
    "lstm": {"network": f"{EXAMPLES}/lstm.py:Seq2Seq", "network_options": {"hidden": 16}},
    "conv": {"network": f"{EXAMPLES}/conv.py:ConvSeq2Seq", "network_options": {"hidden": 16}},
}


def model(vocab=VOCAB, dtype=torch.float32, **changes):
    torch.manual_seed(0)
    settings = ModelSettings(**{**SHAPE, "dropout": 0.0, **changes})
    code = Path(settings.code_file).read_bytes() if settings.code_file else b""
    return new_network(settings, vocab, code=code).to(dtype)


def inputs(model, examples):
    """The examples of any task, packed for the model."""
    is_masked = np.ndim(examples[0][1]) == 2
    return model.pack(collate_masked(examples) if is_masked else TokenBatch.of_pairs(examples))


def on_disk(tensors):
    return Weights.temporary(tensors.items())


def vocabulary(model=None):
    return SentencePieceVocabulary.of(model or pieces())


def folder(network=None, tensors=None, code=b"", **fields):
    """A model from English to German, with this network's weights unless others are given."""
    network = network or model(400)
    defaults = {"vocabulary": vocabulary(), "source": "en", "target": "de"}
    backend = NativeBackend(network.settings.portable(), code)
    weights = on_disk(tensors or network.state_dict())
    return ModelFolder(backend=backend, weights=weights, **defaults | fields)


def loss(model, examples, smoothing):
    return cross_entropy(model, inputs(model, examples), smoothing)


def logits(model, examples):
    return model(inputs(model, examples))


def translator(model, decode):
    return TRANSLATE.predictor(TRANSLATE, model.eval(), load_tokenizer(pieces()), decode)


def sentence(length, random):
    return np.append(random.integers(3, VOCAB, length - 1), END)


def examples(*lengths, seed=0):
    random = np.random.default_rng(seed)
    return [(sentence(a, random), sentence(b, random)) for a, b in lengths]


def token_shard(rows, seed=0, part=0):
    lengths = np.random.default_rng(seed).integers(2, 12, (rows, 2))
    sources, targets = zip(*examples(*lengths, seed=seed), strict=True)
    sides = [pa.array(side, pa.list_(pa.int32())) for side in (sources, targets)]
    return pa.table([*sides, [part] * rows], names=["source", "target", "part"])


def plan(rows=40, batch_tokens=64):
    shard = token_shard(rows)
    return BatchPlan(lambda _: shard, 1, batch_tokens, seed=1, **vars(ProcessGroup()))


def trainer(network=None, micro=4096, dtype=torch.float32, task=TRANSLATE, **changes):
    settings = {"steps": 20, "warmup_steps": 10, "checkpoint_every": 5, "log_every": 1}
    return Trainer(network or model(), TrainSettings(**settings | changes), micro, dtype, task)


def serialized(tensors):
    """Tensors as bytes, which outlast a worker's temporary files."""
    return save({name: tensor.clone().contiguous() for name, tensor in tensors.items()})


class Hooks:
    """Keeps what the loop hands out, and asks to stop at a given step."""

    def __init__(self, stop_at=None):
        self.stop_at, self.curves, self.saved = stop_at, {}, {}

    def before_step(self, trainer):
        return trainer.progress.step + 1 == self.stop_at

    def log(self, step, kind, values):
        self.curves[kind, step] = {k: v for k, v in values.items() if "per_second" not in k}

    def save(self, trainer):
        self.saved[trainer.progress.step] = trainer.weights(), trainer.state()


def fit(trainer, hooks=None, validate=lambda trainer: {"loss": 1 / trainer.progress.step}):
    hooks = hooks or Hooks()
    train(trainer, plan().batches(trainer.progress.position), validate, hooks)
    return hooks


@functools.cache
def text(split, language):
    with tempfile.TemporaryDirectory() as folder:
        fetch(f"synthetic://demo/{split}.{language}", Path(folder, "text"))
        return Path(folder, "text").read_text().splitlines()


@functools.cache
def pieces():
    shard = pa.table({"source": text("valid", "en"), "target": text("valid", "de")})
    return learn([shard], VocabSettings(size=400))
