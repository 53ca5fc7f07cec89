"""Marian, through pymarian. It trains in native code, so the stopwatch follows its log."""

import json
import re
import subprocess
import sys
from pathlib import Path

from trial import Stopwatch, Trial, finish

SPECIALS = ["</s>", "<unk>"]
UPDATE = re.compile(r"Up\. \d+ : Sen\.")
TARGET_TOKENS = re.compile(r" after ([\d,]+)")  # so far
TRAIN = "import pymarian; pymarian.Trainer('--config options.yml').train()"


def options(trial: Trial) -> dict[str, object]:
    """For a pre-norm model."""
    corpus, model, settings = trial.corpus, trial.model, trial.train
    return {
        "type": "transformer",
        "model": "model.npz",
        "train-sets": [str(corpus.words("train.en")), str(corpus.words("train.de"))],
        "vocabs": ["words.txt", "words.txt"],
        "tied-embeddings-all": True,
        "enc-depth": model.encoder_layers,
        "dec-depth": model.decoder_layers,
        "dim-emb": model.d_model,
        "transformer-heads": model.heads,
        "transformer-dim-ffn": model.d_ff,
        "transformer-ffn-activation": model.activation,
        "transformer-preprocess": "n",
        "transformer-postprocess": "da",
        "transformer-postprocess-top": "n",
        "transformer-dropout": model.dropout,
        "max-length": model.max_length,
        "mini-batch-words": settings.batch_tokens,
        "mini-batch": 300,  # with maxi-batch, how many pairs it sorts at once: all
        "maxi-batch": 100,
        "maxi-batch-sort": "trg",
        "shuffle-in-ram": True,
        "label-smoothing": settings.label_smoothing,
        "cost-type": "ce-sum",  # with any other, it logs no count of tokens
        "clip-norm": 0,
        "cpu-threads": trial.threads,
        "sync-sgd": True,
        "workspace": 5000 // trial.threads,  # MB; only what it touches is resident
        "disp-freq": "1u",
        "disp-label-counts": True,
        "seed": settings.seed,
    }


def main(trial: Trial) -> None:
    corpus, watch, seen = trial.corpus, Stopwatch(trial), 0
    Path("words.txt").write_text("\n".join([*SPECIALS, *corpus.word_list(len(SPECIALS)), ""]))
    Path("options.yml").write_text(json.dumps(options(trial)))
    sources_per_target = corpus.mean_length("train.en") / corpus.mean_length("train.de")
    with subprocess.Popen([sys.executable, "-c", TRAIN], stderr=subprocess.PIPE, text=True) as run:
        try:
            for line in run.stderr:
                print(line, end="", flush=True)
                if UPDATE.search(line):
                    total = int(TARGET_TOKENS.search(line)[1].replace(",", ""))
                    target, seen = total - seen, total
                    if watch.lap(target * sources_per_target, target):
                        result = watch.result(run.pid)
                        break
            else:
                sys.exit("Marian ended early.")
        finally:
            run.kill()
    finish(**result)


if __name__ == "__main__":
    main(Trial.read())
