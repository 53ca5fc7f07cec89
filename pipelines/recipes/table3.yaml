extends: wmt14-en-de-base
description: The paper's Table 3, as a sweep of 20 runs scored on newstest2013. For a GPU cluster.
data: {test: {}}
average: {last: 1}  # the table is of single checkpoints
sweep:
  variants:
    "base": {}
    "A, 1 head": {model.heads: 1}
    "A, 4 heads": {model.heads: 4}
    "A, 16 heads": {model.heads: 16}
    "A, 32 heads": {model.heads: 32}
    "B, d_k 16": {model.d_k: 16}
    "B, d_k 32": {model.d_k: 32}
    "C, N 2": {model.encoder_layers: 2, model.decoder_layers: 2}
    "C, N 4": {model.encoder_layers: 4, model.decoder_layers: 4}
    "C, N 8": {model.encoder_layers: 8, model.decoder_layers: 8}
    "C, d_model 256": {model.d_model: 256}
    "C, d_model 1024": {model.d_model: 1024}
    "C, d_ff 1024": {model.d_ff: 1024}
    "C, d_ff 4096": {model.d_ff: 4096}
    "D, dropout 0.0": {model.dropout: 0.0}
    "D, dropout 0.2": {model.dropout: 0.2}
    "D, smoothing 0.0": {train.label_smoothing: 0.0}
    "D, smoothing 0.2": {train.label_smoothing: 0.2}
    "E, learned positions": {model.positions: learned}
    "big": {model.d_model: 1024, model.d_ff: 4096, model.heads: 16, model.dropout: 0.3, train.steps: 300000}
  published:  # by the paper's own kind of BLEU
    "base": {Paper's BLEU: 25.8, Paper's perplexity: 4.92}
    "A, 1 head": {Paper's BLEU: 24.9, Paper's perplexity: 5.29}
    "A, 4 heads": {Paper's BLEU: 25.5, Paper's perplexity: 5.00}
    "A, 16 heads": {Paper's BLEU: 25.8, Paper's perplexity: 4.91}
    "A, 32 heads": {Paper's BLEU: 25.4, Paper's perplexity: 5.01}
    "B, d_k 16": {Paper's BLEU: 25.1, Paper's perplexity: 5.16}
    "B, d_k 32": {Paper's BLEU: 25.4, Paper's perplexity: 5.01}
    "C, N 2": {Paper's BLEU: 23.7, Paper's perplexity: 6.11}
    "C, N 4": {Paper's BLEU: 25.3, Paper's perplexity: 5.19}
    "C, N 8": {Paper's BLEU: 25.5, Paper's perplexity: 4.88}
    "C, d_model 256": {Paper's BLEU: 24.5, Paper's perplexity: 5.75}
    "C, d_model 1024": {Paper's BLEU: 26.0, Paper's perplexity: 4.66}
    "C, d_ff 1024": {Paper's BLEU: 25.4, Paper's perplexity: 5.12}
    "C, d_ff 4096": {Paper's BLEU: 26.2, Paper's perplexity: 4.75}
    "D, dropout 0.0": {Paper's BLEU: 24.6, Paper's perplexity: 5.77}
    "D, dropout 0.2": {Paper's BLEU: 25.5, Paper's perplexity: 4.95}
    "D, smoothing 0.0": {Paper's BLEU: 25.3, Paper's perplexity: 4.67}
    "D, smoothing 0.2": {Paper's BLEU: 25.7, Paper's perplexity: 5.47}
    "E, learned positions": {Paper's BLEU: 25.7, Paper's perplexity: 4.92}
    "big": {Paper's BLEU: 26.4, Paper's perplexity: 4.33}
