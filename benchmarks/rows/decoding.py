"""Beam 4 on test2016, beside CTranslate2 with the same weights, in fp32 and in int8."""

import gzip
import shutil
from operator import eq
from pathlib import Path

from bench import Bench, Failed
from corpus import FILES
from sacrebleu import corpus_bleu

from attnflow.data.settings import VocabSettings
from attnflow.model.settings import ModelSettings

PEER_BATCHES = (256, 1024)  # tokens
LIKE_PEER = "ours with its rules and no checks"
BASE_SENTENCES = 128
BASE_TOKENS = 15  # in each output of random weights, which never end one by themselves


def decoding(bench: Bench) -> None:
    """Time the trained `multi30k` model, and score its translations."""
    if not (model := bench.options.model or bench.model).exists():
        raise Failed("decoding needs a model: give --model, or run the row `commands` first")
    references = _lines(bench, "test.de")
    task = {"texts": _lines(bench, "test.en"), "model": str(model), "tokens": 0}
    bleu = {}
    for precision in ("fp32", "int8"):
        more = {LIKE_PEER: {"like_peer": True}} if precision == "fp32" else {}
        outputs = _race(bench, "multi30k", task | {"precision": precision}, more)
        peer = next((who for who in outputs if who.startswith("CTranslate2")), None)
        for who in outputs.keys() & {"ours", peer}:
            bleu[who, precision] = corpus_bleu(outputs[who], [references]).score
            bench.results.add(f"multi30k, {precision}: test BLEU", who, bleu[who, precision])
        if peer and LIKE_PEER in outputs:
            same = 100 * sum(map(eq, outputs[peer], outputs[LIKE_PEER])) / len(references)
            bench.results.add("multi30k: % of outputs as CTranslate2's", LIKE_PEER, same)
    if {("ours", "fp32"), ("ours", "int8")} <= bleu.keys():
        loss = bleu["ours", "fp32"] - bleu["ours", "int8"]
        bench.results.add("multi30k: BLEU lost in int8", "ours", loss)


def decoding_base(bench: Bench) -> None:
    """Time the paper's base model with random weights, on outputs of one length."""
    texts = _lines(bench, "test.en")[:BASE_SENTENCES]
    task = {"texts": texts, "model": str(_random_base(bench)), "tokens": BASE_TOKENS}
    for precision in ("fp32", "int8"):
        _race(bench, "base", task | {"precision": precision}, {})


def _race(bench: Bench, name: str, task: dict, more: dict[str, dict]) -> dict[str, list[str]]:
    """Report our speed beside the fastest way to run CTranslate2, and return each one's outputs."""
    precision = task["precision"]
    what = f"{name}, {precision}: beam 4, sentences/s"
    contenders = {"ours": {}, **more, **_peers(bench, task["model"], precision)}
    rates, outputs = [], {}
    for order in bench.rounds(list(contenders), usual=3):
        rates.append({})
        for who in order:
            # This is without the training workers' environment, as in a program that loads a model.
            if result := bench.trial(who, "decoders", task | contenders[who], "plain"):
                outputs[who] = result["outputs"]
                rate = len(task["texts"]) / result["seconds"]
                bench.results.add(what, who, rate)
                if who not in more:
                    rates[-1][who] = rate
    bench.results.compare(what, rates, max)
    return outputs


def _peers(bench: Bench, model: str, precision: str) -> dict[str, dict]:
    """Export a model, and return the ways to run it: with threads that share a batch, or not."""
    exported = bench.work / "ctranslate2"
    shutil.rmtree(exported, ignore_errors=True)
    how = "--format", "ctranslate2", "--precision", precision
    bench.output(bench.start("export", model, *how, "-o", exported))
    threads = bench.options.threads
    ways = {(1, max(PEER_BATCHES)), *((threads, batch) for batch in PEER_BATCHES)}
    return {
        f"CTranslate2 ({replicas} x {threads // replicas} threads, {batch} tokens)": {
            "exported": str(exported),
            "replicas": replicas,
            "threads": threads // replicas,
            "batch": batch,
        }
        for replicas, batch in sorted(ways)
    }


def _random_base(bench: Bench) -> Path:
    """Save the model of the training row `base` with its first weights, and return its folder."""
    import torch

    from attnflow.model.backends.native.backend import NativeBackend
    from attnflow.model.folder import ModelFolder
    from attnflow.model.vocabulary.sentencepiece_model import SentencePieceVocabulary
    from attnflow.model.weights import Weights

    corpus = bench.corpus(VocabSettings(size=8000))
    backend = NativeBackend(ModelSettings(norm="pre"))
    torch.manual_seed(0)
    weights = Weights.temporary(backend.new_network(corpus.size).state_dict().items())
    vocabulary = SentencePieceVocabulary.of(corpus.pieces)
    path = bench.work / "random-base"
    ModelFolder(
        backend=backend, weights=weights, vocabulary=vocabulary, source="en", target="de"
    ).save(path)
    return path


def _lines(bench: Bench, name: str) -> list[str]:
    """Return the lines of one of Multi30k's files."""
    return gzip.decompress((bench.options.data / FILES[name]).read_bytes()).decode().splitlines()
