"""A search sizes its batches to the model and the device, and halves them if memory runs out."""

import numpy as np
import pytest
import tasks
import tiny
import torch
from pretend_gpu import GPU, pretend_gpu
from torch.testing import assert_close

from attnflow import RunError
from attnflow.model.backends.native.building import new_network
from attnflow.model.search.batches import CPU_BYTES, batches_by_length
from attnflow.model.search.networks import NetworkSearcher
from attnflow.model.settings import DecodeSettings, ModelSettings, TrainSettings
from attnflow.model.training.trainer import Trainer
from attnflow.model.training.validation import Validator

SOURCES = [source for source, _ in tiny.examples(*[(length, 2) for length in range(3, 14)])]


def searcher_that_fits(most_texts, error=torch.OutOfMemoryError, vocab=tiny.VOCAB):
    """Return a searcher whose network runs out of memory with more texts, and what it was given."""
    network = tiny.model(vocab).eval()
    start_decoding, pack = network.start_decoding, network.pack
    sizes = []

    def require_room(texts):
        sizes.append(len(texts))
        if len(texts) > most_texts:
            raise error("no room")
        return texts

    network.start_decoding = lambda sources: start_decoding(require_room(sources))
    network.pack = lambda batch: require_room(batch.given) and pack(batch)
    return NetworkSearcher(network, int(SOURCES[0][-1]), [], [int(SOURCES[0][-1])]), sizes


@pytest.mark.parametrize("changes", [{"beam": 2}, {"temperature": 1.0}])
def test_a_batch_that_does_not_fit_is_halved_and_gives_the_same(changes):
    decode = DecodeSettings(max_tokens=5, **changes)
    expected = searcher_that_fits(11)[0].search(SOURCES, decode, 1)
    searcher, sizes = searcher_that_fits(3)
    found = searcher.search(SOURCES, decode, 1)
    assert [best.tokens for (best,) in found] == [best.tokens for (best,) in expected]
    assert sizes == [11, 5, 2, 2, 2, 2, 2, 1]


def test_scoring_halves_its_batches_too():
    expected = searcher_that_fits(11)[0].log_probs(SOURCES, SOURCES)
    found = searcher_that_fits(3)[0].log_probs(SOURCES, SOURCES)
    assert_close(np.concatenate(found), np.concatenate(expected), atol=1e-5, rtol=0)


def validated(network, batch_tokens):
    """Return a network's validation scores, with no limit on its micro-batches."""
    texts = [tiny.text("valid", code)[:8] for code in ("en", "de")]
    trainer = Trainer(network, TrainSettings(batch_tokens=batch_tokens, valid_sentences=1), 1 << 20)
    return Validator(tasks.vocabulary(), *texts, "de")(trainer)


def test_validation_takes_no_more_than_a_step_does_and_halves_what_does_not_fit():
    roomy, sizes = searcher_that_fits(100, vocab=tasks.vocabulary().vocab_size)
    expected = validated(roomy.networks[0], 10_000)
    assert max(sizes) == 8
    sizes.clear()
    assert validated(roomy.networks[0], 30) == pytest.approx(expected)
    assert max(sizes) <= 3
    tight, _ = searcher_that_fits(2, vocab=tasks.vocabulary().vocab_size)
    assert validated(tight.networks[0], 10_000) == pytest.approx(expected)


def test_a_text_that_does_not_fit_alone_is_named_and_other_errors_pass():
    with pytest.raises(RunError, match="Out of memory with one text at a time"):
        searcher_that_fits(0)[0].search(SOURCES, DecodeSettings(), 1)
    searcher, sizes = searcher_that_fits(3, error=RuntimeError)
    with pytest.raises(RuntimeError, match="no room"):
        searcher.search(SOURCES, DecodeSettings(), 1)
    assert sizes == [11]


def test_a_deep_model_gets_batches_whose_cache_fits():
    shallow = tiny.model()
    assert len(batches_by_length([shallow], [32] * 200, 4, 50)[0]) == 8192 // (32 * 4)
    deep = tiny.model()
    deep.settings = ModelSettings(d_model=2048, heads=16, decoder_layers=24)
    (first, *others) = batches_by_length([deep], [32] * 200, 4, 50)
    cache_bytes = len(first) * 4 * (24 * 2 * 2048 * 4) * (32 + 82)
    assert CPU_BYTES / 2 < cache_bytes <= CPU_BYTES
    assert sorted(index for batch in (first, *others) for index in batch) == list(range(200))
    with pretend_gpu():  # It has 16 GB free.
        on_card = batches_by_length([deep.to(GPU)], [32] * 200, 4, 50)[0]
    assert 9 * len(first) <= len(on_card) <= 11 * len(first)


def test_a_large_vocabulary_counts():
    settings = ModelSettings(d_model=8, heads=1, d_ff=8, encoder_layers=1, decoder_layers=1)
    (first, *_) = batches_by_length([new_network(settings, 250_000)], [2] * 4000, 1, 5)
    assert len(first) * 250_000 * 4 < CPU_BYTES / 2
