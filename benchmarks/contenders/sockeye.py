"""Sockeye, through its own `train` command, with the stopwatch around its step."""

import json
import math
import sys
from pathlib import Path

import torch
from sockeye import constants, inference, train, training
from trial import Stopwatch, Trial, finish

LINEAR_END = 0.95  # of the way to zero, where our linear decay ends


def last_step(trial: Trial) -> int:
    settings = trial.train
    decays = settings.schedule != "inverse_sqrt"
    return round((settings.decay_steps or settings.steps) / LINEAR_END) if decays else 10**9


def options(trial: Trial) -> dict[str, object]:
    """It has no exponential average, cosine decay or decoupled weight decay."""
    corpus, model, settings = trial.corpus, trial.model, trial.train
    rate = settings.learning_rate or (model.d_model * settings.warmup_steps) ** -0.5
    schedule = "linear-decay"
    if settings.schedule == "inverse_sqrt":
        schedule, rate = "inv-sqrt-decay", rate * math.sqrt(settings.warmup_steps)
    return {
        "source": corpus.words("train.en"),
        "target": corpus.words("train.de"),
        "validation-source": corpus.words("valid.en"),
        "validation-target": corpus.words("valid.de"),
        "source-vocab": "words.json",
        "target-vocab": "words.json",
        "output": "model",
        "weight-tying-type": "src_trg_softmax",
        "num-layers": f"{model.encoder_layers}:{model.decoder_layers}",
        "num-embed": model.d_model,
        "transformer-model-size": model.d_model,
        "transformer-attention-heads": model.heads,
        "transformer-feed-forward-num-hidden": model.d_ff,
        "transformer-activation-type": model.activation,
        "transformer-preprocess": "n" if model.norm == "pre" else "",
        "transformer-postprocess": "dr" if model.norm == "pre" else "drn",
        "transformer-dropout-prepost": model.dropout,
        "transformer-dropout-attention": 0,
        "transformer-dropout-act": 0,
        "batch-type": "max-word",
        "batch-size": settings.batch_tokens,
        "batch-sentences-multiple-of": 1,
        "bucket-width": 2,  # its default of 8 pads far more
        "label-smoothing": settings.label_smoothing,
        "optimizer-betas": "0.9:0.98",
        "initial-learning-rate": rate,
        "learning-rate-scheduler-type": schedule,
        "learning-rate-warmup": settings.warmup_steps,
        "gradient-clipping-type": "norm" if settings.clip_norm else "none",
        "gradient-clipping-threshold": settings.clip_norm or 1,
        "max-updates": last_step(trial),
        "checkpoint-interval": 10**9,
        "decode-and-evaluate": 0,
        "seed": settings.seed,
    }


def main(trial: Trial) -> None:
    torch.set_flush_denormal(True)  # as ours does
    trial.set_peers_precision()
    corpus, watch = trial.corpus, Stopwatch(trial)
    specials = constants.VOCAB_SYMBOLS
    words = {word: n for n, word in enumerate([*specials, *corpus.word_list(len(specials))])}
    Path("words.json").write_text(json.dumps(words))

    class Timed(training.EarlyStoppingTrainer):
        def _step(self, batch) -> bool:
            if not watch.steps:
                watch.start()
            updated = super()._step(batch)
            sides = batch.source, batch.labels[constants.TARGET_LABEL_NAME]
            over = watch.lap(*(int(side.count_nonzero()) for side in sides), self.translate)
            if not over and self.state.updates == last_step(trial):  # its rate is now zero
                over = True
                watch.check(self.translate)
            if over:
                finish(**watch.result())
            return updated

        def translate(self) -> list[str]:
            model = self.sockeye_model.eval()
            translator = inference.Translator(
                *(self.device, "linear", inference.CandidateScorer(), 128, "all"),
                *([model], [words], [words]),
                beam_size=1,
            )
            lines = enumerate(corpus.text("valid.en.words"))
            with torch.no_grad():
                found = translator.translate(
                    [inference.make_input_from_plain_string(*x) for x in lines]
                )
            model.train()
            rows = ([int(word) for word in each.tokens if word not in specials] for each in found)
            return [corpus.tokenizer.decode(row) for row in rows]

    training.EarlyStoppingTrainer = Timed
    sys.argv[1:] = ["--use-cpu", "--shared-vocab"]
    sys.argv += [f"--{name}={value}" for name, value in options(trial).items()]
    train.main()


if __name__ == "__main__":
    main(Trial.read())
