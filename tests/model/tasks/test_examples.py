from collections import Counter
from dataclasses import replace
from itertools import groupby, islice, pairwise, takewhile

import numpy as np
import pyarrow as pa
import pytest
import tasks
from hypothesis import given, settings
from hypothesis import strategies as st
from tasks import TASKS

from attnflow.data.settings import VocabSettings
from attnflow.data.source import DOCUMENTS
from attnflow.data.vocabulary import learn
from attnflow.model.settings import NoiseSettings
from attnflow.model.vocabulary.tokenizer import load_tokenizer

MASK, END = 0, 2


def test_masking_hides_the_share_asked_for_in_berts_three_ways():
    tokens = np.append(np.full(20_000, 7), END)
    shown, rows = (
        TASKS["masked_lm"]
        .examples_for(tasks.vocabulary(), 48)
        .example((tokens,), lambda: np.random.default_rng(0))
    )
    assert len(rows) == 3000 and (rows[:, 1] == 7).all()
    assert np.array_equal(np.delete(shown, rows[:, 0]), np.delete(tokens, rows[:, 0]))
    fates = Counter(shown[rows[:, 0]].tolist())
    assert (fates[MASK] / 3000, fates[7] / 3000) == pytest.approx((0.8, 0.1), abs=0.03)


@given(st.integers(1, 60), st.floats(0.01, 0.99), st.floats(1, 9), st.integers(0, 99))
@settings(deadline=None)
def test_the_spans_put_back_at_their_masks_give_the_text(length, rate, mean, seed):
    tokens = np.append(np.arange(10, 10 + length), END)
    task = replace(TASKS["spans"], noise=NoiseSettings(rate=rate, kind="spans", span=mean))
    examples = task.examples_for(tasks.vocabulary(), 200)
    shown, spans = examples.example((tokens,), lambda: np.random.default_rng(seed))
    runs = [list(run) for mask, run in groupby(spans[:-1].tolist(), MASK.__eq__) if not mask]
    assert abs(sum(map(len, runs)) - length * rate) <= 1 and spans[-1] == END
    mended = [each for token in shown for each in (runs.pop(0) if token == MASK else [token])]
    assert mended == tokens.tolist() and not runs


@pytest.mark.parametrize("name", ["masked_lm", "infilling", "spans"])
def test_noise_is_new_in_every_epoch_but_fixed_for_held_out_text(name):
    first, second = islice(tasks.batches(TASKS[name], batch_tokens=10**6), 2)
    texts = [{example[0].tobytes() for example in batch.examples} for batch in (first, second)]
    assert len(texts[0] & texts[1]) < 20
    examples, (sources, targets) = (
        TASKS[name].examples_for(tasks.vocabulary(), 48),
        tasks.corpus(TASKS[name]),
    )
    within, alone = (examples.held_out(sources[n:9], targets[n:9])[0][-1] for n in (0, 8))
    assert all(map(np.array_equal, within, alone))


def test_an_epoch_of_windows_predicts_each_token_once_from_the_one_before():
    task = TASKS["language_model"]
    epoch = list(takewhile(lambda batch: batch.next_position[0] == 0, tasks.batches(task)))
    windows = [example for batch in epoch for example in batch.examples]
    assert {len(window) for _, window in windows} == {48}
    assert max(len(batch.examples) for batch in epoch) == 250 // 48

    def bigrams(rows):
        return Counter(pair for row in rows for pair in pairwise(row))

    texts = bigrams([END, *tokens] for tokens in tasks.vocabulary().encode(tasks.corpus(task)[0]))
    seen = bigrams([*first, *window] for first, window in windows)
    assert not seen - texts and (texts - seen).total() < 48


@pytest.mark.parametrize("kind", ["char", "bpe", "unigram"])
def test_a_documents_tokens_spell_it_exactly(kind):
    shard = pa.table({"source": ["\n".join(tasks.corpus(TASKS["translate"])[0])], "target": [""]})
    vocabulary = load_tokenizer(learn([shard], VocabSettings(size=400, type=kind), DOCUMENTS))
    text = "  The dog\tsees 犬.  \n\n    A cat \U0001f408"
    (((tokens,),)) = TASKS["language_model"].examples_for(vocabulary, 8).rows(text, "")
    assert b"".join(map(vocabulary.spelling, tokens[:-1].tolist())).decode() == text
    assert (len(vocabulary.encode_exactly("The dog")) == 7) == (kind == "char")


def test_a_question_fits_the_model_in_a_script_that_is_spelt_in_bytes():
    examples = TASKS["masked_lm"].examples_for(tasks.vocabulary(), 48)
    question, whole = examples.question("कुत्ता सोता है " * 20, "")
    assert "<mask>" in question and whole.startswith("कुत्ता") and len(whole.encode()) < 24
