description: A synthetic English-German corpus, made by a small grammar. Needs no network.
data:
  source: en
  target: de
  train: synthetic://demo/train.{lang}
  valid: synthetic://demo/valid.{lang}
  test: synthetic://demo/test.{lang}
vocab: {size: 800}
model:
  d_model: 64
  heads: 4
  d_ff: 192
  encoder_layers: 2
  decoder_layers: 2
  dropout: 0.0
  norm: pre
train:
  steps: 300
  batch_tokens: 768
  optimizer: muon
  learning_rate: 0.01
  warmup_steps: 30
  ema_decay: 0.97
  checkpoint_every: 100
  log_every: 10
average: {ema: true}
