"""Beam search from text to text, by us or by CTranslate2, with the model already loaded."""

import json
import time
from collections.abc import Callable
from pathlib import Path

from trial import TASK, finish, peak_megabytes

from attnflow.model.backends.loading import open_folder
from attnflow.model.settings import DecodeSettings
from attnflow.model.vocabulary.tokenizer import load_tokenizer

Translate = Callable[[list[str]], list[str]]
# CTranslate2's penalty and rule for stopping.
DECODE = DecodeSettings(beam=4, length_penalty=1.0, penalty_form="fairseq", stop_early=True)
WARM_SENTENCES = 64


def ours(model: str, checked: bool = False) -> Translate:
    """Unless it is `checked`, each line is translated as it is, as CTranslate2 does."""
    from attnflow.model.backends.loading import open_model

    decode = DECODE if checked else DECODE.unaided()
    return open_model(open_folder(Path(model)), decode, "cpu").translate


def ctranslate2(model: str, exported: str, replicas: int, threads: int) -> Translate:
    from ctranslate2 import Translator

    tokenizer = load_tokenizer(open_folder(Path(model)).vocabulary)
    ids = {piece: token for token, piece in enumerate(tokenizer.vocabulary())}
    translator = Translator(
        exported, "cpu", compute_type="float32", inter_threads=replicas, intra_threads=threads
    )

    def translate(texts: list[str]) -> list[str]:
        rows = (row[:-1].tolist() for row in tokenizer.encode(texts))  # it adds the end token
        results = translator.translate_batch(
            [tokenizer.pieces(row) for row in rows],
            beam_size=DECODE.beam,
            length_penalty=DECODE.length_penalty,
            max_batch_size=1024,
            batch_type="tokens",
        )
        return [tokenizer.decode([ids[p] for p in each.hypotheses[0]]) for each in results]

    return translate


def main(texts: list[str], **decoder: object) -> None:
    translate = ctranslate2(**decoder) if "exported" in decoder else ours(**decoder)
    translate(texts[:WARM_SENTENCES])
    started = time.perf_counter()
    outputs = translate(texts)
    finish(seconds=time.perf_counter() - started, outputs=outputs, peak_mb=peak_megabytes())


if __name__ == "__main__":
    main(**json.loads(TASK.read_text()))
