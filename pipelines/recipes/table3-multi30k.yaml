extends: multi30k
description: The paper's Table 3 on Multi30k, with an eighth of its widths and half of its layers.
data: {test: {}}
vocab: {size: 2000}
model: {d_model: 64, heads: 8, d_ff: 256, encoder_layers: 3, decoder_layers: 3, dropout: 0.1}
train:
  steps: 250
  batch_tokens: 768
  warmup_steps: 30
  decay_steps: null
  ema_decay: null
  checkpoint_every: 250
  valid_sentences: 50
average: {last: 1}
decode: {beam: 1, max_extra_tokens: 15}
sweep:
  variants:  # named after the paper's rows, so with the paper's sizes
    "base": {}
    "A, 1 head": {model.heads: 1}
    "A, 4 heads": {model.heads: 4}
    "A, 16 heads": {model.heads: 16}
    "A, 32 heads": {model.heads: 32}
    "B, d_k 16": {model.d_k: 2}
    "B, d_k 32": {model.d_k: 4}
    "C, N 2": {model.encoder_layers: 1, model.decoder_layers: 1}
    "C, N 4": {model.encoder_layers: 2, model.decoder_layers: 2}
    "C, N 8": {model.encoder_layers: 4, model.decoder_layers: 4}
    "C, d_model 256": {model.d_model: 32}
    "C, d_model 1024": {model.d_model: 128}
    "C, d_ff 1024": {model.d_ff: 128}
    "C, d_ff 4096": {model.d_ff: 512}
    "D, dropout 0.0": {model.dropout: 0.0}
    "D, dropout 0.2": {model.dropout: 0.2}
    "D, smoothing 0.0": {train.label_smoothing: 0.0}
    "D, smoothing 0.2": {train.label_smoothing: 0.2}
    "E, learned positions": {model.positions: learned}
    "big": {model.d_model: 128, model.d_ff: 512, model.heads: 16, model.dropout: 0.3}
  published:  # on newstest2013, after training on WMT14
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
