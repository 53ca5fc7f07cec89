"""Eole, through its own `train` command, with the stopwatch around its step. It is pre-norm."""

from pathlib import Path

import torch
from eole import trainer
from eole.bin.run.train import train
from eole.config.run import TrainConfig
from eole.modules.transformer_mlp import MLP
from trial import Stopwatch, Trial, finish

SPECIALS = 4


def config(trial: Trial) -> TrainConfig:
    corpus, model, settings = trial.corpus, trial.model, trial.train
    paths = {"path_src": str(corpus.words("train.en")), "path_tgt": str(corpus.words("train.de"))}
    return TrainConfig(
        seed=settings.seed,
        data={"corpus": paths},
        src_vocab="words.txt",
        src_vocab_size=corpus.size,
        share_vocab=True,
        model={
            "architecture": "transformer",
            "layers": model.encoder_layers,
            "hidden_size": model.d_model,
            "heads": model.heads,
            "transformer_ff": model.d_ff,
            "add_qkvbias": True,
            "add_ffnbias": True,
            "generator_bias": False,
            "share_embeddings": True,
            "share_decoder_embeddings": True,
            "embeddings": {
                "word_vec_size": model.d_model,
                "position_encoding_type": "SinusoidalInterleaved",
            },
        },
        training={
            "model_path": "model",
            "train_steps": settings.steps,
            "batch_type": "tokens",
            "batch_size": settings.batch_tokens,
            "bucket_size": len(corpus.text("train.en")),
            "num_workers": 0,
            "normalization": "tokens",
            "optim": "adam",
            "adam_beta2": 0.98,
            "decay_method": "noam",
            "learning_rate": 1.0,
            "warmup_steps": settings.warmup_steps,
            "max_grad_norm": 0,
            "label_smoothing": settings.label_smoothing,
            "dropout": [model.dropout],
            "attention_dropout": [0.0],
            "param_init_method": "xavier_uniform",
            "self_attn_backend": "pytorch",
            "compute_dtype": "fp32",
        },
    )


def main(trial: Trial) -> None:
    torch.set_flush_denormal(True)  # as ours does
    trial.set_peers_precision()
    watch, step = Stopwatch(trial), trainer.Trainer._train_step
    Path("words.txt").write_text("".join(f"{w}\t1\n" for w in trial.corpus.word_list(SPECIALS)))

    def timed(self, batches, *arguments, **keywords) -> None:
        if not watch.steps:
            # One option sets its dropout both inside and after the feed-forward network.
            for module in self.model.modules():
                if isinstance(module, MLP):
                    module.dropout_1.p = 0.0
            watch.start()
        step(self, batches, *arguments, **keywords)
        (batch,) = batches
        predicted = batch["tgtlen"] - 1  # its length counts the start token
        if watch.lap(int(batch["srclen"].sum()), int(predicted.sum())):
            finish(**watch.result())

    trainer.Trainer._train_step = timed
    train(config(trial))


if __name__ == "__main__":
    main(Trial.read())
