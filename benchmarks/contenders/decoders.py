"""Beam search from text to text, by us or by CTranslate2, with the model already loaded."""

import json
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from trial import TASK, finish, peak_megabytes

from attnflow.model.backends.loading import open_folder, open_model

Translate = Callable[[list[str]], list[str]]
BEAM = 4
WARM_SENTENCES = 8


def ours(model: str, precision: str, tokens: int, like_peer: bool = False) -> Translate:
    """Return `translate` with the model's settings, or with CTranslate2's rules and no checks."""
    folder = open_folder(Path(model))
    decode = replace(folder.decode, beam=BEAM, precision=precision, max_tokens=tokens)
    if like_peer:
        decode = replace(decode.unaided(), penalty_form="fairseq", stop_early=True)
    translator = open_model(folder, decode, "cpu")
    return lambda texts: [each.text for each in translator.translate(texts, details=True)]


def ctranslate2(
    model: str, precision: str, tokens: int, exported: str, replicas: int, threads: int, batch: int
) -> Translate:
    """Return CTranslate2's search, with the model's own tokenizer and length penalty."""
    from ctranslate2 import Translator

    folder = open_folder(Path(model))
    tokenizer = folder.vocabulary.tokenizer()
    ids = {piece: token for token, piece in enumerate(tokenizer.vocabulary())}
    compute_type = {"fp32": "float32", "int8": "int8"}[precision]
    translator = Translator(
        exported, "cpu", compute_type=compute_type, inter_threads=replicas, intra_threads=threads
    )
    lengths = {}
    if tokens:  # We take one more step, for the end token.
        lengths = {"min_decoding_length": tokens + 1, "max_decoding_length": tokens + 1}

    def translate(texts: list[str]) -> list[str]:
        rows = (row[:-1].tolist() for row in tokenizer.encode(texts))  # It adds the end token.
        results = translator.translate_batch(
            [tokenizer.pieces(row) for row in rows],
            beam_size=BEAM,
            length_penalty=folder.decode.length_penalty,
            max_batch_size=batch,
            batch_type="tokens",
            **lengths,
        )
        return [tokenizer.decode([ids[p] for p in each.hypotheses[0]]) for each in results]

    return translate


def main(texts: list[str], **decoder: object) -> None:
    """Time one pass over the texts, after a few of them."""
    translate = ctranslate2(**decoder) if "exported" in decoder else ours(**decoder)
    translate(texts[:WARM_SENTENCES])
    started = time.perf_counter()
    outputs = translate(texts)
    finish(seconds=time.perf_counter() - started, outputs=outputs, peak_mb=peak_megabytes())


if __name__ == "__main__":
    main(**json.loads(TASK.read_text()))
