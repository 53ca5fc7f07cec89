extends: kyoto
description: Japanese-English articles on Kyoto, in under 150 minutes even on one core.
model:
  d_model: 192
  heads: 4
  d_ff: 448
  decoder_layers: 2
  encoder_layers: 4
  dropout: 0.0  # in under two passes over the text there is little to overfit
train:
  steps: 5900
  batch_tokens: 4096
  learning_rate: 0.007
  warmup_steps: 200
  sampled_softmax: 600
  ema_decay: 0.995
  checkpoint_every: 500
  valid_sentences: 400
evaluate: {last_checkpoint: false}
